"""Finds a caller's real address when a proxy or another replica has forwarded its request."""

import hmac
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address

from aiohttp import web

from hostler.util.addresses import is_loopback

PEER_HEADER = "Hostler-Peer"  # "<proof> <the client's address>"
_OF_PROXIES = (PEER_HEADER, "Forwarded", "X-Forwarded-For", "X-Real-IP")

Networks = Sequence[IPv4Network | IPv6Network]

PROXIES = web.AppKey[Networks]("proxies")
PEER_PROOF = web.AppKey[str | None]("peer proof")


def peer_proof(state_secret: bytes) -> str:
    """Return the secret by which replicas of one state recognise each other."""
    return hmac.digest(state_secret, b"peer", "sha256").hex()


def peers_client(request: web.Request) -> str | None:
    """Return the client's address if a replica provably forwarded the request, else None."""
    if (header := request.headers.get(PEER_HEADER)) is None:
        return None
    offered, _, address = header.partition(" ")
    proof = request.app.get(PEER_PROOF)
    if proof and hmac.compare_digest(offered.encode(errors="surrogateescape"), proof.encode()):
        return address
    return None


def is_from_this_host(request: web.Request) -> bool:
    """Whether the request came over loopback, with no header that a proxy would add."""
    passed_on = any(name in request.headers for name in _OF_PROXIES)
    return not passed_on and is_loopback(request.remote or "")


def client_address(request: web.Request) -> str:
    """Return the caller's address, believing only replicas and `trusted_proxies`."""
    if (address := peers_client(request)) is not None:
        return address
    address, proxies = request.remote or "", request.app.get(PROXIES)
    if not proxies:
        return address
    # Each proxy appends its caller, so whatever is left of the first untrusted hop may be forged.
    hops = ",".join(request.headers.getall("X-Forwarded-For", ())).split(",")
    try:
        while hops and any(ip_address(address) in network for network in proxies):
            address = str(ip_address(hops.pop().strip().partition("%")[0]))
    except ValueError:
        pass
    return address
