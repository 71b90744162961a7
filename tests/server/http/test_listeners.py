import asyncio
import hashlib
import ssl
from pathlib import Path

import aiohttp
import pytest
import yarl

from hostler.config.server import ServerConfig
from hostler.errors import HostlerError
from hostler.server.http.listeners import API, GUESTS, HOOKS, PEERS, bind, serving
from hostler.server.http.tls import PEER_NAME
from tests.server.ports import OWN, PrivateCa, app_saying, connect, get, listening

APART = dict.fromkeys((HOOKS, GUESTS, API), "127.0.0.1:0")
ROUTES = {
    "/hooks/main": HOOKS,
    "/guest/v1/poll": GUESTS,
    "/guest/v1/../../api/v1/status": API,
    "/hooks/%2e%2e/api/v1/status": API,
    "/api/v1/status": API,
    "/metrics": API,
    "/": API,
}


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def served_at(http, url, **options):
    replies = {p: await http.get(yarl.URL(url + p, encoded=True), **options) for p in ROUTES}
    assert {reply.status for reply in replies.values()} <= {200, 404}
    return {path for path, reply in replies.items() if reply.status == 200}


async def test_by_default_one_address_serves_everything(http):
    async with listening() as ports:
        assert ports.url == f"http://127.0.0.1:{ports.port}"
        assert await served_at(http, ports.url) == set(ROUTES)


async def test_each_address_serves_only_its_own_routes(http):
    async with listening(**APART) as ports:
        for group in (HOOKS, GUESTS, API, PEERS):
            url = ports.url_of(group)
            assert await served_at(http, url) == {p for p in ROUTES if ROUTES[p] == group}
            assert (await http.get(f"{url}/healthz")).status == 200


async def test_only_a_replica_with_the_proof_may_use_every_route_and_only_at_listen(http):
    right, wrong = ({"Hostler-Peer": f"{proof} 192.0.2.7"} for proof in ("proof", "prüf"))
    async with listening(proof="proof", **APART) as ports:
        assert await served_at(http, ports.url_of(PEERS), headers=right) == set(ROUTES)
        assert await served_at(http, ports.url_of(PEERS), headers=wrong) == set()
        assert await served_at(http, ports.url_of(HOOKS), headers=right) == {"/hooks/main"}
        assert await (await http.get(f"{ports.url}/who", headers=right)).text() == "192.0.2.7"
        assert await (await http.get(f"{ports.url}/who", headers=wrong)).text() == "127.0.0.1"
    async with listening(**APART) as ports:
        assert await served_at(http, ports.url_of(PEERS), headers={"Hostler-Peer": ""}) == set()


@pytest.mark.parametrize(
    ("trusted", "forwarded", "client"),
    [
        ([], "192.0.2.7", "127.0.0.1"),
        (["10.0.0.0/8"], "192.0.2.7", "127.0.0.1"),
        ("127.0.0.1", "198.51.100.1, 192.0.2.7", "192.0.2.7"),
        ("127.0.0.1, 10.0.0.0/8", "198.51.100.1, 192.0.2.7, 10.1.1.1", "192.0.2.7"),
        ("127.0.0.1", "fe80::1%made up", "fe80::1"),
        ("127.0.0.1", "nonsense", "127.0.0.1"),
    ],
)
async def test_only_a_trusted_proxy_may_name_the_client(http, trusted, forwarded, client):
    async with listening(trusted_proxies=trusted) as ports:
        reply = await http.get(f"{ports.url}/who", headers={"X-Forwarded-For": forwarded})
        assert await reply.text() == client


async def test_a_caller_between_two_apps_is_answered_by_the_second():
    with bind(ServerConfig(listen="127.0.0.1:0")) as ports:
        async with serving(ports, app_saying("first"), OWN):
            early, first = await connect(ports.url, get("/"))
            await early.readuntil(b"first")
        between, second = await connect(ports.url, get("/"))
        assert await early.read() == b""
        async with serving(ports, app_saying("second"), OWN):
            await between.readuntil(b"second")
    first.close(), second.close()


async def test_a_port_in_use_is_named_by_its_key():
    async with listening() as ports:
        config = ServerConfig(listen="127.0.0.1:0", api_listen=ports.port)
        refusal = f"server.api_listen: cannot listen on 127.0.0.1:{ports.port}: the port is in use"
        with pytest.raises(HostlerError, match=refusal), bind(config):
            pass


async def test_with_a_certificate_every_address_serves_only_https(http, tmp_path):
    ca = PrivateCa(tmp_path)
    async with listening(**APART, **ca.issue()) as ports:
        for url in map(ports.url_of, (HOOKS, GUESTS, API, PEERS)):
            assert (await http.get(f"{url}/healthz", ssl=ca.trust)).status == 200
            with pytest.raises(aiohttp.ClientError):
                await http.get(f"{url}/healthz".replace("https:", "http:"))


async def test_a_renewed_certificate_is_served_to_all_but_replicas(tmp_path, caplog):
    async def shown(name):
        context = ca.trust
        context.check_hostname = False
        _, writer = await asyncio.open_connection(
            "127.0.0.1", ports.port, ssl=context, server_hostname=name
        )
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.transport.abort()
        return hashlib.sha256(certificate).hexdigest()

    ca = PrivateCa(tmp_path)
    async with listening(**ca.issue()) as ports:
        assert await shown("127.0.0.1") == ports.certificate_sha256
        chain = Path(ca.issue()["tls_cert"])
        renewed = hashlib.sha256(ssl.PEM_cert_to_DER_cert(chain.read_text())).hexdigest()
        ports.certificate.renew()
        assert await shown("127.0.0.1") == await shown("ci.example") == renewed
        assert await shown(PEER_NAME) == ports.certificate_sha256 != renewed

        chain.write_text("half written")
        ports.certificate.renew()
        assert await shown("ci.example") == renewed
        assert f"the old certificate stays: {chain} holds no PEM certificate" in caplog.text
