"""Long-poll a scale set: send the pool's capacity, and receive job counts and job events."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from math import inf

from hostler.core.events import DemandCounted
from hostler.core.reports import JobReport
from hostler.core.spec import Labels
from hostler.errors import AdapterError, Misconfigured
from hostler.forges.github.messages import STATES, Items, Message
from hostler.forges.github.rate_limits import Clock
from hostler.forges.github.service import decode
from hostler.forges.github.session import Lost, Session
from hostler.forges.github.waiting_jobs import WaitingJobs
from hostler.forges.port import Emit
from hostler.util.http_client import Reply
from hostler.util.retries import delays
from hostler.util.text import printable

MIN_POLL_TIME = 0.5  # so that a server that answers nothing at once is not hammered
MAX_PAUSE = 30.0
RETRIES = 4  # within a session
FULL_MESSAGE = 50  # a message with so many items has more behind it


class Listener:
    """Turns one scale set's messages into `DemandCounted` events. It outlives its sessions."""

    def __init__(self, forge: str, server: str, offer: Labels, clock: Clock) -> None:
        self._forge, self._server, self._offer = forge, server, offer
        self._waiting_jobs = WaitingJobs(clock)
        self.error: AdapterError | None = None
        self.reconnect_delays = delays(1, MAX_PAUSE)
        self._capacity = 0
        self._changed = asyncio.Event()
        self._interrupted_at = -inf
        self._last = 0  # the id of the last message handled

    def advertise(self, capacity: int) -> None:
        if capacity != self._capacity:
            self._capacity = capacity
            self._changed.set()

    async def listen(self, session: Session, emit: Emit) -> None:
        """Handle messages until the session fails or the task is cancelled."""
        self._waiting_jobs.on_message(session.first_statistics)
        await self._count(emit)
        self.error, self._last = None, 0
        while True:
            await self._receive_with_retries(session, emit)
            self.reconnect_delays = delays(1, MAX_PAUSE)

    async def _receive_with_retries(self, session: Session, emit: Emit) -> None:
        for delay in delays(MIN_POLL_TIME, MAX_PAUSE, times=RETRIES):
            try:
                return await self._receive(session, emit)
            except (Lost, Misconfigured):
                raise
            except AdapterError as error:
                await asyncio.sleep(max(delay, getattr(error, "retry_after", 0)))
        return await self._receive(session, emit)

    async def _receive(self, session: Session, emit: Emit) -> None:
        began = time.monotonic()
        if (reply := await self._poll(session)) is None:
            return
        if reply.status == 202 or not reply.body.strip():
            await asyncio.sleep(began + MIN_POLL_TIME - time.monotonic())
            # A count can change with no message, as when a run is re-run.
            self._waiting_jobs.on_read(await session.statistics())
            await self._count(emit)
            return
        message = decode(reply, Message)
        if message.kind == "RunnerScaleSetJobMessages":
            items = decode(reply, Items, message.body or "[]").root
            if available := [item.request for item in items if item.kind == "JobAvailable"]:
                await session.acquire(available)
            update = [
                item.report(self._offer, self._server) for item in items if item.kind in STATES
            ]
            if returned := self._waiting_jobs.on_message(message.statistics, update):
                _warn_of_withdrawals(session.scale_set.name, returned)
            await self._count(emit, update, caught_up=len(items) < FULL_MESSAGE)
        await session.acknowledge(message.id)
        self._last = message.id

    async def _poll(self, session: Session) -> Reply | None:
        """Wait for the next message, or return None if a change of capacity cut the poll short.

        Nothing is lost by that, since GitHub sends an unacknowledged message again.
        """
        self._changed.clear()
        poll = asyncio.create_task(session.poll(self._last, self._capacity))
        change = asyncio.create_task(self._change())
        try:
            await asyncio.wait([poll, change], return_when=asyncio.FIRST_COMPLETED)
        finally:
            poll.cancel()
            change.cancel()
            await asyncio.gather(poll, change, return_exceptions=True)
        return None if poll.cancelled() else poll.result()

    async def _change(self) -> None:
        await self._changed.wait()
        await asyncio.sleep(self._interrupted_at + MIN_POLL_TIME - time.monotonic())
        self._interrupted_at = time.monotonic()

    async def _count(
        self, emit: Emit, update: Sequence[JobReport] = (), caught_up: bool = True
    ) -> None:
        waiting = {self._offer: self._waiting_jobs.waiting(self._capacity, caught_up)}
        await emit(DemandCounted(self._forge, waiting, tuple({j.id: j for j in update}.values())))


def _warn_of_withdrawals(scale_set: str, jobs: Sequence[JobReport]) -> None:
    more = f" and {len(jobs) - 1} more" if len(jobs) > 1 else ""
    message = (
        f"GitHub took back the job {jobs[0].name} of {jobs[0].repo}{more} from scale set "
        f"{scale_set}, since no runner took it in time, and has assigned it again; it cancels a "
        "job after three such tries, so see `hostler status` for what keeps runners from starting"
    )
    logging.getLogger("hostler").warning(printable(message), extra={"kind": "job.withdrawn"})


async def keep_listening(listeners: Mapping[Listener, Callable[[], Awaitable[None]]]) -> None:
    """Run every listener, restarting a failed one with backoff. Raise once all are down."""
    down: set[Listener] = set()

    async def persist(listener: Listener) -> None:
        while True:
            try:
                down.discard(listener)
                await listeners[listener]()
            except AdapterError as error:
                listener.error = error
                down.add(listener)
                if len(down) == len(listeners):
                    raise
            await asyncio.sleep(next(listener.reconnect_delays))

    await together([partial(persist, listener) for listener in listeners])


async def together(duties: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """Run the duties until all have ended or one fails.

    Each is cancelled only once, so that it can still close its session.
    """
    tasks = [asyncio.ensure_future(duty()) for duty in duties]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
