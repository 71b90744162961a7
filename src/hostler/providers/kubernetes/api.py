"""Call the API server, and turn its failures into the port's errors.

Objects stay plain JSON, since typed models would drop the fields of a newer cluster's template.
"""

import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2
from lightkube import ConfigError

from hostler.core.spec import Site
from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.providers.kubernetes.config import KubernetesConfig
from hostler.providers.kubernetes.credentials import Connection, connect
from hostler.providers.kubernetes.template import Json

TIMEOUT = 15.0
PAGE = 500
WATCH_SECONDS = 240  # then the server ends a watch; silence for longer is a dead connection
MAX_REFUSAL_BYTES = 64 * 1024


class Missing(Misconfigured):
    """The API server itself says that there is no such pod."""


class Exists(OutcomeUnknown):
    """There is an object of that name already."""


class Expired(Unavailable):
    """The resource version from which a list or a watch continues is too old."""


class Api:
    """The client of one cluster. A path that does not begin with "/" is within the namespace."""

    def __init__(self, config: KubernetesConfig) -> None:
        self._config = config
        self._connection: Connection | None = None

    @property
    def namespace(self) -> str:
        return self._connected().namespace

    @property
    def site(self) -> Site:
        return self._connected().site

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.client.aclose()

    async def call(
        self, doing: str, method: str, path: str, body: Json | None = None, **query: Any
    ) -> Json:
        async with self._reply(doing, method, path, query, body) as reply:
            answer = json.loads(await reply.aread())
            if "kind" not in answer:
                raise ValueError
            return dict(answer)

    async def create(self, doing: str, path: str, body: Json, **query: Any) -> Json:
        # Unless strict, the server drops a misspelled field with only a warning.
        query |= {"fieldValidation": "Strict", "fieldManager": "hostler"}
        return await self.call(doing, "POST", path, body, **query)

    async def items(self, doing: str, path: str, **query: Any) -> list[Json]:
        return (await self.snapshot(doing, path, **query))[0]

    async def snapshot(self, doing: str, path: str, **query: Any) -> tuple[list[Json], str]:
        """Return a consistent list, and the resource version from which a watch can continue."""
        with suppress(Expired):
            return await self._pages(doing, path, query)
        return await self._pages(doing, path, query)

    async def events(
        self, doing: str, path: str, **query: Any
    ) -> AsyncGenerator[tuple[str, Json], None]:
        """Yield the type and object of each event of one watch, until the server ends it."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        async with self._reply(doing, "GET", path, query, silence=WATCH_SECONDS + TIMEOUT) as reply:
            # Not `aiter_lines`, which also splits at Unicode's line ends within a string.
            rest = b""
            async for chunk in reply.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, filter(None, lines)):
                    if event["type"] == "ERROR":  # after a 200
                        raise refusal(doing, event["object"]["code"], event["object"])
                    yield event["type"], event["object"]

    async def tail(self, doing: str, path: str, max_bytes: int, **query: Any) -> str:
        text = b""
        async with self._reply(doing, "GET", path, query) as reply:
            async for chunk in reply.aiter_bytes():
                text = (text + chunk)[-max_bytes:]
        return text.decode(errors="replace")

    async def _pages(self, doing: str, path: str, query: Json) -> tuple[list[Json], str]:
        items: list[Json] = []
        onward: dict[str, str] = {}
        while True:
            page = await self.call(doing, "GET", path, None, limit=PAGE, **query, **onward)
            if not str(page["kind"]).endswith("List"):
                raise Unavailable(f"cannot {doing}: the answer is not a list")
            items += page.get("items") or ()
            # With a selector a page may be short, or empty, and not the last.
            if not (token := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            onward = {"continue": token}

    def _connected(self) -> Connection:
        if self._connection is None:
            self._connection = connect(self._config, TIMEOUT)
        return self._connection

    @asynccontextmanager
    async def _reply(
        self,
        doing: str,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Json | None = None,
        silence: float = TIMEOUT,
    ) -> AsyncIterator[httpx2.Response]:
        client, namespace, server_name, _ = self._connected()
        if not path.startswith("/"):
            path = f"/api/v1/namespaces/{namespace}/{path}"
        write = method != "GET"
        request = client.build_request(method, path, params=query, json=body, timeout=TIMEOUT)
        request.extensions["timeout"]["read"] = silence
        if server_name:
            request.extensions["sni_hostname"] = server_name
        with _failures(doing, request.url.netloc.decode(), write):
            reply = await _send(client, request)
            try:
                if not reply.is_success:
                    wait = reply.headers.get("Retry-After", "")
                    raise refusal(doing, reply.status_code, await _status(reply), write, wait)
                yield reply
            finally:
                await reply.aclose()


async def _send(client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
    try:
        return await client.send(request, stream=True)
    except (ConfigError, OSError) as error:  # of a token's file or of a credential plugin
        reason = " ".join(str(error).split())[:500]
        raise Misconfigured(f"cannot get a token for the cluster: {reason}") from None
    except (ValueError, KeyError, TypeError, httpx2.LocalProtocolError):  # they may quote it
        raise Misconfigured("the kubeconfig's user gives no token that can be sent") from None


async def _status(reply: httpx2.Response) -> Json:
    """Return a refusal's Status object, or {} if it came from a proxy and not the API server."""
    data = b""
    async for chunk in reply.aiter_bytes():
        if len(data := data + chunk) > MAX_REFUSAL_BYTES:
            return {}
    with suppress(ValueError):
        if isinstance(status := json.loads(data), dict) and status.get("kind") == "Status":
            return status
    return {}


