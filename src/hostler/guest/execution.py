"""One command of the lease API on a machine: its input, its output and its exit code."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from hostler.errors import BadPayload, HostlerError, StateError, Throttled, Unavailable
from hostler.guest import protocol
from hostler.guest.protocol import MAX_PIECE, Piece

Stream = Literal["stdout", "stderr"]
MAX_UNREAD = 4  # pieces of output that may wait for the caller
MAX_HELD = 12  # calls for its three streams, among them those that the guest has given up


@dataclass(frozen=True, slots=True)
class Progress:
    """How many pieces of each stream have arrived at the other end."""

    stdin: int = 0
    stdout: int = 0
    stderr: int = 0


class Execution:
    """A running command. Use it in `async with`, which cancels a command that has not ended.

    As with a pipe, the command waits while its output is not read, and one that reads its input
    waits until that is written or closed.

    A resumable command, which has a `progress`, is only detached at the end of the block. The guest
    keeps each piece of output until the caller has it, so another hostler can take over with
    nothing lost.
    """

    def __init__(
        self,
        task: str,
        directory: str,
        order: Callable[..., object],
        progress: Progress | None = None,
        detach: Callable[["Execution"], None] | None = None,
    ) -> None:
        self.task = task
        self.directory = directory
        self.progress = progress
        self._order = order
        self._detach = detach
        self._changed = asyncio.Event()
        self._unread: deque[tuple[Stream, bytes]] = deque()
        start = progress or Progress()
        self._expected: dict[Stream, int] = {"stdout": start.stdout, "stderr": start.stderr}
        self._delivered = dict(self._expected)
        self._input = b""  # one piece, kept until the guest asks for the next
        self._input_number = start.stdin
        self._input_closed = False
        self.abandoned = False
        self._held = 0
        self._outcome: int | HostlerError | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._detach:
            self._detach(self)
        else:
            self.abandon()

    @property
    def ended(self) -> bool:
        return self._outcome is not None

    @property
    def exit_code(self) -> int | None:
        return self._outcome if isinstance(self._outcome, int) else None

    async def write(self, data: bytes) -> None:
        """Send input. What is written after the command's end or `close_input` is dropped."""
        for start in range(0, len(data), MAX_PIECE):
            await self._until(lambda: not self._input or self._input_closed)
            if self._input_closed or self._outcome is not None:
                return
            self._input = data[start : start + MAX_PIECE]
            self._changed.set()

    async def flush(self) -> None:
        """Wait until the guest has all that was written."""
        await self._until(lambda: not self._input or self._input_closed)

    def close_input(self) -> None:
        self._input_closed = True
        self._changed.set()

    async def output(self) -> AsyncIterator[tuple[Stream, bytes]]:
        """Yield each stream's bytes in order, until the command ends. Raises `MachineLost`."""
        while True:
            await self._until(lambda: bool(self._unread))
            if not self._unread:
                await self.wait()
                return
            piece = self._unread.popleft()
            self._changed.set()
            yield piece
            self._delivered[piece[0]] += 1
            self._changed.set()

    async def wait(self) -> int:
        """Return the exit code (128 + N after signal N), once all the command's processes have
        ended.
        """
        await self._until(lambda: False)
        if isinstance(self._outcome, int):
            return self._outcome
        assert self._outcome is not None
        raise type(self._outcome)(str(self._outcome))

    def signal(self, name: str) -> None:
        """Send a signal to the command's process group."""
        name = protocol.signal_name(name)
        if self._outcome is None:
            self._order("signal", self.task, name)

    def cancel(self) -> None:
        """Send TERM, and KILL if that is not enough. The output and the exit code still come."""
        if self._outcome is None:
            self._order("stop", self.task, "now")

    def abandon(self) -> None:
        """Cancel the command and discard its output, so that it ends with nobody reading."""
        if not self.abandoned:
            self.abandoned = True
            self.cancel()
            self.close_input()

    # The rest is for the hub.

    def end(self, outcome: int | HostlerError) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._changed.set()

    async def take_output(self, stream: Stream, piece: Piece, hold: float) -> bytes:
        """Accept a piece of output from the guest, and return the reply.

        Waits up to `hold` for room.
        """
        await self._hold(lambda: len(self._unread) < MAX_UNREAD or self.abandoned, hold)
        self._check_attached()
        if self.abandoned or self._outcome is not None:
            return protocol.END
        if piece.number > self._expected[stream]:
            raise BadPayload(f"a piece of {stream} is missing")
        if piece.number == self._expected[stream]:  # else a repeat, whose reply was lost
            if len(self._unread) >= MAX_UNREAD:
                return protocol.AGAIN
            self._expected[stream] += 1
            self._unread.append((stream, piece.data))
            self._changed.set()
        if self.progress is None:
            return protocol.OK

        def is_done_with() -> bool:
            return piece.number < self._delivered[stream] or self.abandoned

        await self._hold(is_done_with, hold)
        self._check_attached()
        return protocol.OK if is_done_with() else protocol.AGAIN

    async def give_input(self, number: int, hold: float) -> bytes:
        """Return the reply that gives the guest this piece of input. Waits up to `hold` for it."""
        if self.progress and number == self._input_number + 1 == self.progress.stdin + 1:
            # The guest has the piece that its caller is about to send again.
            await self._hold(lambda: bool(self._input) or self._input_closed, hold)
        if number == self._input_number + 1 and self._input:
            self._input, self._input_number = b"", number
            self._changed.set()
        await self._hold(lambda: bool(self._input) or self._input_closed, hold)
        self._check_attached()
        if number != self._input_number:
            raise BadPayload("that piece of stdin is not the next one")
        if self._input:
            return protocol.OK + self._input
        return protocol.END if self._input_closed or self._outcome is not None else protocol.AGAIN

    def _check_attached(self) -> None:
        """Raise `Unavailable` while the caller is away, which makes the guest repeat its call."""
        if isinstance(self._outcome, StateError):
            raise Unavailable(str(self._outcome))

    async def _hold(self, condition: Callable[[], bool], seconds: float) -> None:
        if self._held >= MAX_HELD:
            raise Throttled(f"a command is limited to {MAX_HELD} calls at once", 1)
        self._held += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._until(condition)
        finally:
            self._held -= 1

    async def _until(self, condition: Callable[[], bool]) -> None:
        while self._outcome is None and not condition():
            self._changed.clear()
            await self._changed.wait()
