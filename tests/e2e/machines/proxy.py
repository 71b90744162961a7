"""A company's proxy on loopback: it wants a password, and ends TLS with a CA of its own.

It leads only to the loopback ports that it is given, under names that nothing else knows.
"""

import asyncio
import base64
import ssl
import subprocess
from contextlib import suppress

PASSWORD = "p@ss word%"


class Proxy:
    def __init__(self, directory, ports):
        self.ports = ports
        self.reached = set()
        self.ca = directory / "ca.pem"
        self._tasks = set()
        new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        names = ",".join(f"DNS:{name}" for name in ports)
        for arguments in (
            "-subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
            "-subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key"
            f" -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
        ):
            command = f"openssl {new} {arguments}".split()
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(directory / "site.pem", directory / "site.key")

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://ci:p%40ss%20word%25@127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await self._tunnel(reader, writer)
        writer.close()

    async def _tunnel(self, reader, writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if base64.b64encode(f"ci:{PASSWORD}".encode()) in head:
                break
            writer.write(b"HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\n")
            writer.write(b"Content-Length: 0\r\n\r\n")
        method, target = head.decode().split()[:2]
        name = target.removesuffix(":443")
        if method != "CONNECT" or name not in self.ports:
            writer.write(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
            return
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(self._tls)
        self.reached.add(name)
        back, onward = await asyncio.open_connection("127.0.0.1", self.ports[name])
        await asyncio.gather(_pipe(reader, onward), _pipe(back, writer))


async def _pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()