@contextmanager
def _failures(doing: str, server: str, write: bool) -> Iterator[None]:
    unanswered = OutcomeUnknown if write else Unavailable
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout) as error:
        if _is_distrust(error):
            problem = f"the certificate of {server} is not trusted: {error}"
            raise Misconfigured(f"{problem}; fix the kubeconfig's certificate-authority") from None
        reason = str(error) or "no answer"
        raise Unavailable(f"cannot reach the API server at {server}: {reason}") from error
    except httpx2.TimeoutException as error:
        raise unanswered(f"cannot {doing}: {server} did not answer in time") from error
    except (httpx2.HTTPError, OSError) as error:
        raise unanswered(f"cannot {doing}: {server} hung up") from error
    except (ValueError, KeyError, TypeError) as error:
        raise unanswered(f"cannot {doing}: {server} did not answer as Kubernetes does") from error


def _is_distrust(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def refusal(
    doing: str, code: int, status: Json, write: bool = False, wait: str = ""
) -> AdapterError:
    reason = " ".join(str(status.get("message") or f"HTTP {code}").split())[:800]
    message, details = f"cannot {doing}: {reason}", status.get("details") or {}
    if code == 401:
        return Misconfigured(f"{message}; the cluster does not accept the credentials")
    if code == 403 and "exceeded quota" in reason:  # only its words tell it from RBAC's 403
        return NoCapacity(message)
    if code == 403 and "status unknown for quota" in reason:  # a new one, not yet counted
        return Throttled(message, retry_after=1.0)
    if code == 404 and details.get("kind") == "pods":
        return Missing(message)
    if code == 409 and status.get("reason") == "AlreadyExists":
        return Exists(message)
    if code == 409:  # creates that come at once race to update their quota
        return Throttled(message, retry_after=1.0)
    if code == 410:
        return Expired(message)
    if code == 429:
        seconds = int(wait) if wait.isdecimal() else details.get("retryAfterSeconds", 1)
        return Throttled(message, retry_after=float(min(seconds, 300)))
    if code < 500 and code != 408:
        return Misconfigured(message)
    if not write or "failed calling webhook" in reason:  # admission comes before the write
        return Unavailable(message)
    return OutcomeUnknown(message)
