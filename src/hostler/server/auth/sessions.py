"""Dashboard sessions, so that a browser never has to keep an API token.

The browser trades a token, or the login code in a link, for a session that can only read what the
dashboard shows. A login code works once and briefly, so one left in a terminal is worthless. On the
wire a session is called a pass, and a login code a ticket.
"""

import hmac
import re
import secrets
import time

from aiohttp import web
from cachetools import TTLCache

from hostler.runtime.service import Runtime
from hostler.server.auth.access import api_token, grant_for

LOGIN_CODE_TTL = 600.0
SESSION_TTL = 7 * 86400
MAX_LOGIN_CODES = 100

_SESSION = re.compile(r"pass\.([0-9]{1,12})\.[0-9a-f]{64}")


class Sessions:
    """Issues login codes and sessions. A session is signed, so none is stored."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._login_codes: TTLCache[str, bool] = TTLCache(MAX_LOGIN_CODES, LOGIN_CODE_TTL)
        self.used_at: float | None = None  # when a session was last used, by `time.monotonic`

    def fragment(self) -> str:
        """Return a URL fragment with a new login code. Browsers send no fragment to any server."""
        code = secrets.token_urlsafe(16)
        self._login_codes[code] = True
        return f"#ticket={code}"

    def start_session(self, offered: str) -> str | None:
        """Return a session for a token or a login code, or None if that is not valid.

        Raises `Forbidden` for a token that may not see every pool.
        """
        config, store = self._runtime.setup.config, self._runtime.store
        if self._login_codes.pop(offered, False):
            offered = api_token(config.server, lambda: store.secret)
        granted = grant_for(offered, config.server, lambda: store.secret)
        if granted is None:
            return None
        if granted.pools is not None:
            raise granted.beyond_its_pools()
        return self._signed(offered, int(time.time()) + SESSION_TTL)

    def is_valid(self, offered: str) -> bool:
        """Whether the session is unexpired, and the token that it came from is still configured."""
        parts = _SESSION.fullmatch(offered)
        if parts is None or int(parts[1]) < time.time():
            return False
        config = self._runtime.setup.config
        tokens = [
            api_token(config.server, lambda: self._runtime.store.secret),
            *(t.token.get_secret_value() for t in config.server.tokens.values() if t.pools is None),
        ]
        if any(hmac.compare_digest(offered, self._signed(t, int(parts[1]))) for t in tokens):
            self.used_at = time.monotonic()
            return True
        return False

    def _signed(self, token: str, until: int) -> str:
        proof = hmac.digest(self._runtime.store.secret, f"pass {until} {token}".encode(), "sha256")
        return f"pass.{until}.{proof.hex()}"


SESSIONS = web.AppKey("sessions", Sessions)
