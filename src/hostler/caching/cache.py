"""One cache: finds, saves and evicts entries, within its size and its age."""

import asyncio
import shutil
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from cachetools import LRUCache

from hostler.caching.entries import Entry, Index, Repo
from hostler.caching.protocol import (
    MAX_LISTED,
    Answer,
    Grant,
    ListedEntry,
    Query,
    Report,
    RepoUse,
    Settings,
)
from hostler.caching.records import read_all, record_of
from hostler.caching.stores import RECORD, Readable, Store
from hostler.caching.uploads import Declined, Exists, Span, TooLarge, Upload, are_in_place
from hostler.caching.writeback import Writeback
from hostler.core.sizes import GB, spell_bytes

T = TypeVar("T")

MAX_KEY = 512  # characters, of a key and of a version
MAX_KEYS = 16  # in one lookup
MAX_UPLOADS = 64  # of one runner at once
MAX_PIECES = 50_000  # of those uploads together. It is Azure's limit on one blob's blocks
UPLOAD_IDLE = 120.0  # an upload that has been silent so long is dropped
LOOKUP_TIMEOUT = 3.0  # a store that is slower makes a miss
USE_PRECISION = 3600.0  # an entry's last use is stored at most so often
KEEP_FREE = 5 * GB  # of the disk, or a fifth of a smaller one


