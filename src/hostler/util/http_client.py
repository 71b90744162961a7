"""The HTTP client of the adapters. It turns each failure into one of the five errors."""

import json
import math
import os
import ssl
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import BaseModel, ValidationError
from yarl import URL

from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Throttled, Unavailable
from hostler.util.addresses import is_loopback

MAX_REPLY = 32 * 1024 * 1024
MAX_REDIRECTS = 3
MAX_RETRY_AFTER = 3600.0

Params = Mapping[str, str | int] | Sequence[tuple[str, str | int]]
M = TypeVar("M", bound=BaseModel)


def excerpt(text: str, limit: int = 200) -> str:
    """Return a server's text as one short line that is safe for a log or a terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:limit]).split())


def first_reason(error: ValidationError) -> str:
    """Return what a validator said about the first error, without its place or its value."""
    problem = error.errors(include_url=False, include_input=False)[0]
    return excerpt(str(problem.get("ctx", {}).get("error", problem["msg"])))


def first_problem(error: ValidationError) -> str:
    """Describe the first validation error, without the value, which may be a secret."""
    problem = error.errors(include_url=False, include_input=False)[0]
    place = ".".join(map(str, problem["loc"]))
    return excerpt(f"{place}: {problem['msg']}" if place else problem["msg"])


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete HTTP response, with helpers that parse it and turn it into an error."""

    method: str
    url: str  # after any redirect, and without the query or a login
    write: bool
    status: int
    headers: Mapping[str, str]  # in any letter case
    body: bytes = field(repr=False)
    reason: str = ""  # the words of the status line

    @property
    def request(self) -> str:
        """Name the request for a message, as in "GET https://host/path"."""
        return f"{self.method} {self.url}"

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise self.garbled("it is not JSON; is a proxy or a login page in the way?") from None

    def parse(self, model: type[M]) -> M:
        try:
            return model.model_validate_json(self.body)
        except ValidationError as error:
            raise self.garbled(first_problem(error)) from None

    def garbled(self, why: str) -> AdapterError:
        """Return the error for a response that cannot be parsed."""
        kind = OutcomeUnknown if self.write else Unavailable
        return kind(f"{self.request}: unexpected answer: {why}")

    @property
    def message(self) -> str:
        """Return the server's own explanation from the body, or "" if it gave no short one."""
        try:
            data = json.loads(self.body)
        except (ValueError, RecursionError):
            text = self.body[:200].decode(errors="replace")
            return "" if "<" in text else excerpt(text)
        if not isinstance(data, dict):
            return ""
        keys = ("message", "error_description", "error")
        return excerpt(next((str(data[key]) for key in keys if data.get(key)), ""))

    @property
    def summary(self) -> str:
        return f"{self.request} answered {self.status} {self.message}".rstrip()

    @property
    def retry_after(self) -> float:
        """Return the header Retry-After in seconds, or 0 if it is absent or invalid."""
        value = self.headers.get("Retry-After", "")
        try:
            seconds = float(value)
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - time.time()
            except (ValueError, OverflowError):
                return 0.0
        return 0.0 if math.isnan(seconds) else min(max(seconds, 0.0), MAX_RETRY_AFTER)

    def error(self) -> AdapterError:
        """Return the error that this status means on most servers."""
        if self.status == 429 or (self.status == 503 and self.retry_after and not self.write):
            return Throttled(self.summary, self.retry_after)
        if self.status >= 500:
            return (OutcomeUnknown if self.write else Unavailable)(self.summary)
        if self.status in (408, 409, 423, 425):
            return Unavailable(self.summary)
        return Misconfigured(self.summary)


# Sees every reply, good or bad, before the usual rules do. An error that it returns is raised.
Classify = Callable[[Reply], AdapterError | None]


