"""A forge behind HTTPS with a private CA, which only its `ca_file` names."""

import asyncio
import ssl
from urllib.parse import urlsplit

import pytest
import trustme

from tests.e2e.machines.proxy import _pipe
from tests.real.act import job
from tests.real.host import GATEWAY


@pytest.mark.parametrize("forge", ["forgejo"])
async def test_the_runner_and_its_job_trust_the_forges_ca(new_repo, tmp_path):
    repo, authority, context = new_repo(), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(GATEWAY).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def pass_on(reader, writer):
        plain = await asyncio.open_connection(GATEWAY, urlsplit(repo.server.url).port)
        await asyncio.gather(_pipe(reader, plain[1]), _pipe(plain[0], writer))

    async with await asyncio.start_server(pass_on, GATEWAY, ssl=context) as front:
        url = f"https://{GATEWAY}:{front.sockets[0].getsockname()[1]}"
        keys = {"url": url, "ca_file": tmp_path / "ca.pem", "plain_http": None}
        async with repo.hostler(tmp_path, forge=keys, docker="runner") as hostler:
            await hostler.start()
            await repo.push({"call": job(f"curl -fsS {url}/api/v1/version")})
            assert await repo.ended(1) == {"call": "success"}
            await hostler.drained()
