"""An entry while it arrives: a file that takes its pieces in any order."""

import os
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from hostler.caching.protocol import Grant

COPY_SIZE = 2**18

Span = tuple[int, int]  # a start, and the end that is just past it


class Declined(Exception):
    """The cache will not do what a job asks. The message is for the job's log."""

    status = 400


class Forbidden(Declined):
    status = 403


class Exists(Declined):
    status = 409


class TooLarge(Declined):
    status = 413


def are_in_place(spans: Sequence[Span]) -> bool:
    """Whether each begins where the last one ends, so that no copy is needed."""
    ends = [0, *(stop for _, stop in spans)]
    return all(start == end for (start, _), end in zip(spans, ends, strict=False))


class Upload:
    def __init__(self, directory: Path, runner: str, grant: Grant, key: str, version: str) -> None:
        self.id = secrets.token_hex(16)  # which cannot be guessed, so a URL needs nothing more
        self.number = secrets.randbits(48) + 1  # its id where a protocol needs a number
        self.runner, self.grant, self.key, self.version = runner, grant, key, version
        self.path = directory / self.id
        self.length = 0  # up to which the file has room
        self.promised = 0  # the end of the last block that has begun to arrive
        self.unchecked = 0  # the bytes written since room was last made
        self.pieces: dict[str, Span] = {}  # that have arrived whole, by their names
        self.order: Sequence[str] | None = None  # of its pieces, if not as they lie in the file
        self.writers = 0
        self.is_listing = False  # the list that gives `order` is arriving
        self.active_at = time.monotonic()
        self.is_open = True
        self.is_abandoned = False
        self._file = self.path.open("xb", buffering=0)

    def write(self, offset: int, data: bytes) -> None:
        """Write at once. The kernel buffers it, and a slow disk then holds every sender back."""
        if not self.is_open:
            raise Declined("the upload has ended")
        self.active_at = time.monotonic()
        self.unchecked += len(data)
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            offset, data = offset + written, data[written:]

    def close(self) -> None:
        self.is_open = False
        self._file.close()

    def spans(self, size: int) -> list[Span]:
        """Return the parts of the file that make the entry, in order, if they have that size."""
        if self.order is None:
            end = 0
            for start, stop in sorted(self.pieces.values()):
                end = max(end, stop) if start <= end else end
            spans = [(0, end)]
        elif self.pieces.keys() >= set(self.order):
            spans = [self.pieces[name] for name in self.order]
        else:
            raise Declined("a block of the list was sent again, and did not arrive")
        if self.writers or sum(stop - start for start, stop in spans) != size:
            raise Declined(f"the upload does not have its {size:,} bytes")
        return spans

    def arrange(self, spans: Sequence[Span]) -> None:
        """Make the file hold just these parts, in this order. It blocks."""
        if are_in_place(spans):
            os.truncate(self.path, spans[-1][1] if spans else 0)
            return
        arranged = self.path.with_suffix(".arranged")
        try:
            with self.path.open("rb") as source, arranged.open("wb") as target:
                for start, stop in spans:
                    for at in range(start, stop, COPY_SIZE):
                        target.write(os.pread(source.fileno(), min(COPY_SIZE, stop - at), at))
            arranged.replace(self.path)
        finally:
            arranged.unlink(missing_ok=True)
