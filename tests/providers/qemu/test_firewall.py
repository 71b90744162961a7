"""The rules alone. tests/e2e/machines/test_qemu.py has them on a real machine."""

import socket
import struct
from ipaddress import IPv4Network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.providers.qemu.firewall import Rules, refusal

TCP, UDP, ICMP = 6, 17, 1
OWN, BRIDGE = "192.0.2.7", "172.17.0.0/16"


def rules():
    closed = [IPv4Network(each) for each in ("10.0.2.0/24", OWN, BRIDGE)]
    return Rules(["10.0.2.2:8470", "172.17.0.5:3000", ":5432", "127.0.0.1:80"], closed)


def frame(address, port, protocol=TCP, fragment=0, options=b""):
    """As RFC 791 lays it out."""
    addresses = socket.inet_aton("10.0.2.15") + socket.inet_aton(address)
    first = 0x45 + len(options) // 4
    header = struct.pack("!BBHHHBBH", first, 0, 40, 1, fragment, 64, protocol, 0) + addresses
    return b"R" * 6 + b"M" * 6 + b"\x08\x00" + header + options + struct.pack("!HH16x", 4000, port)


@pytest.mark.parametrize(
    "sent",
    [
        frame("10.0.2.2", 8470),
        frame("10.0.2.2", 8470, fragment=0x4000),  # "don't fragment"
        frame("10.0.2.2", 8470, options=b"\1\1\1\1"),
        frame("172.17.0.5", 3000),
        frame(OWN, 5432),
        frame("10.0.2.2", 5432),
        frame("10.0.2.3", 53, UDP),
        frame("255.255.255.255", 67, UDP),
        frame("198.51.100.1", 443),
        frame("198.51.100.1", 443, UDP, fragment=0x2000),
        frame("192.0.2.8", 22),
        b"R" * 12 + b"\x08\x06" + bytes(28),
    ],
)
def test_a_machine_reaches_the_open_endpoints_and_other_hosts(sent):
    assert rules().passes(sent)


@pytest.mark.parametrize(
    "sent",
    [
        frame("10.0.2.2", 22),
        frame("10.0.2.2", 8470, UDP),
        frame("10.0.2.2", 0, ICMP),
        frame("10.0.2.3", 22),
        frame("10.0.2.255", 22),
        frame("10.0.2.2", 22, options=struct.pack("!HH", 1, 8470)),
        frame("10.0.2.2", 8470, fragment=0x2000),
        frame("10.0.2.2", 8470, fragment=1),
        frame("127.0.0.1", 80),
        frame("127.8.9.1", 5432),
        frame("0.0.0.0", 5432),
        frame("255.255.255.255", 53, UDP),
        frame("224.0.0.251", 5353, UDP),
        frame("169.254.169.254", 5432),
        frame(OWN, 8470),
        frame("172.17.0.5", 3001),
        frame("172.17.0.6", 3000),
        b"R" * 12 + b"\x86\xdd" + frame("198.51.100.1", 443)[14:],
        b"R" * 12 + b"\x81\x00\0\1" + frame("10.0.2.2", 22)[12:],
    ],
)
def test_a_machine_reaches_nothing_else_of_its_host(sent):
    assert not rules().passes(sent)


@given(st.binary(max_size=20), st.binary(max_size=60), st.integers(0, 100))
def test_no_malformed_packet_reaches_a_closed_address_or_ends_the_firewall(head, rest, length):
    packet = head.ljust(16, b"\0")[:16] + socket.inet_aton("172.17.0.6") + rest
    sent = (b"R" * 12 + b"\x08\x00" + packet)[:length]
    assert not Rules([], [IPv4Network(BRIDGE)]).passes(sent)
    assert len(refusal(sent)) <= 110


def test_a_refusal_is_a_sound_icmp_message_that_quotes_the_packet():
    def total(data):
        return sum(struct.unpack(f"!{len(data) // 2}H", data)) % 0xFFFF

    sent = frame(OWN, 22)
    answer = refusal(sent)
    assert (answer[:6], answer[30:34]) == (b"M" * 6, socket.inet_aton("10.0.2.15"))
    assert (answer[34:36], answer[42:]) == (bytes([3, 13]), sent[14:])
    assert total(answer[14:34]) == total(answer[34:]) == 0
