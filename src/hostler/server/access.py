"""How to reach the API. The commands use this too, so it imports nothing heavy."""

import hmac
from collections.abc import Callable

from hostler.config import Config


def api_token(config: Config, state_secret: Callable[[], bytes]) -> str:
    """The configured token, or else one that only a reader of the state can work out."""
    if config.server.token is not None:
        return config.server.token.get_secret_value()
    return hmac.digest(state_secret(), b"api token", "sha256").hex()


def origin(host: str, port: int) -> str:
    """Where a program on this host finds a server that listens there."""
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
