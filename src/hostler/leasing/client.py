"""`hostler.Client`."""

from ssl import SSLContext
from typing import Self

from hostler.errors import Refused, Unauthorized
from hostler.leasing.pool import Pools
from hostler.leasing.remote import RemoteLeaseService
from hostler.leasing.values import DEFAULT_TTL
from hostler.settings import parse_url
from hostler.util.addresses import is_in_clear


class Client(Pools):
    """Leases from a running hostler. Use it in `async with`, or call `close`.

    A lease ends `ttl` seconds after its caller has gone. Calls wait `patience` seconds for a
    hostler that is restarting: by default `ttl`, once it has answered at all. A command that is
    under way waits 10 minutes; `restart_patience` changes that, and holds for a wait for a slot
    too. `ssl` says which certificates to trust, if not the system's.
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        ttl: float = DEFAULT_TTL,
        patience: float | None = None,
        restart_patience: float | None = None,
        ssl: SSLContext | None = None,
        plain_http: bool = False,
    ) -> None:
        try:
            url = parse_url(url)
        except ValueError as error:
            raise Refused(f"hostler's url {error}") from None
        if is_in_clear(url) and not plain_http:
            raise Refused(
                "the token would cross the network in clear; use https://, or pass plain_http=True"
            )
        token = (token or "").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Unauthorized("an API token is needed, such as the config's server.token")
        self._remote = RemoteLeaseService(url, token, patience, ttl, ssl, restart_patience)
        super().__init__(self._remote, ttl)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop renewing and waiting. Leases that are still held end after their time to live."""
        await self._renewal.close()
        await self._remote.close()