class Cache:
    def __init__(self, settings: Settings, store: Store, spool: Path) -> None:
        self.settings = settings
        self.uploads: dict[str, Upload] = {}  # by id
        self.problem = ""  # the store's last failure, until a save succeeds
        self.was_called = False  # by any machine
        self.writeback = Writeback(settings.beside_hostler)
        self._store, self._spool = store, spool
        self._index = Index(settings.size)
        self._use: LRUCache[Repo, RepoUse] = LRUCache(10 * MAX_LISTED)
        self._since = time.time()
        self._spooled: dict[str, Path] = {}  # entries that are still on their way to the store
        self._leaving: dict[str, int] = {}  # the sizes of those that it has yet to delete
        self._copying = 0  # the bytes of uploads that are on the disk twice, to be put in order
        self._tasks: set[asyncio.Task[None]] = set()
        # Apart, so that a store's slow writes leave threads for its reads.
        self._readers, self._writers = ThreadPoolExecutor(32), ThreadPoolExecutor(8)

    async def load(self) -> None:
        """Index what the store has, and delete halves of entries. Raises `OSError`."""
        entries, sizes = await read_all(self._store, self._readers)
        for entry in sorted(entries, key=lambda entry: entry.used_at):
            self._index.add(entry)
        self._leaving = {name: n for name, n in sizes.items() if name not in self._index.by_id}
        await self.sweep()

    async def close(self) -> None:
        """Drop the uploads, and give the store a moment to finish."""
        self.writeback.close()
        for upload in list(self.uploads.values()):
            self.abandon(upload)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)
        for task in self._tasks:
            task.cancel()
        for threads in (self._readers, self._writers):
            threads.shutdown(wait=False, cancel_futures=True)

    # Restoring.

    def match(self, grant: Grant, version: str, keys: Sequence[str]) -> Entry | None:
        if len(keys) > MAX_KEYS:
            raise Declined(f"a lookup has at most {MAX_KEYS} keys")
        _check(version, *keys)
        return self._index.match(grant, version, keys)

    def exact(self, grant: Grant, ref: str, version: str, key: str) -> Entry | None:
        return self._index.exact(Repo.of(grant), ref, version, key)

    def by_id(self, entry_id: str) -> Entry | None:
        return self._index.by_id.get(entry_id)

    async def confirm(self, grant: Grant, entry: Entry | None) -> Entry | None:
        """Return the entry if the store can deliver it now, and count the hit or the miss."""
        entry = entry if entry and await self._is_there(entry) else None
        use = self._use_of(Repo.of(grant))
        if entry is None:
            use.misses += 1
            return None
        use.hits += 1
        now = time.time()
        is_stored_late = now // USE_PRECISION != entry.used_at // USE_PRECISION
        self._index.touch(entry, now)
        if is_stored_late and entry.id not in self._spooled:
            self._start(self._keep(entry))
        return entry

    async def open(self, entry: Entry, start: int) -> Readable:
        """Raises `OSError`."""
        if entry.id not in self._index.by_id:
            raise FileNotFoundError(entry.id)
        if path := self._spooled.get(entry.id):
            file = path.open("rb")
            file.seek(start)
            return file
        return await self._read(self._store.open, entry.id, start)

    async def read(self, file: Readable, count: int) -> bytes:
        return await self._read(file.read, count)

    def restored(self, entry: Entry, count: int) -> None:
        self._use_of(entry.repo).restored += count

    async def _is_there(self, entry: Entry) -> bool:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                is_there = entry.id in self._spooled or await self._read(self._store.has, entry.id)
        except OSError as error:
            self.problem = str(error) or f"the store took over {LOOKUP_TIMEOUT:g} s to answer"
            return False
        if not is_there:
            self._remove(entry)
        return entry.id in self._index.by_id

    # Saving.

    def begin(
        self, runner: str, grant: Grant, key: str, version: str, *, replaces: bool = False
    ) -> Upload:
        """Begin an upload to the runner's own ref. Of two for one key, the first to end stays."""
        _check(version, key)
        if not replaces and self.exact(grant, grant.scope.ref, version, key):
            raise Exists("a cache entry with this key already exists")
        if sum(each.runner == runner for each in self.uploads.values()) >= MAX_UPLOADS:
            raise Declined(f"a job has at most {MAX_UPLOADS} uploads at once")
        upload = Upload(self._spool, runner, grant, key, version)
        self.uploads[upload.id] = upload
        return upload

    def make_room(self, upload: Upload, length: int) -> None:
        """Let the upload's file grow to this length, or drop the upload and raise."""
        if not upload.is_open:
            return
        upload.length, upload.unchecked = max(upload.length, length), 0
        try:
            self.check_size(length)
            self._index.set_aside(upload, max(upload.length, self._index.least_weight))
            self._evict_for(upload)
        except Declined:
            self.abandon(upload)
            raise

    def add_piece(self, upload: Upload, name: str, span: Span) -> None:
        own = (each for each in self.uploads.values() if each.runner == upload.runner)
        if sum(len(each.pieces) for each in own) >= MAX_PIECES:
            raise TooLarge(f"a job's uploads have at most {MAX_PIECES:,} pieces")
        upload.pieces[name] = span

    def check_size(self, size: int) -> None:
        if size > self.settings.max_entry:
            raise TooLarge(f"an entry may have at most {spell_bytes(self.settings.max_entry)}")

    async def commit(self, upload: Upload, size: int, *, replaces: bool = False) -> None:
        """Make the upload an entry. It can be restored at once, and reaches the store later."""
        if not upload.is_open:
            raise Declined("the upload has ended")
        del self.uploads[upload.id]
        upload.close()
        await asyncio.shield(self._commit(upload, size, replaces))

    async def _commit(self, upload: Upload, size: int, replaces: bool) -> None:
        try:
            await self._arrange(upload, size)
        except BaseException:
            self.abandon(upload)
            raise
        scope, repo, now = upload.grant.scope, Repo.of(upload.grant), time.time()
        if earlier := self._index.exact(repo, scope.ref, upload.version, upload.key):
            if not replaces:
                return self.abandon(upload)
            self._remove(earlier)
        self._index.set_aside(upload, 0)
        is_default = scope.ref == scope.default_ref
        entry = Entry(
            upload.id, repo, scope.ref, is_default, upload.key, upload.version, size, now, now
        )
        self._index.add(entry)
        self._spooled[entry.id] = upload.path
        self._use_of(repo).saved += size
        self._start(self._keep(entry, upload.path))
        self._evict()  # an empty one has had no room made for it
        return None

    async def _arrange(self, upload: Upload, size: int) -> None:
        spans = upload.spans(size)
        copied = 0 if are_in_place(spans) else size
        self._copying += copied
        try:
            if copied:
                self._evict_for(upload)
            await self._read(upload.arrange, spans)
        except FileNotFoundError:
            if not upload.is_abandoned:
                raise
        finally:
            self._copying -= copied
        if upload.is_abandoned:  # it was evicted meanwhile
            raise TooLarge("the cache is full")

    def abandon(self, upload: Upload) -> None:
        self.uploads.pop(upload.id, None)
        self._index.set_aside(upload, 0)
        upload.is_abandoned = True
        upload.close()
        upload.path.unlink(missing_ok=True)

    async def _keep(self, entry: Entry, file: Path | None = None) -> None:
        """Store the entry's bytes if they are given, and then its record."""
        try:
            if file and self._store.is_local:
                await self.writeback.add(file, 0, entry.size, wait=True)
            if file:
                await self._write(self._store.copy_in, entry.id, file)
            await self._write(self._store.write, entry.id + RECORD, record_of(entry))
            self.problem = ""
        except OSError as error:
            if entry.id in self._index.by_id:
                self.problem = f"an entry could not be stored: {error}"
            if file:
                self._remove(entry)
        finally:
            if file:
                self._spooled.pop(entry.id).unlink(missing_ok=True)
        if entry.id not in self._index.by_id:  # it was removed meanwhile
            self._leaving[entry.id] = entry.size
            await self._delete(entry.id)

    # Removing.

    async def sweep(self) -> None:
        """Drop silent uploads and old entries, and try again the deletes that have failed."""
        failed = list(self._leaving)
        for upload in list(self.uploads.values()):
            if time.monotonic() - upload.active_at > UPLOAD_IDLE:
                self.abandon(upload)
        oldest = time.time() - self.settings.max_age
        for entry in [entry for entry in self._index.by_id.values() if entry.used_at < oldest]:
            self._remove(entry)
        self._evict()
        for name in failed:
            if not await self._delete(name):
                break

    def _evict_for(self, upload: Upload) -> None:
        if not self._evict() or upload.is_abandoned:
            raise TooLarge("the cache is full")

    def _evict(self) -> bool:
        """Evict until the cache is within its size, and the disk has room. Return whether so."""
        disk = shutil.disk_usage(self._spool)
        spare = disk.free - min(KEEP_FREE, disk.total // 5) - self._copying
        most = self.settings.size
        if self._store.is_local:
            most = min(most, self._index.weight + spare + sum(self._leaving.values()))
        elif spare < 0:
            return False
        while self._index.weight > most:
            if (evicted := self._index.next_to_evict()) is None:
                return False
            if isinstance(evicted, Upload):
                self.abandon(evicted)
            else:
                self._remove(evicted)
        return True

    def _remove(self, entry: Entry) -> None:
        if entry.id in self._index.by_id:
            self._index.remove(entry)
            self._leaving[entry.id] = entry.size
            self._start(self._delete(entry.id))
            if path := self._spooled.get(entry.id):  # or a slow store's queue would fill the disk
                path.unlink(missing_ok=True)

    async def _delete(self, name: str) -> bool:
        try:
            for each in (name + RECORD, name):
                await self._write(self._store.delete, each)
        except OSError as error:
            self.problem = f"an entry could not be deleted: {error}"
            return False
        self._leaving.pop(name, None)
        return True

    # For hostler.

    def answer(self, query: Query) -> Answer:
        found = [
            entry
            for entry in self._index.by_id.values()
            if query.repo.lower() in ("", entry.repo.name.lower())
            and (not query.ref or entry.ref in (query.ref, f"refs/heads/{query.ref}"))
            and entry.key.startswith(query.key)
        ]
        found.sort(key=lambda entry: -entry.used_at)
        for entry in found if query.remove else ():
            self._remove(entry)
        listed = tuple(
            ListedEntry(e.id, e.repo.name, e.ref, e.key, e.size, e.created_at, e.used_at)
            for e in found[:MAX_LISTED]
        )
        return Answer(query.number, len(found), sum(entry.size for entry in found), listed)

    def report(self) -> Report:
        rows = dict(self._use)
        for repo, count, size in self._index.totals():
            row = rows.get(repo) or RepoUse(repo.server, repo.name)
            rows[repo] = replace(row, entries=count, size=size)
        largest = sorted(rows.values(), key=lambda row: (-row.size, row.repo))
        count, size = len(self._index.by_id), sum(row.size for row in largest)
        listed = tuple(largest[:MAX_LISTED])
        return Report(True, self._since, self.problem, count, size, listed, self.was_called)

    def _use_of(self, repo: Repo) -> RepoUse:
        return self._use.setdefault(repo, RepoUse(repo.server, repo.name))

    def _start(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _read(self, call: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, call, *arguments)

    async def _write(self, call: Callable[..., None], *arguments: object) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writers, call, *arguments)


def _check(version: str, *keys: str) -> None:
    if not all(0 < len(text) <= MAX_KEY and text.isprintable() for text in (version, *keys)):
        raise Declined(f"a key and a version have 1 to {MAX_KEY} printable characters")
