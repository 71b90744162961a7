"""Write uploads to the disk a little at a time, so that hostler's commits get in between.

Left to the kernel, a gigabyte goes out in one burst, and every commit of a state on that disk waits
for it.
"""

import asyncio
import ctypes
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

PIECE = 2**18
# So many files may be far ahead of the disk. With more, they would be so for long enough that the
# kernel writes them out itself.
FEW_FILES, SMALL_BACKLOG = 2, 2**25
_WRITE_AND_WAIT = 7

if sys.platform == "linux":
    _sync_file_range = ctypes.CDLL(None).sync_file_range
    _sync_file_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)


class Writeback:
    """Does nothing unless it `is_on`."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on and sys.platform == "linux"
        self._thread = ThreadPoolExecutor(1)
        self._backlog = Counter[Path]()
        self._most = psutil.virtual_memory().total // 16  # at a tenth, the kernel takes over

    async def add(self, file: Path, start: int, end: int, *, wait: bool = False) -> None:
        """Queue a part of a file. Wait for it if asked to, or if too much is queued."""
        if not self._is_on:
            return

        def done(_: object) -> None:
            self._backlog -= Counter({file: end - start})

        self._backlog[file] += end - start
        loop = asyncio.get_running_loop()
        written = loop.run_in_executor(self._thread, self._write, file, start, end)
        written.add_done_callback(done)
        most = self._most if len(self._backlog) <= FEW_FILES else SMALL_BACKLOG
        if wait or self._backlog.total() > most:
            await asyncio.wait([written])

    def close(self) -> None:
        """Leave what is queued to the kernel."""
        self._is_on = False
        self._thread.shutdown(wait=False)

    def _write(self, file: Path, start: int, end: int) -> None:
        with suppress(OSError), file.open("rb") as opened:  # it may have been abandoned
            while start < end and self._is_on:
                began = time.monotonic()
                _sync_file_range(opened.fileno(), start, min(PIECE, end - start), _WRITE_AND_WAIT)
                start += PIECE
                if (took := time.monotonic() - began) > 1e-4:  # else it was written already
                    time.sleep(took)
