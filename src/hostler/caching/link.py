"""The service's calls to hostler."""

from dataclasses import asdict
from typing import TypeVar

import aiohttp
from pydantic import TypeAdapter, ValidationError

from hostler.caching.protocol import PATH, SYNC_HELD, Grant, Orders, Report, Token
from hostler.errors import Misconfigured, Unavailable

T = TypeVar("T")

TIMEOUT = SYNC_HELD + 15
_GRANT, _ORDERS = TypeAdapter[Grant | None](Grant | None), TypeAdapter(Orders)


class Link:
    """Its calls raise `Unavailable`, or `Misconfigured` if hostler refuses the token."""

    def __init__(self, session: aiohttp.ClientSession, url: str, token: Token) -> None:
        self._session, self._url, self.token = session, url, token

    async def sync(self, report: Report) -> Orders:
        return await self._call("sync", asdict(report), _ORDERS)

    async def grant(self, runner: str) -> Grant | None:
        try:
            return await self._call("grant", {"runner": runner}, _GRANT)
        except Misconfigured:
            return None

    async def _call(self, name: str, body: object, reply: TypeAdapter[T]) -> T:
        own = aiohttp.Fingerprint(bytes.fromhex(self.token.certificate_sha256))
        try:
            try:
                return reply.validate_json(await self._post(name, body, own))
            except aiohttp.ServerFingerprintMismatch:  # the operator's certificate, or a proxy's
                return reply.validate_json(await self._post(name, body, True))
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "it timed out"
            raise Unavailable(f"no answer from {self._url}: {cause}") from None
        except ValidationError:
            raise Unavailable(f"{self._url} is not a hostler of this release") from None

    async def _post(self, name: str, body: object, trust: aiohttp.Fingerprint | bool) -> bytes:
        async with self._session.post(
            f"{self._url}{PATH}/{self.token.name}/{name}",
            json=body,
            headers={"Authorization": f"Bearer {self.token.key}"},
            timeout=aiohttp.ClientTimeout(TIMEOUT),
            allow_redirects=False,
            ssl=trust,
        ) as response:
            if response.status == 401:
                cause = f'it has no cache "{self.token.name}" with this token'
                raise Misconfigured(f"{self._url} refuses the service: {cause}")
            if response.status != 200:
                raise Unavailable(f"{self._url} answers with status {response.status}")
            return await response.read()