class Http:
    """A client for one server. The constructor does no I/O, and needs no event loop.

    It never retries. Its job is to tell a request that was not sent (`Unavailable`) from a write
    whose outcome is unknown (`OutcomeUnknown`).
    """

    def __init__(
        self,
        base_url: str,
        *,
        headers: Mapping[str, str] | None = None,
        ca_file: str | None = None,
        fingerprint: bytes = b"",  # SHA-256 of the one certificate to accept, whoever signed it
        classify: Classify | None = None,
        timeout: float = 30.0,
        max_reply: int = MAX_REPLY,
        max_connections: int = 100,  # 0 is no limit
    ) -> None:
        self._base_url = base_url.rstrip("/")
        self._headers = {"User-Agent": "hostler", "Accept": "application/json", **(headers or {})}
        self._ca_file = ca_file
        self._fingerprint = fingerprint
        self._classify = classify
        self._timeout = timeout
        self._max_reply = max_reply
        self._max_connections = max_connections
        self._session: aiohttp.ClientSession | None = None
        self._proxies: dict[URL, str | None] = {}

    async def call(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        json: Any = None,
        data: bytes | Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        allow: Collection[int] = (),
        write: bool | None = None,
        timeout: float | None = None,
        classify: Classify | None = None,
    ) -> Reply:
        """Return a reply whose status is 2xx or in `allow`, and raise for any other.

        `path` follows the base URL, or is a whole URL; the client's own headers go only to the
        base URL's origin. `write` is for a POST that changes nothing, or a GET that does.
        `timeout` and `classify` replace the client's own for this call.
        """
        write = method not in ("GET", "HEAD") if write is None else write
        try:
            url = URL(path if path.startswith(("http://", "https://")) else self._base_url + path)
            at_home = url.origin() == URL(self._base_url).origin()
        except ValueError:
            raise Misconfigured(f"{method}: the address is not a valid URL") from None
        if params:
            url = url.extend_query(params)
        ours = self._headers if at_home else {"User-Agent": "hostler"}
        options = {
            "headers": {**ours, **(headers or {})},
            "json": json,
            "data": data,
            "timeout": aiohttp.ClientTimeout(total=timeout or self._timeout, sock_connect=10),
        }
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._send(method, url, write, options)
            if reply.status in allow or reply.status not in (301, 302, 303, 307, 308):
                break
            url = _redirected(reply, method, url)
        if (classify := classify or self._classify) and (error := classify(reply)):
            raise error
        if 200 <= reply.status < 300 or reply.status in allow:
            return reply
        raise reply.error()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _send(self, method: str, url: URL, write: bool, options: dict[str, Any]) -> Reply:
        shown = str(url.with_user(None).with_query(None))
        request = f"{method} {shown}"
        lost = OutcomeUnknown if write else Unavailable
        session = self._session = self._session or self._open()
        try:
            async with session.request(
                method, url, allow_redirects=False, proxy=self._proxy(url), **options
            ) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > self._max_reply:
                        raise lost(f"{request}: the answer is over {self._max_reply} bytes")
                answer = (response.status, response.headers, bytes(body), response.reason or "")
                return Reply(method, shown, write, *answer)
        except aiohttp.ServerFingerprintMismatch as error:
            found = error.got.hex(":").upper()
            raise Misconfigured(
                f"{request}: bad certificate (it is {found}, and not the one in `fingerprint`)"
            ) from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "not trusted")
            raise Misconfigured(
                f"{request}: bad certificate ({cause}); for a private authority, set ca_file"
            ) from None
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(f"{request}: cannot connect: {_cause(error)}") from None
        except aiohttp.ConnectionTimeoutError:
            raise Unavailable(f"{request}: cannot connect: timed out") from None
        except aiohttp.ClientHttpProxyError as error:
            raise Unavailable(f"{request}: the proxy answered {error.status}") from None
        except TimeoutError:
            raise lost(f"{request}: no answer in {options['timeout'].total:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            # Their text can hold the query or the headers.
            raise lost(f"{request}: the connection broke ({type(error).__name__})") from None
        except ValueError:
            raise Misconfigured(
                f"{request}: cannot be sent; is there a line break in the token?"
            ) from None

    def _open(self) -> aiohttp.ClientSession:
        trust: ssl.SSLContext | aiohttp.Fingerprint | bool = True
        if self._fingerprint:
            trust = aiohttp.Fingerprint(self._fingerprint)
        elif self._ca_file:
            trust = context = ssl.create_default_context()
            # Many private CAs, such as Proxmox's, lack an extension that Python 3.13 asks for.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            try:
                context.load_verify_locations(self._ca_file)
            except OSError as error:
                raise Misconfigured(f"ca_file {self._ca_file}: {error.strerror}") from None
        # Not `trust_env`, which would also send credentials from ~/.netrc.
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=self._max_connections),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    def _proxy(self, url: URL) -> str | None:
        origin = url.origin()
        if origin not in self._proxies:
            direct = is_loopback(url.host or "") or proxy_bypass(f"{url.host}:{url.port}")
            proxy = None if direct else getproxies().get(url.scheme)
            self._proxies[origin] = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        return self._proxies[origin]


def _redirected(reply: Reply, method: str, url: URL) -> URL:
    """Return the URL to follow, as after a repository's rename, or raise `Misconfigured`.

    A redirect is refused if it would send the token to another origin, or turn a write into a GET.
    """
    try:
        target = url.join(URL(reply.headers.get("Location", "")))
        if target.origin() == url.origin() and (method == "GET" or reply.status in (307, 308)):
            return target
        place = excerpt(str(target.with_user(None).with_query(None)))
    except ValueError:
        place = "an invalid address"
    raise Misconfigured(f"{reply.request} is redirected to {place}; correct `url` or `scope`")


def _cause(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed; does the server speak https?"
    number = error.os_error.errno
    return os.strerror(number) if number and number > 0 else str(error.os_error.strerror)
