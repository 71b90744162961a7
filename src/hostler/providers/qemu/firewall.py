"""The firewall of one machine: a program that keeps it from this host's other services.

QEMU's user network needs no root, but it makes the machine's connections from the host itself, to
any address, the host's loopback included. So QEMU hands each frame that the machine sends to this
program, and sends on only those that it gets back. Nothing on the machine can change that.

    python -I firewall.py SENT PASSED REFUSALS [ADDRESS:PORT | :PORT]...

The first three are descriptors of sockets, on which each frame follows its length. The others are
open TCP endpoints. It imports nothing of hostler's, since there is one of it for each machine.
"""

import os
import select
import socket
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

import psutil

HOST, DNS = "10.0.2.2", "10.0.2.3"  # QEMU leads these to the host's loopback and to its resolver
REFRESH_INTERVAL = 2.0  # of the host's addresses
MAX_BACKLOG = 4 * 1024 * 1024
MAX_VERDICTS = 65536

_IPV4, _ARP = b"\x08\x00", b"\x08\x06"
_ICMP, _TCP, _UDP = 1, 6, 17
_ETHERNET = 14  # the length of its header
_DHCP_ADDRESSES = ("255.255.255.255", HOST)
_NEVER = tuple(
    map(
        IPv4Network,
        (
            "0.0.0.0/8",
            "127.0.0.0/8",
            "224.0.0.0/3",  # multicast and broadcast
            # The metadata services of the cloud that the host itself may be in.
            "169.254.0.0/16",
            "100.100.100.200/32",
            "168.63.129.16/32",
        ),
    )
)


def host_networks() -> list[IPv4Network]:
    """Return the host's own addresses, and the subnets of its containers and other machines.

    Those are the subnets of its bridges, but not of one that leads to the default gateway.
    """
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    uplinks = {route[0] for route in routes if route[7] == "00000000"}
    networks = [IPv4Network(f"{HOST}/24", strict=False)]
    for name, addresses in psutil.net_if_addrs().items():
        is_inside = name not in uplinks and Path("/sys/class/net", name, "bridge").exists()
        for each in (each for each in addresses if each.family == socket.AF_INET):
            subnet = IPv4Network(f"{each.address}/{each.netmask}", strict=False)
            own = (each.address, subnet.broadcast_address)
            networks += [subnet] if is_inside else map(IPv4Network, own)
    return networks


class Rules:
    """Decides which frames may leave the machine."""

    def __init__(self, open_endpoints: Iterable[str], closed: list[IPv4Network]) -> None:
        self._open = set(open_endpoints)
        self._closed = closed
        self._verdicts: dict[bytes, bool] = {}

    def passes(self, frame: bytes) -> bool:
        kind, packet = frame[12:_ETHERNET], frame[_ETHERNET : _ETHERNET + 64]
        if kind != _IPV4 or len(packet) < 20:
            return kind == _ARP
        start = (packet[0] & 15) * 4
        is_fragment = packet[6] & 0x3F or packet[7]  # which could hide or overwrite a port
        port = b"" if is_fragment or start < 20 else packet[start + 2 : start + 4]
        key = packet[9:10] + packet[16:20] + port
        if (verdict := self._verdicts.get(key)) is None:
            if len(self._verdicts) >= MAX_VERDICTS:
                self._verdicts.clear()
            number = int.from_bytes(port) if len(port) == 2 else None
            verdict = self._verdicts[key] = self._allows(packet[9], packet[16:20], number)
        return verdict

    def _allows(self, protocol: int, destination: bytes, port: int | None) -> bool:
        address = IPv4Address(destination)
        if protocol == _UDP and port == 67 and str(address) in _DHCP_ADDRESSES:
            return True
        if protocol in (_TCP, _UDP) and port == 53 and str(address) == DNS:
            return True
        if any(address in network for network in _NEVER):
            return False
        if protocol == _TCP and {f"{address}:{port}", f":{port}"} & self._open:
            return True
        return not any(address in network for network in self._closed)


def refusal(frame: bytes) -> bytes:
    """Return the ICMP message that makes a refused call fail at once, or b"" if none is due."""
    packet = frame[_ETHERNET:]
    if frame[12:_ETHERNET] != _IPV4 or len(packet) < 28 or packet[9] not in (_TCP, _UDP):
        return b""
    prohibited = _with_checksum(b"\x03\x0d\0\0\0\0\0\0" + packet[:68], 2)
    addresses = socket.inet_aton(HOST) + packet[12:16]
    header = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(prohibited), 0, 64, _ICMP, 0) + addresses
    return frame[6:12] + frame[:6] + _IPV4 + _with_checksum(header, 10) + prohibited


def _with_checksum(data: bytes, at: int) -> bytes:
    """Fill in the Internet checksum, which is the words' sum modulo 65535, negated."""
    checksum = -int.from_bytes(data + b"\0" * (len(data) % 2)) % 0xFFFF
    return data[:at] + checksum.to_bytes(2) + data[at + 2 :]


def _take_frames(stream: bytearray) -> Iterator[bytes]:
    while len(stream) >= 4 and len(stream) >= (end := 4 + int.from_bytes(stream[:4])):
        yield bytes(stream[4:end])
        del stream[:end]


def serve(sent: int, passed: int, refusals: int, open_endpoints: list[str]) -> None:
    """Filter until QEMU exits. It never waits to write, since QEMU may be waiting to write too."""
    incoming, backlogs = bytearray(), {passed: bytearray(), refusals: bytearray()}
    for descriptor in backlogs:
        os.set_blocking(descriptor, False)
    poll, rules, expires = select.poll(), Rules((), []), 0.0
    poll.register(sent, select.POLLIN)
    while True:
        for descriptor, backlog in backlogs.items():
            poll.register(descriptor, select.POLLOUT if backlog else 0)
        for descriptor, _ in poll.poll():
            if descriptor != sent:
                del backlogs[descriptor][: os.write(descriptor, backlogs[descriptor])]
            elif data := os.read(sent, 256 * 1024):
                incoming += data
            else:
                return
        if incoming and time.monotonic() >= expires:
            rules = Rules(open_endpoints, host_networks())
            expires = time.monotonic() + REFRESH_INTERVAL
        for frame in _take_frames(incoming):
            target, frame = (passed, frame) if rules.passes(frame) else (refusals, refusal(frame))
            if frame and len(backlogs[target]) < MAX_BACKLOG:
                backlogs[target] += len(frame).to_bytes(4) + frame


if __name__ == "__main__":
    serve(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
