import hashlib
import ssl

import pytest
import trustme
from aiohttp.test_utils import RawTestServer

from hostler.providers.proxmox import Proxmox, api
from tests.providers.keyed import KeyedHarness
from tests.providers.proxmox.access import TOKEN
from tests.providers.proxmox.cluster import POOL, SEEDS, Cluster
from tests.support import free_port

AUTHORITY = trustme.CA()
CERTIFICATE = AUTHORITY.issue_cert("127.0.0.1")
FINGERPRINT = hashlib.sha256(
    ssl.PEM_cert_to_DER_cert(CERTIFICATE.cert_chain_pems[0].bytes().decode())
).digest()


class ProxmoxHarness(KeyedHarness):
    runs_scripts = False

    def __init__(self, cluster, port, directory):
        keys = {"endpoint": f"https://127.0.0.1:{port}", "fingerprint": FINGERPRINT.hex(":")}
        keys |= {"token": TOKEN, "resource_pool": POOL, "seed_storage": SEEDS, "image": "debian-13"}
        super().__init__(Proxmox, {"kind": "proxmox", **keys}, directory)
        self.cluster = cluster

    def unreachable(self):
        return {"endpoint": f"https://127.0.0.1:{free_port()}"}

    async def halt(self, request, ref):
        await self.cluster.halt(ref)


@pytest.fixture
async def cluster(fakepve):
    """Three nodes, of which pve1 has the template "debian-13" on its local storage."""
    async with Cluster(fakepve) as made:
        await made.add_template(9000, "debian-13")
        yield made


@pytest.fixture
async def harness(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "FIRST_POLL", 0.001)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    CERTIFICATE.configure_cert(tls)
    server = RawTestServer(cluster.handle)
    await server.start_server(ssl=tls)
    made = ProxmoxHarness(cluster, server.port, tmp_path)
    yield made
    await made.close()
    cluster.let_go()
    await server.close()
