"""`hostler.Client`: leases from a running hostler, over its HTTP API."""

from ssl import SSLContext
from typing import Self

from hostler.errors import Refused, Unauthorized
from hostler.leasing.pool import Pools
from hostler.leasing.remote import RemoteLeaseService
from hostler.leasing.values import DEFAULT_TTL
from hostler.settings import parse_url
from hostler.util.addresses import is_in_clear


class Client(Pools):
    """A connection to a running hostler. Use it in `async with`, or call `close`.

    - `ttl`: a lease ends this many seconds after its caller stops renewing it.
    - `patience`: how long a call waits for a hostler that is restarting. The default is `ttl` once
      hostler has answered at least once, and no wait before that.
    - `restart_patience`: the same for a running command, by default 10 minutes. If given, it also
      applies while waiting for a slot.
    - `ssl`: the certificates to trust, if not the system's.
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
