"""How to reach the API, and what each token may do. The commands use this too, so it is light."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass

from hostler.config import Config
from hostler.errors import Forbidden

ADMIN = "admin"  # what the log calls the holder of `server.token`


@dataclass(frozen=True, slots=True)
class Grant:
    """What one token allows."""

    name: str
    read_only: bool = False
    pools: frozenset[str] | None = None  # None: every pool, and what belongs to none

    def sees(self, pool: str) -> bool:
        return self.pools is None or pool in self.pools

    def check(self, pool: str) -> None:
        if not self.sees(pool):
            raise self.beyond_its_pools()

    def beyond_its_pools(self) -> Forbidden:
        pools = ", ".join(sorted(self.pools or ()))
        return Forbidden(f"token {self.name} is limited to these pools: {pools}")


def api_token(config: Config, state_secret: Callable[[], bytes]) -> str:
    """The configured token, or else one that only a reader of the state can work out."""
    if config.server.token is not None:
        return config.server.token.get_secret_value()
    return hmac.digest(state_secret(), b"api token", "sha256").hex()


def grant_for(offered: str, config: Config, state_secret: Callable[[], bytes]) -> Grant | None:
    def matches(token: str) -> bool:
        return hmac.compare_digest(offered.encode(errors="surrogateescape"), token.encode())

    if matches(api_token(config, state_secret)):
        return Grant(ADMIN)
    for name, table in config.server.tokens.items():
        if matches(table.token.get_secret_value()):
            pools = None if table.pools is None else frozenset(table.pools)
            return Grant(name, table.read_only, pools)
    return None


def origin(host: str, port: int) -> str:
    """Where a program on this host finds a server that listens there."""
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
