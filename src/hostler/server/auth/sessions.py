"""Dashboard sessions, so that a browser never has to keep an API token.

The browser trades a token, or the login code in a link, for a session. Every session can read what
the dashboard shows. An operator's session can also pause, resume, drain and remove, for as long as
its token may. A login code works once and briefly, so one left in a terminal is worthless. On the
wire a session is called a pass, and a login code a ticket.
"""

import hmac
import re
import secrets
import time
from dataclasses import replace

from aiohttp import web
from cachetools import TTLCache

from hostler.runtime.service import Runtime
from hostler.server.auth.access import ADMIN, Grant, api_token, grant_for

LOGIN_CODE_TTL = 600.0
SESSION_TTL = 7 * 86400
MAX_LOGIN_CODES = 100
READER, OPERATOR = "pass", "operator"  # the kinds of session; the signature covers that

_SESSION = re.compile(rf"({READER}|{OPERATOR})\.([0-9]{{1,12}})\.[0-9a-f]{{64}}")


class Sessions:
    """Issues login codes and sessions. A session is signed, so none is stored."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._login_codes: TTLCache[str, str] = TTLCache(MAX_LOGIN_CODES, LOGIN_CODE_TTL)
        self.used_at: float | None = None  # when a session was last used, by `time.monotonic`

    def fragment(self, token: str = "") -> str:
        """Return a URL fragment with a new login code. Browsers send no fragment to any server.

        The code stands for `token` or, with none, opens a session that only reads.
        """
        code = secrets.token_urlsafe(16)
        self._login_codes[code] = token
        return f"#ticket={code}"

    def start_session(self, offered: str) -> str | None:
        """Return a session for a token or a login code, or None if that is not valid.

        Raises `Forbidden` for a token that may not see every pool.
        """
        until = int(time.time()) + SESSION_TTL
        if offered in self._login_codes and not (offered := self._login_codes.pop(offered)):
            return self._signed(READER, self._admin_token(), until)
        if (granted := self._grant_for(offered)) is None:
            return None
        if granted.pools is not None:
            raise granted.beyond_its_pools()
        if granted.name == ADMIN:  # it may have come with a key holder's token, which soon ends
            offered = self._admin_token()
        return self._signed(READER if granted.read_only else OPERATOR, offered, until)

    def grant_of(self, offered: str) -> Grant | None:
        """Return what a session may do, unless it has expired or its token has left the config."""
        parts = _SESSION.fullmatch(offered)
        if parts is None or int(parts[2]) < time.time():
            return None
        named = self._runtime.setup.config.server.tokens.values()
        for token in (self._admin_token(), *(t.token.get_secret_value() for t in named)):
            if hmac.compare_digest(offered, self._signed(parts[1], token, int(parts[2]))):
                granted = self._grant_for(token)
                if granted is None or granted.pools is not None:
                    return None
                self.used_at = time.monotonic()
                read_only = granted.read_only or parts[1] == READER
                return replace(granted, read_only=read_only, is_session=True)
        return None

    def _admin_token(self) -> str:
        return api_token(self._runtime.setup.config.server, lambda: self._runtime.store.secret)

    def _grant_for(self, token: str) -> Grant | None:
        runtime = self._runtime
        return grant_for(token, runtime.setup.config.server, lambda: runtime.store.secret)

    def _signed(self, kind: str, token: str, until: int) -> str:
        signed = f"{kind} {until} {token}".encode()
        return f"{kind}.{until}.{hmac.digest(self._runtime.store.secret, signed, 'sha256').hex()}"


SESSIONS = web.AppKey("sessions", Sessions)
