"""A small app on real ports, and certificates for it."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import trustme
from aiohttp import web

from hostler.config.own_certificate import OwnCertificate
from hostler.config.server import ServerConfig
from hostler.server.auth.clients import client_address
from hostler.server.http.listeners import bind, serving

OWN = OwnCertificate(b"the state's secret")


def app_saying(word, release=None):
    """`/held` is answered once `release` is set, and `/who` with the client's address."""

    async def answer(request):
        await request.read()
        if request.path == "/held":
            await release.wait()
        return web.Response(text=client_address(request) if request.path == "/who" else word)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    return app


@asynccontextmanager
async def listening(limits=None, release=None, proof=None, **keys):
    with bind(ServerConfig(**{"listen": "127.0.0.1:0", **keys}), limits) as ports:
        async with serving(ports, app_saying("hello", release), OWN, proof):
            yield ports


async def connect(url, sent=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    writer.write(sent)
    return reader, writer


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode()


@dataclass
class PrivateCa:
    directory: Path

    def __post_init__(self):
        self._ca = trustme.CA()
        self.file = self.directory / "ca.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, *names, stem="server"):
        """The keys of `[server]` that serve a new certificate."""
        issued = self._ca.issue_cert(*names or ("127.0.0.1",))
        chain, key = self.directory / f"{stem}.pem", self.directory / f"{stem}.key"
        issued.cert_chain_pems[0].write_to_path(chain)
        issued.private_key_pem.write_to_path(key)
        return {"tls_cert": str(chain), "tls_key": str(key)}

    @property
    def trust(self):
        return ssl.create_default_context(cafile=self.file)
