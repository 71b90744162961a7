"""A log stream that never blocks: it buffers for a slow reader, and drops what does not fit.

A thread does the writing. The descriptor stays blocking, since other processes share that flag.
"""

import io
import os
import select
import stat
import threading
from collections.abc import Callable
from typing import Any

MAX_BYTES = 4 * 2**20
DRAIN_TIMEOUT = 2.0  # for the reader, at exit


class LogBuffer(io.BufferedIOBase):
    """`notice` makes the line that reports how many lines were dropped."""

    name = "<stderr>"

    def __init__(self, descriptor: int, notice: Callable[[int], bytes]) -> None:
        self._descriptor = descriptor
        self._notice = notice
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._kept = 0  # bytes buffered or being written
        self._overflow = 0  # lines dropped because the buffer was full
        self._lost = 0  # dropped lines that no notice has reported yet
        self._mid_line = False
        # A file has no reader to wait for. Written at once, its last lines survive a kill.
        self._direct = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not self._direct:
            threading.Thread(target=self._pass_on, name="hostler-log", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        with self._changed:
            if self._direct:
                self._send(data)
            elif self._overflow or self._kept + len(data) > MAX_BYTES:
                self._overflow += data.count(b"\n")
            else:
                self._waiting += data
                self._kept += len(data)
            self._changed.notify_all()
        return len(data)

    def drain(self) -> None:
        """Wait briefly for the buffered lines to be written."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._kept or self._overflow), DRAIN_TIMEOUT)

    def _pass_on(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._overflow)
                data, self._waiting = bytes(self._waiting), bytearray()
                if not data:  # all that came before the gap is out
                    self._lost += self._overflow
                    self._overflow = 0
                    self._kept += 1  # for the notice, so that `drain` waits for it
            self._send(data)
            with self._changed:
                self._kept -= len(data) or 1
                self._changed.notify_all()

    def _send(self, data: bytes) -> None:
        if self._lost and not self._write(b"\n" * self._mid_line + self._notice(self._lost)):
            self._lost = 0
        self._lost += (data if self._lost else self._write(data)).count(b"\n")

    def _write(self, data: bytes) -> bytes:
        """Write as much as possible, and return the rest."""
        left = memoryview(data)
        while left:
            try:
                count = os.write(self._descriptor, left)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                break
            else:
                self._mid_line, left = left[count - 1] != ord("\n"), left[count:]
        return bytes(left)
