import asyncio
import datetime
import ipaddress
import socket
import ssl
from email.utils import formatdate

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, SecretStr

from hostler.errors import (
    BadPayload,
    BadSignature,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.forges import webhook_verification
from hostler.util.http_client import Http, Reply


@pytest.fixture
def client(stack):
    def make(url, **options):
        http = Http(url, headers={"Authorization": "token s3cret"}, **options)
        stack.push_async_callback(http.close)
        return http

    return make


def answering(seen=None, **response):
    async def handle(request):
        if seen is not None:
            seen.append(request)
        return web.Response(**response)

    return handle


@pytest.mark.parametrize(
    ("status", "read", "write"),
    [
        (401, Misconfigured, Misconfigured),
        (404, Misconfigured, Misconfigured),
        (409, Unavailable, Unavailable),
        (429, Throttled, Throttled),
        (500, Unavailable, OutcomeUnknown),
        (504, Unavailable, OutcomeUnknown),
    ],
)
async def test_each_status_is_one_of_the_five_errors(serve, client, status, read, write):
    http = client(await serve(answering(status=status, text='{"message": "why\\u001b[2J"}')))
    for method, kind in (("GET", read), ("POST", write)):
        with pytest.raises(kind, match=rf"^{method} http://\S+/x answered {status} why \[2J$"):
            await http.call(method, "/x", params={"access_token": "s3cret"})
    assert (await http.call("GET", "/x", allow=[status])).status == status


async def test_an_adapter_sees_each_reply_first_and_may_name_its_error(serve, client):
    url = await serve(answering(headers={"X-Left": "0"}))
    http = client(url, classify=lambda reply: NoCapacity(reply.headers["x-left"]))
    with pytest.raises(NoCapacity, match="0"):
        await http.call("GET", "/")


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("-1", 0), ("nan", 0), ("soon", 0), ("1e99", 3600), (formatdate(2**32), 3600)],
)
def test_retry_after_is_always_a_sane_number(header, seconds):
    assert Reply("GET", "", False, 429, {"Retry-After": header}, b"").retry_after == seconds


@pytest.mark.parametrize("fault", ["hang up", "never answer", "say too much"])
async def test_a_write_that_may_have_arrived_is_uncertain(serve, client, fault):
    async def handle(request):
        if fault == "hang up":
            request.transport.abort()
        while fault == "never answer" and request.transport:
            await asyncio.sleep(0.01)
        return web.Response(body=b"x" * 101)

    http = client(await serve(handle), max_reply=100)
    timeout = 0.05 if fault == "never answer" else 60
    with pytest.raises(OutcomeUnknown):
        await http.call("POST", "/", timeout=timeout)
    with pytest.raises(Unavailable):
        await http.call("GET", "/", timeout=timeout)


async def test_an_answer_of_the_wrong_shape_names_the_field_but_not_its_value(serve, client):
    class Made(BaseModel):
        id: int

    reply = await client(await serve(answering(text='{"id": "s3cret"}'))).call("POST", "/")
    with pytest.raises(OutcomeUnknown, match="id: Input should be") as caught:
        reply.parse(Made)
    assert "s3cret" not in str(caught.value)


async def test_the_token_goes_to_no_other_origin(serve, client):
    seen = []
    elsewhere = await serve(answering(seen))
    http = client(await serve(answering(status=302, headers={"Location": f"{elsewhere}/?k=v"})))
    with pytest.raises(Misconfigured, match=f"redirected to {elsewhere}/; correct"):
        await http.call("GET", "/")
    assert seen == []
    await http.call("GET", f"{elsewhere}/")
    assert "Authorization" not in seen[0].headers


async def test_a_renamed_repository_is_followed_but_a_loop_is_not(serve, client):
    async def handle(request):
        target = {"/old": "/new", "/loop": "/loop"}.get(request.path)
        return web.Response(status=301, headers={"Location": target}) if target else web.Response()

    http = client(await serve(handle))
    assert (await http.call("GET", "/old")).request.endswith("/new")
    for method, path in (("GET", "/loop"), ("POST", "/old")):
        with pytest.raises(Misconfigured):
            await http.call(method, path)


async def test_the_environments_proxy_is_used_except_for_loopback(serve, client, monkeypatch):
    seen = []
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", await serve(answering(seen)))
    await client(await serve(answering())).call("GET", "/")
    await client("http://forge.invalid").call("GET", "/")
    assert [request.host for request in seen] == ["forge.invalid"]


async def test_a_private_authority_is_trusted_only_through_ca_file(serve, client, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    file = tmp_path / "ca.pem"
    file.write_bytes(
        certificate.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    url = await serve(answering(), ssl=context)
    assert (await client(url, ca_file=str(file)).call("GET", "/")).status == 200
    with pytest.raises(Misconfigured, match="set ca_file"):
        await client(url).call("POST", "/")
    with pytest.raises(Misconfigured, match=r"ca_file .*absent: No such file"):
        await client(url, ca_file=str(tmp_path / "absent")).call("GET", "/")


async def test_a_write_that_could_not_connect_certainly_did_not_arrive(client):
    with socket.socket() as deaf, pytest.raises(Unavailable, match="Connection refused"):
        deaf.bind(("127.0.0.1", 0))
        await client(f"http://127.0.0.1:{deaf.getsockname()[1]}").call("POST", "/")


async def test_a_token_with_a_line_break_is_refused_and_not_shown(serve, client):
    with pytest.raises(Misconfigured, match="line break") as caught:
        await client(await serve(answering())).call("GET", "/", headers={"X-Token": "s3\ncret"})
    assert "cret" not in str(caught.value)


def test_only_the_right_signature_verifies():
    # Test case 2 of RFC 4231.
    key, body = SecretStr("Jefe"), b"what do ya want for nothing?"
    right = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    webhook_verification.verify_hmac(key, body, f"sha256={right.upper()}", "sha256=")
    for signature in (None, "", right[:-1], "é\udc80"):
        with pytest.raises(BadSignature):
            webhook_verification.verify_hmac(key, body, signature)
    with pytest.raises(BadSignature):
        webhook_verification.verify_hmac(key, body + b" ", right)


class Event(BaseModel):
    a: str = ""


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"a": NaN}',
        b'{"a":' * 5000,
        b" " * webhook_verification.MAX_BODY + b"{}",
    ],
    ids=range(6),
)
def test_a_body_that_is_no_bounded_json_object_is_a_bad_payload(body):
    with pytest.raises(BadPayload):
        webhook_verification.parse_model(Event, body)


def test_a_form_reads_as_its_payload():
    form = "application/x-www-form-urlencoded; charset=utf-8"
    assert (
        webhook_verification.parse_model(Event, b"payload=%7B%22a%22%3A+%22%2B%22%7D", form).a
        == "+"
    )
