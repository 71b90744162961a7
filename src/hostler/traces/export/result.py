"""What an export has gathered so far, and the manners that it shows to every forge."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from hostler.errors import Throttled, Unavailable
from hostler.explain.words import duration
from hostler.traces.trace_file import TraceJob
from hostler.util.retries import delays

T = TypeVar("T")

AT_ONCE = 4
RETRIES = tuple(delays(1, 25, factor=5, times=3))
MOST_THROTTLES = 10  # of one request
NEVER_RAN = "never ran, or has not ended"


@dataclass(slots=True)
class Harvest:
    since: float  # Unix time
    say: Callable[[str], None]
    progress: Callable[[str], None]
    jobs: dict[object, TraceJob] = field(default_factory=dict)  # by id, since pages shift
    left_out: Counter[str] = field(default_factory=Counter)  # jobs, by reason
    notes: dict[str, None] = field(default_factory=dict)  # what the reader should allow for

    def add(self, key: object, job: TraceJob) -> None:
        if job.queued_at >= self.since:
            self.jobs[key] = job._replace(duration=max(0.0, job.duration))

    def note(self, text: str) -> None:
        self.notes[text] = None

    def reading(self, repo: str) -> None:
        self.progress(f"{len(self.jobs):,} jobs so far; reading {repo}")

    def all_older(self, times: Iterable[float | None]) -> bool:
        """Whether a list that has the newest first may be left after this page."""
        known = [at for at in times if at is not None]
        return bool(known) and max(known) < self.since

    async def patiently(self, read: Callable[[], Awaitable[T]]) -> T:
        """Wait out a rate limit, and try a failed read again."""
        pauses, throttles = iter(RETRIES), 0
        while True:
            try:
                return await read()
            except Throttled as error:
                if (throttles := throttles + 1) > MOST_THROTTLES:
                    raise
                pause = error.retry_after or RETRIES[-1]
                self.say(f"waiting {duration(pause)} for the forge's rate limit")
            except Unavailable:
                if not (pause := next(pauses, 0.0)):
                    raise
            await asyncio.sleep(pause)


async def each(items: Iterable[T], read: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time. The first error ends the rest."""
    queue = iter(items)

    async def work() -> None:
        for item in queue:
            await read(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(AT_ONCE):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def unix(moment: datetime | None) -> float | None:
    """Gitea and Forgejo write a time that is not set as 1970, or as the year 1."""
    return moment.timestamp() if moment and moment.year > 1970 else None
