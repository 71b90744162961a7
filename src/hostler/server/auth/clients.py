"""Whose request it is, when another replica or a proxy has passed it on."""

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
    return hmac.digest(state_secret, b"peer", "sha256").hex()


def peers_client(request: web.Request) -> str | None:
    """The address for which a replica speaks; None if the request does not prove to be one's."""
    if (header := request.headers.get(PEER_HEADER)) is None:
        return None
    offered, _, address = header.partition(" ")
    proof = request.app.get(PEER_PROOF)
    if proof and hmac.compare_digest(offered.encode(errors="surrogateescape"), proof.encode()):
        return address
    return None


def is_from_this_host(request: web.Request) -> bool:
    """Over loopback, and not passed on by a proxy that says so."""
    passed_on = any(name in request.headers for name in _OF_PROXIES)
    return not passed_on and is_loopback(request.remote or "")


def client_address(request: web.Request) -> str:
    if (address := peers_client(request)) is not None:
        return address
    address, proxies = request.remote or "", request.app.get(PROXIES)
    if not proxies:
        return address
    # Each proxy appends its caller, so whatever is left of the first stranger may be made up.
    hops = ",".join(request.headers.getall("X-Forwarded-For", ())).split(",")
    try:
        while hops and any(ip_address(address) in network for network in proxies):
            address = str(ip_address(hops.pop().strip().partition("%")[0]))
    except ValueError:
        pass
    return address
