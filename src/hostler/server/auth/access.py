"""API tokens and what each may do, and how a local command finds the API.

The commands import this too, so it must stay quick to load.
"""

import hmac
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from hostler.config import Config
from hostler.config.certificates import trusting_only
from hostler.config.server import ServerConfig
from hostler.errors import Forbidden, HostlerError
from hostler.store import read_secret
from hostler.util.addresses import is_this_host

ADMIN = "admin"  # what the log calls the holder of `server.token`
KEY_HOLDER = "key."


@dataclass(frozen=True, slots=True)
class Grant:
    """What one token allows."""

    name: str
    read_only: bool = False
    pools: frozenset[str] | None = None  # None: every pool, and what belongs to none
    is_session: bool = False  # a dashboard session that the token has opened

    def sees(self, pool: str) -> bool:
        return self.pools is None or pool in self.pools

    def check(self, pool: str) -> None:
        if not self.sees(pool):
            raise self.beyond_its_pools()

    def beyond_its_pools(self) -> Forbidden:
        pools = ", ".join(sorted(self.pools or ()))
        return Forbidden(f"token {self.name} is limited to these pools: {pools}")


def api_token(server: ServerConfig, state_secret: Callable[[], bytes]) -> str:
    """Return the admin token: `server.token`, or else one derived from the state's key."""
    if server.token is not None:
        return server.token.get_secret_value()
    return hmac.digest(state_secret(), b"api token", "sha256").hex()


def key_holders_token(secret: bytes, minutes_ago: int = 0) -> str:
    """Return a short-lived admin token, which only who holds the state's key can make.

    With it a command gets in when the file's `server.token` is not yet the one in force.
    """
    minute = int(time.time() // 60) - minutes_ago
    return KEY_HOLDER + hmac.digest(secret, f"key holder {minute}".encode(), "sha256").hex()


def grant_for(
    offered: str, server: ServerConfig, state_secret: Callable[[], bytes]
) -> Grant | None:
    """Return what the offered token may do, or None if it is unknown."""

    def matches(token: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="surrogateescape"), token.encode())

    if matches(api_token(server, state_secret)):
        return Grant(ADMIN)
    if offered.startswith(KEY_HOLDER) and any(
        matches(key_holders_token(state_secret(), age)) for age in (0, 1)
    ):
        return Grant(ADMIN)
    for name, table in server.tokens.items():
        if matches(table.token.get_secret_value()):
            pools = None if table.pools is None else frozenset(table.pools)
            return Grant(name, table.read_only, pools)
    return None


def origin(host: str, port: int, *, tls: bool = False) -> str:
    """Return the URL at which a program on this host reaches a server on that address."""
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if tls else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def listen_url(server: ServerConfig, host: str | None = None) -> str:
    """Return the URL of `server.listen` for machines, which know this host as `host`."""
    tls = server.tls_cert is not None or not server.plain_http
    return origin(host or server.host, server.port, tls=tls)


def own_url(config: Config) -> str:
    """Return the API's URL for a command that has the config. Beyond this host it uses TLS."""
    server = config.server
    host, port = server.api_address
    here = host in ("0.0.0.0", "::") or is_this_host(host)
    return origin(host, port, tls=server.tls_cert is not None or not (here or server.plain_http))


def own_token(config: Config) -> str:
    """Return the admin token for a command that has the config."""
    return api_token(config.server, lambda: read_secret(config.server.state, config.server.key))


def _own_certificate(server: ServerConfig) -> str:
    from hostler.config.own_certificate import OwnCertificate  # it is slow to load

    return OwnCertificate(read_secret(server.state, server.key)).pem


def own_trust(config: Config) -> ssl.SSLContext | None:
    """Return a TLS context that trusts only hostler's certificate, or None for plain HTTP."""
    if not own_url(config).startswith("https:"):
        return None
    try:
        return trusting_only(config.server.tls_cert or _own_certificate(config.server))
    except ValueError as error:
        raise HostlerError(f"server.tls_cert: {error}") from None
