"""The index of a cache's entries: which one a lookup finds, and which one is evicted next."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hostler.caching.protocol import Grant
from hostler.caching.uploads import Upload

MAX_ENTRIES = 50_000


class Repo(NamedTuple):
    """A repository. Its id and its name both count, since a forge may give either out again."""

    server: str
    id: str
    name: str

    @classmethod
    def of(cls, grant: Grant) -> "Repo":
        return cls(grant.server, grant.scope.repo_id, grant.scope.repo)


@dataclass(slots=True, eq=False)
class Entry:
    id: str
    repo: Repo
    ref: str
    of_default_branch: bool
    key: str
    version: str  # only an entry of the same version matches
    size: int
    created_at: float
    used_at: float


@dataclass(slots=True)
class _Group:
    """Entries, from the one that was used longest ago, and uploads with the bytes set aside."""

    entries: OrderedDict[Entry, None] = field(default_factory=OrderedDict)
    uploads: dict[Upload, int] = field(default_factory=dict)
    weight: int = 0  # of both
    size: int = 0


@dataclass(slots=True)
class _Holding:
    """All that one repository has."""

    default: _Group = field(default_factory=_Group)  # of its default branch
    others: _Group = field(default_factory=_Group)

    @property
    def weight(self) -> int:
        return self.default.weight + self.others.weight

    def group(self, entry: Entry) -> _Group:
        return self.default if entry.of_default_branch else self.others


class Index:
    """An entry's *weight* is its size, or at least so much that `MAX_ENTRIES` fill the cache."""

    def __init__(self, size: int) -> None:
        self.weight = 0  # of the entries and the uploads
        self.least_weight = size // MAX_ENTRIES
        self.by_id: dict[str, Entry] = {}
        self._by_key: dict[tuple[Repo, str, str], dict[str, Entry]] = {}  # by ref and version too
        self._holdings: dict[Repo, _Holding] = {}

    def exact(self, repo: Repo, ref: str, version: str, key: str) -> Entry | None:
        return self._by_key.get((repo, ref, version), {}).get(key)

    def match(self, grant: Grant, version: str, keys: Sequence[str]) -> Entry | None:
        """Try each key in each readable ref: exactly, and then as the beginning of the newest."""
        for ref in grant.scope.readable:
            entries = self._by_key.get((Repo.of(grant), ref, version), {})
            for key in keys:
                if key in entries:
                    return entries[key]
                if begun := [entry for own, entry in entries.items() if own.startswith(key)]:
                    return max(begun, key=lambda entry: entry.created_at)
        return None

    def add(self, entry: Entry) -> None:
        """Add an entry whose key is free, as the one that was used last."""
        self.by_id[entry.id] = entry
        self._by_key.setdefault((entry.repo, entry.ref, entry.version), {})[entry.key] = entry
        self._count(entry, 1).entries[entry] = None

    def remove(self, entry: Entry) -> None:
        place = entry.repo, entry.ref, entry.version
        del self.by_id[entry.id], self._by_key[place][entry.key]
        if not self._by_key[place]:
            del self._by_key[place]
        del self._count(entry, -1).entries[entry]
        self._forget_if_empty(entry.repo)

    def touch(self, entry: Entry, now: float) -> None:
        entry.used_at = now
        self._holdings[entry.repo].group(entry).entries.move_to_end(entry)

    def set_aside(self, upload: Upload, weight: int) -> None:
        """Count the upload as this weight from now on. With 0 it is forgotten."""
        repo, scope = Repo.of(upload.grant), upload.grant.scope
        held = self._holdings.setdefault(repo, _Holding())
        group = held.default if scope.ref == scope.default_ref else held.others
        more = weight - group.uploads.pop(upload, 0)
        if weight:
            group.uploads[upload] = weight
        group.weight += more
        self.weight += more
        self._forget_if_empty(repo)

    def next_to_evict(self) -> Entry | Upload | None:
        """Return what should go to make room, or None if the cache is empty.

        It is of the repository that holds most, so one with less than an equal share loses nothing.
        There, other refs can take only half from the default branch, so a stranger's pull requests
        cannot flush it. Uploads go last, but they do go, or endless ones would block all saves.
        """
        if not self._holdings:
            return None
        largest = max(self._holdings.values(), key=lambda held: held.weight)
        default, others = largest.default, largest.others
        groups = [others] if others.weight > default.weight else [default, others]
        if oldest := [next(iter(group.entries)) for group in groups if group.entries]:
            return min(oldest, key=lambda entry: entry.used_at)
        uploads = groups[0].uploads
        return max(reversed(uploads), key=uploads.__getitem__, default=None)

    def totals(self) -> Iterator[tuple[Repo, int, int]]:
        """Yield each repository with its number of entries and their size."""
        for repo, held in self._holdings.items():
            count = len(held.default.entries) + len(held.others.entries)
            yield repo, count, held.default.size + held.others.size

    def _count(self, entry: Entry, sign: int) -> _Group:
        group = self._holdings.setdefault(entry.repo, _Holding()).group(entry)
        weight = sign * max(entry.size, self.least_weight)
        group.size += sign * entry.size
        group.weight += weight
        self.weight += weight
        return group

    def _forget_if_empty(self, repo: Repo) -> None:
        held = self._holdings[repo]
        if not (held.weight or held.default.entries or held.others.entries):
            del self._holdings[repo]
