"""Authenticate to GitHub's REST API, as an App or with a token."""

import asyncio
import re
from functools import cached_property

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from hostler.errors import AdapterError, Misconfigured, Throttled, Unavailable
from hostler.forges.github.client import Client, Denied
from hostler.forges.github.config import GitHubConfig, signing_key
from hostler.forges.github.payloads import Numbered, Token
from hostler.forges.github.rate_limits import LISTING, ApiQuota, Clock
from hostler.util.http_client import Reply

RENEW_EARLY = 600.0
_CONTENTS = re.compile(r"/repos/[^/]+/[^/]+/(git|compare)/")

# By scope: the permission of an App or fine-grained token, and the scope of a classic token.
RUNNER_RIGHTS = {
    "repo": ("Administration: write", "repo"),
    "org": ("Self-hosted runners: write", "admin:org"),
    "enterprise": ("Self-hosted runners: write", "manage_runners:enterprise"),
}


class App(Client):
    """The client for calls made as the App itself, with a JWT signed by its private key."""

    def __init__(self, config: GitHubConfig, clock: Clock) -> None:
        super().__init__(config, clock)
        self.installation = config.installation_id

    @cached_property
    def _key(self) -> RSAPrivateKey:
        assert self.config.private_key is not None
        return signing_key(self.config.private_key)

    async def token(self) -> str:
        now = int(self.clock())
        claims = {"iat": now - 60, "exp": now + 480, "iss": str(self.config.app_id)}
        return jwt.encode(claims, self._key, "RS256")

    def explain(self, path: str, reply: Reply) -> AdapterError:
        app = f"App {self.config.app_id}"
        if reply.status == 401 or "integration not found" in reply.message.lower():
            return Misconfigured(
                f"GitHub refuses the key of {app} ({reply.message}); if it was revoked, generate "
                "another and set `private_key`; else check `app_id` and this host's clock"
            )
        if reply.status == 403:
            return Denied(f"{app} is refused ({reply.message}); is it suspended?", reply)
        if self.config.installation_id:
            absent = f"{app} has no installation {self.installation}; correct `installation_id`"
        else:
            absent = f"{app} is not installed on {self.scope}; install it, or correct `scope`"
        return Denied(absent, reply)

    async def installation_token(self) -> Token:
        """Return a new token for the App's installation on the scope."""
        if self.installation:
            try:
                return await self._mint()
            except Denied as denied:
                if self.config.installation_id or denied.reply.status != 404:
                    raise
        # Installing the App again changes the id.
        self.installation = (await self.get(f"{self.scope.path}/installation", Numbered)).id
        return await self._mint()

    async def _mint(self) -> Token:
        path = f"/app/installations/{self.installation}/access_tokens"
        return (await self.call("POST", path, write=False)).parse(Token)


class Api(Client):
    """The main client.

    It uses a personal token, or the App's installation token, which it renews.
    """

    def __init__(self, config: GitHubConfig, clock: Clock) -> None:
        super().__init__(config, clock)
        self.app = App(config, clock) if config.token is None else None
        self.listing = ApiQuota(self.limit, LISTING)  # for every long list of runners
        self.granted: Token | None = None
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def token(self) -> str:
        if self.app is None:
            assert self.config.token is not None
            return self.config.token.get_secret_value()
        async with self._renewing:
            now = self.clock()
            if self.granted is None or now >= self._renew_at:
                try:
                    self.granted = await self.app.installation_token()
                    life = self.granted.expires_at.timestamp() - now
                    self._renew_at = now + max(life - RENEW_EARLY, life / 2)
                except (Unavailable, Throttled):
                    if self.granted is None or now >= self.granted.expires_at.timestamp():
                        raise
                    self._renew_at = now + 15
            return self.granted.token

    def discard(self, token: str) -> bool:
        if self.granted and self.granted.token == token:
            self.granted = None
        return self.app is not None

    def explain(self, path: str, reply: Reply) -> AdapterError:
        if reply.status == 401:
            return Misconfigured(
                f"GitHub refuses the token ({reply.message}): it is mistyped, expired or revoked; "
                + ("check the App's installation" if self.app else "make another and set `token`")
            )
        if reply.status == 451:
            return Denied(reply.summary, reply)
        if _CONTENTS.match(path):
            permission, classic = "Contents: read", "repo"
        elif "/actions/runner" in path:
            kind = "repo" if path.startswith("/repos/") else self.scope.kind
            permission, classic = RUNNER_RIGHTS[kind]
        elif "/hooks" in path:
            permission, classic = "Webhooks: read", "admin:org_hook"
        elif "/actions/" in path:
            permission, classic = f"Actions: {'write' if reply.write else 'read'}", "repo"
        else:
            permission, classic = "Metadata: read", "repo"
        if self.app:
            remedy = f'give the App the permission "{permission}" and accept it on {self.scope}'
        else:
            remedy = f'give the token the permission "{permission}" (classic: the scope {classic})'
        if reply.status == 404:
            remedy = f"check that `url` is a GitHub and has {self.scope}, and {remedy}"
            if path.startswith("/orgs/"):
                remedy += '; for a personal account, give a scope such as "repo:OWNER/NAME"'
        return Denied(f"{reply.summary}; {remedy}", reply)

    async def registration_token(self) -> str:
        """Return a runner registration token. This changes nothing, but proves the permission."""
        path = f"{self.scope.path}/actions/runners/registration-token"
        return (await self.call("POST", path, write=False)).parse(Token).token

    async def close(self) -> None:
        await super().close()
        if self.app:
            await self.app.close()
