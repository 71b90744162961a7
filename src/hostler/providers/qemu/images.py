"""Keep a private copy of each image that the config names.

An overlay is corrupted if its image changes, so machines never use the user's file itself. A new
copy replaces the old one's name, and running machines keep the old one by their hard links.
"""

import asyncio
import fcntl
import hashlib
import json
import logging
import time
from contextlib import suppress
from pathlib import Path

from hostler.errors import AdapterError, Misconfigured, Throttled
from hostler.providers.qemu import download, host
from hostler.providers.qemu.config import is_url

STOCK = "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-{}.qcow2"
WAIT = 20.0  # a create waits this long for a copy, which then goes on without it
REFRESH_AFTER = 86400.0  # the checksums of a URL are read again
UNUSED_AFTER = 30 * 86400.0


def stock() -> str:
    return STOCK.format(host.architecture().debian_name)


def file_version(path: Path) -> str:
    """Return a text that changes when the file does."""
    try:
        with path.open("rb"):
            status = path.stat()
    except OSError as error:
        raise Misconfigured(f"cannot read {path}: {error.strerror}") from None
    return f"{status.st_size} {status.st_mtime_ns}"


async def convert(source: Path, target: Path) -> None:
    """Write an image that depends on no other file. `target` never holds a part of one."""
    partial = target.with_suffix(".partial")
    measured = json.loads(await host.qemu_img("measure", "--output=json", "-O", "qcow2", source))
    host.require_disk(target.parent, measured["required"])
    try:
        await host.qemu_img("convert", "-O", "qcow2", source, partial)
        partial.chmod(0o400)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class Images:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._updates: dict[str, asyncio.Task[None]] = {}  # until a caller has seen the result
        self._fresh_until: dict[str, float] = {}

    def has(self, source: str) -> bool:
        return self._copy(source).exists()

    async def get(self, source: str) -> Path:
        """Return the copy of a file or URL. Raises `Throttled` while it is still being made."""
        copy = self._copy(source)
        if is_url(source) and copy.exists():
            if time.monotonic() >= self._fresh_until.get(source, 0.0):
                self._fresh_until[source] = time.monotonic() + REFRESH_AFTER
                self._updates[source] = asyncio.create_task(self._refresh(source, copy))
            return copy
        if (update := self._updates.get(source)) is None:
            update = self._updates[source] = asyncio.create_task(self._update(source, copy))
            update.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([update], timeout=WAIT)
        if not update.done() or update.cancelled():
            raise Throttled(f"still fetching image {download.shown(source)}", retry_after=1.0)
        if self._updates.get(source) is update:
            del self._updates[source]
        update.result()
        return copy

    async def close(self) -> None:
        updates, self._updates = list(self._updates.values()), {}
        for update in updates:
            update.cancel()
        await asyncio.gather(*updates, return_exceptions=True)

    def _copy(self, source: str) -> Path:
        return self._directory / f"{hashlib.sha256(source.encode()).hexdigest()[:20]}.qcow2"

    async def _refresh(self, url: str, copy: Path) -> None:
        """Fetch the image again if it was replaced. Meanwhile, machines get the old one."""
        try:
            await self._update(url, copy)
        except (AdapterError, OSError) as error:
            message = f"machines keep the image that this host has: {error}"
            logging.getLogger("hostler").info(message, extra={"kind": "image.not_refreshed"})

    async def _update(self, source: str, copy: Path) -> None:
        version = await download.digest_of(source) if is_url(source) else file_version(Path(source))
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        record, fetched = copy.with_suffix(".version"), copy.with_suffix(".download")
        with record.open("a+") as lock:
            while not _take(lock.fileno()):  # another adapter or process is making this copy
                await asyncio.sleep(0.2)
            if not (copy.exists() and record.read_text() == version):
                try:
                    if is_url(source):
                        await download.download(source, version, fetched)
                    await convert(fetched if is_url(source) else Path(source), copy)
                finally:
                    fetched.unlink(missing_ok=True)
            record.write_text(version)  # whose time says when the image was last wanted
        self._fresh_until[source] = time.monotonic() + REFRESH_AFTER
        self._remove_unused()

    def _remove_unused(self) -> None:
        for record in self._directory.glob("*.version"):
            with suppress(FileNotFoundError):
                if time.time() - record.stat().st_mtime > UNUSED_AFTER:
                    for file in self._directory.glob(f"{record.stem}.*"):
                        file.unlink()


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
