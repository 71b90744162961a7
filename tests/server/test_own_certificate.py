"""TLS with no set-up, and what is served to a caller with no token."""

import asyncio
import re
import ssl
from unittest.mock import Mock

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer
from click.testing import CliRunner

from hostler.cli import main
from hostler.cli.support.pool_access import client_of
from hostler.config.certificates import trusting_only
from hostler.config.own_certificate import NAME, OwnCertificate
from hostler.errors import Refused
from hostler.guest.protocol import PREFIX
from hostler.server.app import serve
from hostler.server.auth import access
from hostler.server.ha.follower import Relay
from hostler.store.election import Leader
from tests.runtime import fakes
from tests.server.ports import OWN, PrivateCa, listening


def test_the_certificate_follows_from_the_secret_alone():
    """Machines keep their pin through every upgrade, so never change that one."""
    one, again, other = map(OwnCertificate, (b"x", b"x", b"y"))
    assert one.pem == again.pem != other.pem
    assert one.pin == "sha256//x2HO9g2ZQvqLSJoYQrRPDwQCNbVffEVHi5k10oIinYE=" != other.pin


async def test_one_port_speaks_tls_and_plain_http():
    async with listening() as ports, aiohttp.ClientSession() as http:
        url = ports.url.replace("http:", "https:")
        by_name = {"ssl": ssl.create_default_context(cadata=OWN.pem), "server_hostname": NAME}
        assert await (await http.get(url, **by_name)).text() == "hello"
        assert await (await http.get(ports.url)).text() == "hello"
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await http.get(url, ssl=trusting_only(OwnCertificate(b"another").pem))


async def test_a_handshake_that_begins_after_the_accept_is_still_taken_for_tls(monkeypatch):
    monkeypatch.delattr("socket.TCP_DEFER_ACCEPT")
    async with listening() as ports:
        reader, writer = await asyncio.open_connection("127.0.0.1", ports.port)
        while not len(ports.tracker):
            await asyncio.sleep(0.001)
        await writer.start_tls(trusting_only(OWN.pem))
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        assert (await reader.read()).endswith(b"hello")
        writer.close()


async def test_from_another_host_only_machines_hooks_health_and_the_empty_page_need_no_token(
    tmp_path,
):
    """The page is the form that asks for a token. Its files are the same in every installation."""
    elsewhere, served = {"X-Forwarded-For": "192.0.2.7"}, set()
    async with (
        serve(fakes.config(tmp_path)) as server,
        aiohttp.ClientSession(server.url, headers=elsewhere) as http,
    ):
        for route in server.app.router.routes():
            path = route.resource.canonical
            async with http.request(route.method, re.sub("{.*?}", "small", path)) as reply:
                served |= set() if reply.status == 401 else {path}
    others = {path for path in served if not path.startswith((f"{PREFIX}/", "/hooks/"))}
    assert others == {"/healthz", "/", "/dashboard/{name}", "/jobs/{rest}"}  # signed


async def test_a_command_sends_its_token_to_another_host_only_over_tls(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "is_this_host", lambda host: False)
    async with serve(fakes.config(tmp_path)) as server:
        listen = {"listen": server.url.removeprefix("http://")}
        config = fakes.config(tmp_path, server=listen)
        assert access.own_url(config) == server.url.replace("http:", "https:")
        async with client_of(config) as client:
            assert await client.pool("small").capacity()


async def test_a_command_with_a_url_needs_tls_or_consent(tmp_path, monkeypatch):
    async with serve(config := fakes.config(tmp_path)) as server:
        (file := tmp_path / "hostler.pem").write_text(server.runtime.certificate.pem)
        monkeypatch.setenv("HOSTLER_TOKEN", access.own_token(config))
        monkeypatch.setenv("HOSTLER_CERT", str(file))
        async with client_of(server.url.replace("http:", "https:")) as client:
            assert await client.pool("small").capacity()
    with pytest.raises(Refused, match="HOSTLER_PLAIN_HTTP=true"):
        client_of("http://hostler.invalid:8470")
    monkeypatch.setenv("HOSTLER_PLAIN_HTTP", "true")
    await client_of("http://hostler.invalid:8470").close()


@pytest.mark.parametrize("leader_has", ["the own certificate", "a proxy's", "an impostor's"])
async def test_a_follower_passes_calls_only_to_a_leader_that_proves_itself(tmp_path, leader_has):
    ca, trusted = PrivateCa(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if leader_has == "a proxy's":
        trusted = ca.trust
    keys = {} if leader_has == "the own certificate" else ca.issue()
    connector = aiohttp.TCPConnector(ssl=trusted)
    async with listening(**keys) as ports, aiohttp.ClientSession(connector=connector) as session:
        relay = Relay(session, "proof", OWN.sha256, Mock())
        relay.set_leader(Leader("c", "p", f"https://127.0.0.1:{ports.port}", OWN.sha256))
        async with TestClient(TestServer(relay.app(None, None))) as http:
            assert (await http.get("/")).status == (503 if "impostor" in leader_has else 200)


async def test_exec_says_how_to_trust_the_own_certificate(tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.cli.commands.exec.RECONNECT_TIMEOUT", 0.0)
    monkeypatch.setattr("hostler.cli.support.terminal.until_signalled", asyncio.run)
    monkeypatch.setattr("hostler.cli.support.terminal.standard_input", lambda: None)
    async with listening() as ports:
        words = f"exec --url https://127.0.0.1:{ports.port} --pool small true"
        done = await asyncio.to_thread(CliRunner().invoke, main, words, env={"HOSTLER_TOKEN": "t"})
    assert done.exit_code == 125 and "HOSTLER_CERT" in done.stderr
