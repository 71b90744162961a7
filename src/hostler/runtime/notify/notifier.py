"""`Notifier`: keeps an outbox for each target, and sends what is in it."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from pydantic import TypeAdapter

from hostler.config import Config
from hostler.config.notify import Event
from hostler.core.engine import Step
from hostler.core.model.records import Decision, Job
from hostler.errors import StateError, Unavailable
from hostler.runtime.logs.logger import Logger, describe
from hostler.runtime.notify import delivery
from hostler.runtime.notify.outbox import Outbox, ProblemWatch, message
from hostler.runtime.problems import CONFIG, RuntimeProblems
from hostler.store import History
from hostler.util.retries import delays
from hostler.util.token_bucket import TokenBucket

NOTE = "notify/outboxes"
LOOK_INTERVAL = 1.0
SAVE_INTERVAL = 600.0  # at most, since old notes are pruned
FIRST_RETRY, LAST_RETRY = 5.0, 300.0
LAST_ANSWER = 4.0  # how long a stop waits for a send that is under way
PER_SECOND, BURST = 1 / 60, 10  # messages to one target
KINDS: dict[Event, str] = {"problem.over": "success", "job.lost": "warning"}  # or else "failure"

_AS_JSON = TypeAdapter(dict[str, Outbox], config={"defer_build": True})


class Notifier:
    """`standing` returns the message of each current problem, by id."""

    def __init__(
        self,
        config: Callable[[], Config],
        standing: Callable[[], Mapping[str, str]],
        problems: RuntimeProblems,
        history: History,
        logger: Logger,
    ) -> None:
        self._config = config
        self._standing = standing
        self._problems = problems
        self._history = history
        self._logger = logger
        self._outboxes: dict[str, Outbox] = {}
        self._watches: dict[str, ProblemWatch] = {}
        self._unsaved = asyncio.Event()
        problems.on_change = self._look_at_config

    async def load(self) -> None:
        if self._config().notify:
            for note in await asyncio.to_thread(self._history.notes, NOTE):
                self._outboxes = _AS_JSON.validate_python(note)

    def observe(self, step: Step, jobs: Mapping[str, Job]) -> None:
        """Take note of the jobs that a committed step has lost."""
        for name, target in self._config().notify.items():
            for lost in (each for each in step.decisions if each.kind == "job.lost"):
                text = self._logger.redact(_lost(lost, jobs.get(lost.job)))
                self._outbox(name).add(target, "job.lost", text)
                self._unsaved.set()

    async def run(self) -> None:
        """Follow the config's targets and the problems, until cancelled."""
        senders: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_saving())
            while True:
                targets = self._config().notify
                for name in self._outboxes.keys() - targets.keys():
                    self._forget(name)
                    if name in senders:
                        senders.pop(name).cancel()
                for name in targets.keys() - senders.keys():
                    senders[name] = tasks.create_task(self._keep_sending(name))
                standing = self._standing() if targets else {}
                for name, target in targets.items():
                    others = {k: text for k, text in standing.items() if k != f"notify/{name}"}
                    watch = self._watches.setdefault(name, ProblemWatch(self._outbox(name)))
                    if watch.compare(target, others, time.monotonic()):
                        self._unsaved.set()
                await asyncio.sleep(LOOK_INTERVAL)

    async def save(self) -> bool:
        """Store the outboxes if they have changed. Return False if the state cannot be written."""
        if self._unsaved.is_set():
            self._unsaved.clear()
            note = _AS_JSON.dump_python(self._outboxes, mode="json")
            try:
                await asyncio.to_thread(self._history.keep_notes, {NOTE: note}, time.time())
            except StateError:
                self._unsaved.set()
                return False
        return True

    def _look_at_config(self) -> None:
        """Take a reload's verdict at once, since the next may come before `run` looks."""
        targets = self._config().notify
        refusal = self._standing().get(CONFIG) if targets else None
        for name, target in targets.items():
            if self._outbox(name).take_verdict(target, refusal):
                self._unsaved.set()

    def _outbox(self, name: str) -> Outbox:
        return self._outboxes.setdefault(name, Outbox())

    def _forget(self, name: str) -> None:
        del self._outboxes[name]
        self._watches.pop(name, None)
        self._problems.clear(f"notify/{name}")
        self._unsaved.set()

    async def _keep_saving(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(SAVE_INTERVAL):
                    await self._unsaved.wait()
            if self._outboxes:
                self._unsaved.set()
            if not await self.save():
                await asyncio.sleep(FIRST_RETRY)

    async def _keep_sending(self, name: str) -> None:
        outbox, allowance = self._outbox(name), TokenBucket(PER_SECOND, BURST)
        pauses = delays(FIRST_RETRY, LAST_RETRY)
        while True:
            while not outbox.waiting or (room := allowance.level(time.monotonic())) < 1:
                await asyncio.sleep(LOOK_INTERVAL / 4)
            # What the rate limit would hold back goes as one message.
            count = 1 if len(outbox.waiting) <= room else len(outbox.waiting)
            sending = asyncio.create_task(self._send(name, outbox, count))
            try:
                await asyncio.wait([sending])
            except asyncio.CancelledError:  # without its answer, the next start would send it again
                await asyncio.wait([sending], timeout=LAST_ANSWER)
                sending.cancel()
                raise
            if sending.result():
                allowance.take(time.monotonic())
                pauses = delays(FIRST_RETRY, LAST_RETRY)
            else:
                await self._until_changed(name, next(pauses))

    async def _until_changed(self, name: str, longest: float) -> None:
        """Wait before a new try, unless a reload mends the target first."""
        target, until = self._config().notify.get(name), time.monotonic() + longest
        while time.monotonic() < until and self._config().notify.get(name) == target:
            await asyncio.sleep(min(LOOK_INTERVAL, longest))

    async def _send(self, name: str, outbox: Outbox, count: int) -> bool:
        config, key = self._config(), f"notify/{name}"
        if (target := config.notify.get(name)) is None:
            return False
        notices, unlisted = outbox.waiting[:count], outbox.unlisted
        title, body = message(notices, unlisted)
        kinds = {KINDS.get(each.event, "failure") for each in notices}
        title, kind = f"{config.server.name}: {title}", min(kinds)
        try:
            await asyncio.to_thread(delivery.send, target, title, body, kind)
        except Exception as error:  # even a bug in a service's plugin may not end the notices
            if name not in self._outboxes:  # a reload has removed the target meanwhile
                return False
            cause = str(error) if isinstance(error, Unavailable) else describe(error)
            failure = f"notify.{name} cannot be sent to: {cause}"
            self._logger.warn_once(key, "notify.failed", failure)
            self._problems.report(key, failure)
            return False
        del outbox.waiting[:count]
        outbox.unlisted -= unlisted
        self._unsaved.set()
        self._logger.resolved(key)
        self._problems.clear(key)
        return True


def _lost(decision: Decision, job: Job | None) -> str:
    names = " / ".join(filter(None, (job.repo, job.workflow, job.name))) if job else ""
    lines = (
        f"Job {decision.job}{names and f' ({names})'} was lost: {decision.message.detail}",
        job.url if job else "",
        f"It ran on {decision.machine} of pool {decision.pool}.",
    )
    return "\n".join(" ".join(line.split())[:400] for line in lines if line)
