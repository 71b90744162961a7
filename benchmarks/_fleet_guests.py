"""Thousands of fake guests in one process, which call as the real one does."""

import asyncio
import re
import ssl
import time
from asyncio import sslproto

_ORDER = re.compile(r"^order (\w+) (\d+) (\w+) ?(\S*)", re.MULTILINE)
_HEADERS = "Host: h\r\nUser-Agent: curl/7.88.1\r\nAccept: */*"
sslproto.SSLProtocol.max_size = 4096  # or this process would take gigabytes
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE
TLS.set_ecdh_curve("prime256v1")  # spares this process, which plays every guest


class Curl(asyncio.Protocol):
    """Requests on one connection, which the first one opens. A failed one answers ""."""

    def __init__(self, port, tls=None):
        self._port, self._tls = port, tls
        self._transport = self._answer = None

    def get(self, path):
        return self._send(f"GET {path} HTTP/1.1\r\n{_HEADERS}\r\n\r\n")

    def post(self, path, body):
        head = f"POST {path} HTTP/1.1\r\n{_HEADERS}\r\nContent-Length: {len(body)}\r\n\r\n"
        return self._send(head + body)

    def post_chunked(self, path, body):
        head = f"POST {path} HTTP/1.1\r\n{_HEADERS}\r\nTransfer-Encoding: chunked\r\n\r\n"
        return self._send(head, f"{len(body):x}\r\n{body}\r\n", "0\r\n\r\n")

    async def _send(self, *pieces):
        loop = asyncio.get_running_loop()
        self._heard, self._answer = b"", loop.create_future()
        if self._transport is None:
            try:
                async with asyncio.timeout(20):
                    await loop.create_connection(
                        lambda: self, "127.0.0.1", self._port, ssl=self._tls
                    )
            except OSError:
                return ""
        if self._transport and not self._answer.done():
            for piece in pieces:
                self._transport.write(piece.encode())
        return await self._answer

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._heard += data
        head, _, body = self._heard.partition(b"\r\n\r\n")
        if (length := re.search(rb"Content-Length: (\d+)", head)) and len(body) >= int(length[1]):
            self._end(body.decode() if head.startswith(b"HTTP/1.1 20") else "")

    def connection_lost(self, error):
        self._transport = None
        self._end("")

    def kill(self):
        if self._transport:
            self._transport.abort()

    def _end(self, answer):
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)


class Guest:
    def __init__(self, world, name, pool, token):
        self.world, self.name, self.pool = world, name, pool
        self._identity = f"{name} {'a' * 64} {token}"
        self._obeyed, self._tasks = "- 0", {}
        self.runner = self.job = None
        self.told_at = time.monotonic()  # when it last had an event that calls for an action
        self._running = asyncio.create_task(self._boot())

    def _curl(self):
        return Curl(self.world.guests_port, TLS)

    async def _boot(self):
        while True:
            curl = self._curl()
            script = await curl.get("/guest/v1/guest.sh")
            curl.kill()
            if script:
                break
            await asyncio.sleep(4)
        self.told_at = time.monotonic()
        await self._serve()

    async def _serve(self):
        curl, failures = self._curl(), 0
        try:
            while True:
                tasks = "".join(f"task {name} {how} \n" for name, how in self._tasks.items())
                report, once = f"{self._identity}\ndone {self._obeyed}\n{tasks}", failures % 4 == 1
                reply = await (curl.post if once else curl.post_chunked)("/guest/v1/poll", report)
                if once or not reply:
                    curl.kill()
                    curl = self._curl()
                if not reply:
                    await asyncio.sleep(min(failures, 4))
                elif reply.startswith("#hostler unknown"):
                    return
                failures = 0 if reply else failures + 1
                for series, number, verb, task in _ORDER.findall(reply):
                    self._obeyed = f"{series} {number}"
                    self._obey(verb, task)
        finally:
            curl.kill()

    def _obey(self, verb, task):
        if verb == "drop":
            self._tasks.pop(task, None)
        elif verb == "stop" and not self.job:
            self._tasks[task], self.runner = "0 0", None
        elif verb == "start" and task == "p":
            self._tasks[task], self.told_at = "0 -", None
            asyncio.get_running_loop().call_later(0.2, self._prepared)
        elif verb == "start" and task not in self._tasks:
            self.runner, self._tasks[task] = task.removeprefix("r."), "0 -"
            self.world.listen(self)

    def _prepared(self):
        self.told_at = time.monotonic()
        self._report("p", "0 0")

    def report(self, how):
        self._report(f"r.{self.runner}", how)

    def _report(self, task, how):
        """Like the real one, it gives up its held poll, and so its connection, for an event."""
        self._tasks[task] = how
        if self._running.cancel():
            self._running = asyncio.create_task(self._serve())

    def power_off(self):
        self._running.cancel()
        self._running = asyncio.Future()
        self._running.set_result(None)
