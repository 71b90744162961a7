"""The links that jobs' logs get, each of which opens one job's page.

A runner has one job, so a link names a runner. It is signed and not stored, which is why it
outlasts restarts and can be made before anyone knows which job the runner will get.
"""

import hmac
import re
from urllib.parse import urlsplit

from hostler.config.server import ServerConfig
from hostler.util.addresses import HOST_ALIASES, is_loopback

PREFIX = "/jobs/"

# Docker's and Podman's usual bridges, and names that only a cluster or an engine resolves.
_FOR_MACHINES_ONLY = re.compile(r"(172\.17|10\.88)\.\d+\.\d+|[^.:]+|.*\.svc(\..*)?")


def path(secret: bytes, runner: str) -> str:
    signature = hmac.digest(secret, f"job page {runner}".encode(errors="replace"), "sha256")
    return f"{PREFIX}{runner}/{signature[:16].hex()}"


def origin(server: ServerConfig, forge_url: str) -> str:
    """Return the URL at which this forge's users reach hostler, or "" if that cannot be known."""
    if server.public_url is not None:
        return server.public_url or ""
    forge_host = urlsplit(forge_url).hostname or ""

    def is_reachable(host: str) -> bool:
        if host in HOST_ALIASES:
            return False
        if host == forge_host or is_loopback(forge_host):  # its users' browsers are on this host
            return True
        return not (is_loopback(host) or _FOR_MACHINES_ONLY.fullmatch(host))

    # No browser trusts hostler's own certificate, and a port that has it also speaks plain HTTP.
    scheme = "https" if server.tls_cert else "http"
    if server.url and is_reachable((parts := urlsplit(server.url)).hostname or ""):
        own_ports = {f":{server.port}", f":{(server.guest_listen or '').rpartition(':')[2]}"}
        is_direct = f":{parts.port}" in own_ports and not parts.path
        return f"{scheme}://{parts.netloc}" if is_direct else server.url
    host = server.host
    if host in ("0.0.0.0", "::"):
        host = "localhost" if is_loopback(forge_host) else ""
    if not (host and server.port and is_reachable(host)):
        return ""
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{server.port}"
