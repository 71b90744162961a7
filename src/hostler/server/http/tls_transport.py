"""Serves TLS straight on the socket.

asyncio's own TLS copies through buffers that each connection keeps: 267 kB, and 11 kB at the least.
Every machine has a connection, so that alone would decide how large a fleet fits in memory.
"""

import asyncio
import socket
import ssl
from contextlib import suppress
from typing import Any

RECORD = 16 * 1024  # the most that TLS sends in one piece, so a read leaves nothing of it behind
RECORDS_AT_ONCE = 16
HIGH_WATER = 64 * 1024  # unsent bytes at which the protocol must stop writing


async def wait_until(caller: socket.socket, *, writable: bool = False) -> None:
    """Wait until the socket is readable, or else writable."""
    loop, ready, number = asyncio.get_running_loop(), asyncio.Event(), caller.fileno()
    (loop.add_writer if writable else loop.add_reader)(number, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if writable else loop.remove_reader)(number)


async def shake_hands(caller: ssl.SSLSocket) -> None:
    """Complete the handshake on a non-blocking socket, or raise `OSError`."""
    while True:
        try:
            return caller.do_handshake()
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
            writable = isinstance(wanted, ssl.SSLWantWriteError)
        await wait_until(caller, writable=writable)


class TlsTransport(asyncio.Transport):
    """Connects a protocol to a non-blocking socket whose handshake is complete."""

    __slots__ = ("_closing", "_is_full", "_loop", "_protocol", "_socket", "_unsent")

    def __init__(self, caller: ssl.SSLSocket, protocol: asyncio.Protocol) -> None:
        self._loop = asyncio.get_running_loop()
        self._socket = caller
        self._protocol: Any = protocol  # None once it has been told of the end
        self._unsent = bytearray()
        self._closing = self._is_full = False
        self.resume_reading()
        protocol.connection_made(self)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        with suppress(OSError):
            if name == "peername":
                return self._socket.getpeername()
            if name == "sockname":
                return self._socket.getsockname()
        return {"socket": self._socket, "sslcontext": self._socket.context}.get(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol

    def pause_reading(self) -> None:
        if not self._closing:
            self._loop.remove_reader(self._socket.fileno())

    def resume_reading(self) -> None:
        if not self._closing:
            self._loop.add_reader(self._socket.fileno(), self._read)

    def _read(self) -> None:
        records: list[bytes] = []
        ended = False
        try:
            while len(records) < RECORDS_AT_ONCE and not ended:
                records.append(self._socket.recv(RECORD))
                ended = not records[-1]
        except ssl.SSLWantReadError:
            pass
        except OSError:
            return self.abort()
        if data := b"".join(records):
            self._protocol.data_received(data)
        return self.close() if ended else None

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._closing:
            return
        was_waiting = bool(self._unsent)
        self._unsent += data
        if not was_waiting and not self._send():
            self._loop.add_writer(self._socket.fileno(), self._go_on_sending)
        if len(self._unsent) > HIGH_WATER and not self._is_full:
            self._is_full = True
            self._protocol.pause_writing()

    def _send(self) -> bool:
        """Send what the socket takes. Return whether nothing is left to send."""
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except ssl.SSLWantWriteError:
            return False
        except OSError:
            self.abort()
        return True

    def _go_on_sending(self) -> None:
        if not self._send() or self._socket.fileno() < 0:
            return
        self._loop.remove_writer(self._socket.fileno())
        if self._closing:
            self._end()
        elif self._is_full:
            self._is_full = False
            self._protocol.resume_writing()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        """Close once everything is sent."""
        if not self._closing:
            self.pause_reading()
            self._closing = True
            if not self._unsent:
                self._end()

    def _end(self) -> None:
        with suppress(OSError):  # tells the peer, and does not wait for its answer
            self._socket.unwrap()
        self.abort()

    def abort(self) -> None:
        if (number := self._socket.fileno()) < 0:
            return
        self._closing = True
        self._loop.remove_reader(number)
        self._loop.remove_writer(number)
        self._socket.close()
        self._unsent.clear()
        self._loop.call_soon(self._tell_of_the_end)

    def _tell_of_the_end(self) -> None:
        protocol, self._protocol = self._protocol, None
        protocol.connection_lost(None)
