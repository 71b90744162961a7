"""Tell the addresses that stay on this host from those that cross a network."""

import ipaddress
import socket
from urllib.parse import urlsplit

# By these a container calls its own host. Some engines lead them to the host's loopback.
HOST_ALIASES = ("host.docker.internal", "host.containers.internal", "10.0.2.2")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_in_clear(url: object) -> bool:
    """Return whether calls to this URL would cross a network unencrypted."""
    try:
        parts = urlsplit(str(url).strip())
    except ValueError:
        return False
    return parts.scheme == "http" and not is_loopback(parts.hostname or "")


def is_this_host(host: str) -> bool:
    """Return whether `host` is an address of this host.

    It looks up the route, and sends nothing.
    """
    if is_loopback(host):
        return True
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return bool(probe.getsockname()[0] == address[0])
    except (OSError, UnicodeError):
        return False
