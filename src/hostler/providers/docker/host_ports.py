"""Relay chosen ports of the host's loopback address to machines, and no other port."""

import asyncio
import errno
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network

from hostler.errors import AdapterError, Misconfigured
from hostler.providers.docker import leftovers, networks
from hostler.providers.docker.engine import Engine

FRESH_FOR = 5.0  # a subnet may pass to someone else's network
NOT_HERE = "`host_ports` needs hostler to run on the host of a Docker engine that runs as root"


class HostPorts:
    """Listens at the address of `host.docker.internal`.

    `named` are the networks that pools name.
    """

    def __init__(self, engine: Engine, ports: Sequence[int], named: Collection[str]) -> None:
        self._engine = engine
        self._ports = ports
        self._named = named
        self._servers: dict[int, asyncio.Server] = {}
        self._opening = asyncio.Lock()
        self._admitted: list[IPv4Network] = []
        self._read_at = 0.0

    async def open(self) -> None:
        """Listen on every port. Safe to repeat.

        A port that is taken is skipped: another hostler relays it, or its owner listens there too.
        """
        async with self._opening:
            for port in (port for port in self._ports if port not in self._servers):
                address = await self._gateway()
                try:
                    serve = partial(self._serve, port)
                    self._servers[port] = await asyncio.start_server(serve, address, port)
                except OSError as error:
                    if error.errno != errno.EADDRINUSE:
                        raise Misconfigured(f"{NOT_HERE}: {error.strerror or error}") from error

    def close(self) -> None:
        """Stop listening. Open connections go on, so that a reload cuts none."""
        while self._servers:
            self._servers.popitem()[1].close()

    async def _gateway(self) -> str:
        bridges = [row for row in await self._networks() if row["Name"] == "bridge"]
        if await self._engine.is_podman() or not (subnets := networks.subnets(bridges)):
            raise Misconfigured(NOT_HERE)
        return str(bridges[0]["IPAM"]["Config"][0].get("Gateway") or subnets[0][1])

    async def _networks(self) -> Sequence[networks.Row]:
        with self._engine.errors("list networks"):
            return await self._engine.client.networks.list()

    async def _admits(self, peer: IPv4Address) -> bool:
        """Return whether the peer is a machine or one of its jobs. Any container can call here."""
        is_fresh = time.monotonic() < self._read_at + FRESH_FOR
        if not (is_fresh and any(peer in subnet for subnet in self._admitted)):
            self._admitted = networks.subnets(
                row
                for row in await self._networks()
                if row["Name"] in self._named
                or networks.labels_of(row).keys() & {networks.OWNER, leftovers.LABEL}
            )
            self._read_at = time.monotonic()
        return any(peer in subnet for subnet in self._admitted)

    async def _serve(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            # Python 3.11 logs a handler that ends by being cancelled.
            with suppress(OSError, AdapterError, asyncio.CancelledError):
                if await self._admits(IPv4Address(writer.get_extra_info("peername")[0])):
                    answers, onward = await asyncio.open_connection("localhost", port)
                    try:
                        await asyncio.gather(_copy(reader, onward), _copy(answers, writer))
                    finally:
                        onward.close()
        finally:
            writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while piece := await reader.read(65536):
        writer.write(piece)
        await writer.drain()
    writer.write_eof()
