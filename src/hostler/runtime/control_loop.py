"""The control loop: handle the waiting events, plan, commit, and only then act.

No other code changes the core's state. Because an action is committed before it is sent, a crash
can never leave a machine or a runner that the database does not know of.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from math import inf
from typing import NamedTuple

from hostler.core.engine import Core, Step
from hostler.core.events import Event, Interrupted
from hostler.errors import HostlerError, StateError
from hostler.runtime.clock import Clock
from hostler.runtime.logs.logger import Logger, describe
from hostler.store import Batch
from hostler.util.retries import delays

HEARTBEAT = 60.0  # keeps `stopped_at` recent, so a restart knows how long jobs had run
FIRST_RETRY, LAST_RETRY = 0.1, 5.0
SLOW_COMMIT = 10.0  # a commit that takes longer is reported as a stall
LATE = 2.0  # a step this overdue means that the process was frozen, or a commit stalled

# Called with a committed step, and how long the oldest of its events waited for that.
Act = Callable[[Step, float | None], None]


class _QueuedEvent(NamedTuple):
    event: Event
    posted_at: float
    receipt: asyncio.Future[None] | None
    on_handled: Callable[[], None] | None


class ControlLoop:
    """Queues events, and runs one step of the core for each batch of them."""

    def __init__(
        self,
        core: Core,
        clock: Clock,
        commit: Callable[[Batch], Awaitable[None]],
        act: Act,
        logger: Logger,
        was_in_doubt: Callable[[], bool] = lambda: False,
    ) -> None:
        self._core = core
        self._clock = clock
        self._commit = commit
        self._act = act
        self._logger = logger
        self._was_in_doubt = was_in_doubt
        self._wake_at = inf
        self._inbox: deque[_QueuedEvent] = deque()
        self._receipts: list[tuple[asyncio.Future[None], HostlerError | None]] = []
        self._wake = asyncio.Event()
        self._committed_at = -inf
        self._busy = False
        self._closed = False
        self.stalled = ""  # why the state cannot be written, while that lasts

    @property
    def idle(self) -> bool:
        return not (self._busy or self._inbox)

    def post(self, event: Event) -> None:
        """Queue an event without waiting for it."""
        if not self._closed:
            self._inbox.append(_QueuedEvent(event, self._clock.now(), None, None))
            self._wake.set()

    async def submit(self, event: Event, on_handled: Callable[[], None] | None = None) -> None:
        """Queue an event and wait until it is committed. Raise the error if the core refuses it.

        `on_handled` runs right after the core accepts the event, before it sees another or plans.
        """
        if self._closed:
            raise StateError("hostler has stopped")
        receipt = asyncio.get_running_loop().create_future()
        self._inbox.append(_QueuedEvent(event, self._clock.now(), receipt, on_handled))
        self._wake.set()
        await receipt

    async def run(self) -> None:
        """Run until cancelled. An error from the core ends the loop, as its state may be broken."""
        try:
            while True:
                self._busy = True
                self._wake_at = await self._turn()
                self._busy = False
                await self._sleep(self._wake_at)
        finally:
            self.close()

    def close(self) -> None:
        """Stop taking events, and fail every caller that is still waiting."""
        self._closed = True
        waiting = [receipt for receipt, _ in self._receipts]
        waiting += [queued.receipt for queued in self._inbox if queued.receipt]
        self._inbox.clear()
        self._receipts = [(receipt, StateError("hostler has stopped")) for receipt in waiting]
        self._answer()

    async def _turn(self) -> float:
        """Run one step. Return when the next one is due, if no event comes first."""
        now = self._clock.now()
        oldest = self._inbox[0].posted_at if self._inbox else None
        if stepped := self._clock.stepped():
            self._core.handle(stepped, now)
        if self._was_in_doubt() or now > self._wake_at + LATE:
            self._core.handle(Interrupted(), now)
        while self._inbox:
            self._handle_event(self._inbox.popleft(), now)
        step = self._core.plan(now)
        if step.records or step.decisions or now >= self._heartbeat_at():
            await self._persist(Batch.of(step))
            self._committed_at = now
        self._act(step, None if oldest is None else self._clock.now() - oldest)
        self._answer()
        return min(step.wake_at, self._heartbeat_at())

    def _heartbeat_at(self) -> float:
        return self._committed_at + HEARTBEAT if self._core.queries.runners else inf

    def _handle_event(self, queued: _QueuedEvent, now: float) -> None:
        refusal = None
        try:
            self._core.handle(queued.event, now)
        except HostlerError as error:
            refusal = error
        else:
            if queued.on_handled:
                queued.on_handled()
        finally:
            # A refusal waits too, since it may rest on an event that is not yet committed.
            if queued.receipt:
                self._receipts.append((queued.receipt, refusal))

    def _answer(self) -> None:
        """Wake the callers whose events were part of the step that was just committed."""
        receipts, self._receipts = self._receipts, []
        for receipt, refusal in receipts:
            if receipt.done():
                continue
            if refusal:
                receipt.set_exception(refusal)
            else:
                receipt.set_result(None)

    async def _persist(self, batch: Batch) -> None:
        """Commit the batch, retrying until that succeeds. No action is sent meanwhile."""
        loop = asyncio.get_running_loop()
        for delay in delays(FIRST_RETRY, LAST_RETRY):
            hung = f"a commit has not ended after {SLOW_COMMIT:g} s"
            alarm = loop.call_later(SLOW_COMMIT, self._stall, hung)
            try:
                await self._commit(batch)
                break
            except Exception as error:
                self._stall(str(error) if isinstance(error, StateError) else describe(error))
            finally:
                alarm.cancel()
            await asyncio.sleep(delay)
        self.stalled = ""
        if self._logger.resolved("commit"):
            self._logger.info("state.recovered", "the state can be written again")

    def _stall(self, cause: str) -> None:
        self.stalled = self._logger.redact(cause)
        message = f"starting nothing until the state can be written: {cause}"
        self._logger.warn_once("commit", "state.stalled", message)

    async def _sleep(self, wake_at: float) -> None:
        self._wake.clear()
        delay = wake_at - self._clock.now()
        if self._inbox or delay <= 0:
            await asyncio.sleep(0)  # lets the calls that were just dispatched go out
            return
        loop = asyncio.get_running_loop()
        # A timer may fire a hair early, and the core would then only ask for it again.
        timer = loop.call_later(delay + 0.001, self._wake.set) if delay < inf else None
        try:
            await self._wake.wait()
        finally:
            if timer:
                timer.cancel()
