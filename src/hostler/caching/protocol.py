"""What hostler and a cache service tell each other, and the credentials that both can check."""

import hmac
import re
from dataclasses import dataclass, field

from hostler.adapters import CacheScope
from hostler.guest.protocol import PREFIX

PATH = f"{PREFIX}/caches"  # beside the guests' routes, which machines' networks can reach
SYNC_HELD = 5.0  # hostler answers a sync after so long, or once it has a query
MAX_LISTED = 1000  # repositories in a report, and entries in an answer


@dataclass(frozen=True, slots=True)
class Bucket:
    name: str
    prefix: str = ""  # empty, or it ends in "/"
    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Settings:
    """One `[caches.NAME]` table, with its defaults filled in."""

    path: str
    size: int
    max_entry: int
    max_age: float
    host: str
    port: int
    bucket: Bucket | None = None
    tls_cert: str = ""
    tls_key: str = ""
    beside_hostler: bool = True  # and so perhaps on the disk of its state


@dataclass(frozen=True, slots=True)
class Grant:
    """What one runner may use, for as long as it has its job."""

    server: str  # its forge's address
    scope: CacheScope
    url: str  # of the service, as the runner's machine reaches it


@dataclass(slots=True)
class RepoUse:
    """What a repository holds, and what it has done since the service started. Sizes are bytes."""

    server: str
    repo: str
    entries: int = 0
    size: int = 0
    hits: int = 0
    misses: int = 0
    saved: int = 0
    restored: int = 0


@dataclass(frozen=True, slots=True)
class ListedEntry:
    id: str
    repo: str
    ref: str
    key: str
    size: int
    created_at: float
    used_at: float


@dataclass(frozen=True, slots=True)
class Query:
    """Asks for the entries that match every field that is set, and perhaps for their removal."""

    number: int = 0
    repo: str = ""
    ref: str = ""
    key: str = ""  # its beginning
    remove: bool = False


@dataclass(frozen=True, slots=True)
class Answer:
    number: int = 0
    count: int = 0
    size: int = 0
    entries: tuple[ListedEntry, ...] = ()  # those that were used last
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Report:
    """The body of a sync. With `waits`, the service has nothing more to say for now."""

    serving: bool = False
    since: float = 0.0
    problem: str = ""
    entries: int = 0
    size: int = 0
    repos: tuple[RepoUse, ...] = ()  # the largest
    was_called: bool = False  # by any machine, since it started
    answers: tuple[Answer, ...] = ()
    waits: bool = False


@dataclass(frozen=True, slots=True)
class Orders:
    """The reply to a sync."""

    settings: Settings
    queries: tuple[Query, ...] = ()


@dataclass(frozen=True, slots=True)
class Token:
    """What a service needs to call hostler."""

    name: str  # of its cache
    key: str = field(repr=False)
    certificate_sha256: str  # of hostler's own

    def __str__(self) -> str:
        return f"{self.name}:{self.key}:{self.certificate_sha256}"

    @classmethod
    def parse(cls, text: str) -> "Token":
        """Raises `ValueError`."""
        if not (match := re.fullmatch(r"([\w.-]+):([0-9a-f]{64}):([0-9a-f]{64})", text.strip())):
            raise ValueError("it is not what `hostler cache token` prints")
        return cls(*match.groups())


def key_of(secret: bytes, cache: str) -> str:
    """Return the key that hostler shares with one cache's service, and with no machine."""
    return hmac.digest(secret, f"cache {cache}".encode(), "sha256").hex()


def credential(key: str, runner: str) -> str:
    """Return a runner's credential. It needs no escaping in a URL, a header or a shell."""
    return f"{runner}.{hmac.digest(key.encode(), runner.encode(), 'sha256').hex()[:40]}"


def runner_of(key: str, offered: str) -> str:
    """Return the runner whose credential this is, or ""."""
    runner = offered.rpartition(".")[0]
    is_valid = offered.isascii() and hmac.compare_digest(offered, credential(key, runner))
    return runner if is_valid else ""
