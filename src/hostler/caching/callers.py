"""Find out which runner a request comes from, and what it may use."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from cachetools import TTLCache

from hostler.caching.protocol import Grant, credential, runner_of
from hostler.caching.uploads import Forbidden
from hostler.core.spec import MAX_OWN_TIMEOUT
from hostler.errors import Unavailable
from hostler.util.rate_limits import RateLimiter

CALLS_PER_SECOND = 200  # of one runner
MAX_CPU_SHARE = 0.2  # for its lookups
FRESH_FOR = 2.0  # a grant is then confirmed again, so it ends with its runner
CONFIRM_WITHIN = 3.0  # a hostler that is slower counts as down, for a runner that is known
STALE_FOR = 300.0  # how long it holds while hostler cannot be asked
MAX_RUNNERS = 100_000


class Callers:
    """`ask` returns a runner's grant, or None if it has none. It raises `Unavailable`."""

    def __init__(
        self, key: str, ask: Callable[[str], Awaitable[Grant | None]], directory: Path
    ) -> None:
        self._key, self._ask = key, ask
        self._directory = directory  # of job tokens, which must outlive a restart
        self._grants: TTLCache[str, tuple[Grant, float]] = TTLCache(MAX_RUNNERS, STALE_FOR)
        self._asking: dict[str, tuple[asyncio.Task[Grant | None], float]] = {}  # and since when
        self._limiters: TTLCache[str, RateLimiter] = TTLCache(MAX_RUNNERS, 3600)
        directory.mkdir(mode=0o700, exist_ok=True)

    async def of(self, request: web.Request) -> tuple[str, Grant]:
        """Return the request's runner and its grant. Raises `Forbidden` or `Throttled`.

        Each runner program has its own place for the credential. Gitea's jobs send their own token.
        """
        query = request.query
        offered = (
            request.match_info.get("credential")
            or query.get("credential")
            or query.get("X-Amz-Credential", "").partition("/")[0]
        )
        runner = runner_of(self._key, offered) if offered else self._by_job_token(_bearer(request))
        return runner, await self.admit(runner)

    async def admit(self, runner: str) -> Grant:
        """Count a call of this runner's, and return its grant."""
        if runner:
            self._spend(runner)
        if grant := runner and await self.grant(runner):
            return grant
        raise Forbidden("hostler knows of no running job with this credential")

    def charge(self, runner: str, cpu_seconds: float) -> None:
        self._limiters.setdefault(runner, RateLimiter()).charge(MAX_CPU_SHARE, cpu_seconds)

    def link(self, runner: str, entry_id: str) -> str:
        """Return the signed part of a URL for one entry, which ends with that runner."""
        return credential(f"{self._key} links", f"{entry_id}.{runner}")

    async def linked(self, link: str) -> tuple[str, str]:
        """Return a link's runner, and the id of its entry. Raises as `of` does."""
        entry_id, _, runner = runner_of(f"{self._key} links", link).partition(".")
        await self.admit(runner)
        return runner, entry_id

    async def grant(self, runner: str) -> Grant | None:
        grant, at = self._grants.get(runner, (None, 0.0))
        if grant and time.monotonic() < at + FRESH_FOR:
            return grant
        if runner not in self._asking:
            task = asyncio.create_task(self._confirm(runner, grant))
            self._asking[runner] = task, time.monotonic()
        task, asked_at = self._asking[runner]
        patience = asked_at + CONFIRM_WITHIN - time.monotonic() if grant else None
        await asyncio.wait([task], timeout=patience)
        return task.result() if task.done() else grant

    async def _confirm(self, runner: str, earlier: Grant | None) -> Grant | None:
        try:
            grant = await self._ask(runner)
        except Unavailable:
            return earlier
        finally:
            del self._asking[runner]
        if grant:
            self._grants[runner] = grant, time.monotonic()
        else:
            self._grants.pop(runner, None)
        return grant

    async def register(self, request: web.Request, job_token: str) -> None:
        """Let a job's token stand for the runner that sends it. A runner has one at a time."""
        runner = await self._sender(request)
        if self._by_job_token(job_token) not in ("", runner):
            raise Forbidden("that token is another runner's")
        self._revoke(runner)
        self._file_of(job_token).write_text(runner)
        (self._directory / runner).write_text(self._file_of(job_token).name)

    async def revoke(self, request: web.Request) -> None:
        self._revoke(await self._sender(request))

    def forget_old_tokens(self) -> None:
        """Delete those that no runner revoked. They have been worthless since their jobs ended."""
        for file in self._directory.iterdir():
            if file.stat().st_mtime < time.time() - MAX_OWN_TIMEOUT:
                file.unlink()

    async def _sender(self, request: web.Request) -> str:
        """Return the runner that calls. The forge may not show its job yet."""
        if not (runner := runner_of(self._key, _bearer(request))):
            raise Forbidden("that is no runner's credential")
        self._spend(runner)
        return runner

    def _revoke(self, runner: str) -> None:
        with suppress(FileNotFoundError, IsADirectoryError):
            (self._directory / (self._directory / runner).read_text()).unlink()
        (self._directory / runner).unlink(missing_ok=True)

    def _by_job_token(self, job_token: str) -> str:
        with suppress(FileNotFoundError):
            return self._file_of(job_token).read_text()
        return ""

    def _file_of(self, job_token: str) -> Path:
        return self._directory / hashlib.sha256(job_token.encode(errors="replace")).hexdigest()

    def _spend(self, runner: str) -> None:
        self._limiters.setdefault(runner, RateLimiter()).spend(CALLS_PER_SECOND)


def _bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")
