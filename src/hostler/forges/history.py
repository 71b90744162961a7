"""What `Forge.history` fills in: the past jobs of a scope, for `hostler trace export`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, TypeVar

from hostler.core.reports import Usage
from hostler.errors import Throttled, Unavailable
from hostler.util.retries import delays

T = TypeVar("T")

AT_ONCE = 4
RETRIES = tuple(delays(1, 25, factor=5, times=3))
MAX_THROTTLES = 10  # of one request
NEVER_RAN = "never ran, or has not ended"


class PastJob(NamedTuple):
    """A job that ran to its end."""

    queued_at: float  # Unix time at which it began to wait for a runner
    duration: float  # seconds for which it held the runner
    labels: tuple[str, ...] = ()
    run: str = ""  # the same for the jobs of one attempt of one run
    workflow: str = ""  # the same for every run of a workflow, such as "acme/app/ci.yml"
    name: str = ""
    usage: Usage | None = None  # only hostler's own history has it


@dataclass(slots=True)
class JobHistory:
    """Collects past jobs while they are read, so that a read which fails midway keeps them."""

    since: float  # Unix time; earlier jobs are not wanted
    say: Callable[[str], None]  # shows a line to the operator
    progress: Callable[[str], None]  # replaces the progress line
    throttled: Callable[[float], None]  # announces a wait of so many seconds for a rate limit
    jobs: dict[object, PastJob] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)  # numbers of jobs, by reason
    notes: dict[str, None] = field(default_factory=dict)

    def add(self, key: object, job: PastJob) -> None:
        """Record a job unless it is too old.

        `key` identifies it, since shifting pages repeat jobs.
        """
        if job.queued_at >= self.since:
            self.jobs[key] = job._replace(duration=max(0.0, job.duration))

    def note(self, text: str) -> None:
        """Record a caveat for the trace's reader. Each text is kept once."""
        self.notes[text] = None

    def reading(self, repo: str) -> None:
        """Show which repository is being read."""
        self.progress(f"{len(self.jobs):,} jobs so far; reading {repo}")

    def all_older(self, times: Iterable[float | None]) -> bool:
        """Return whether a page's times are all too old, so a newest-first list can be left."""
        known = [at for at in times if at is not None]
        return bool(known) and max(known) < self.since

    async def with_retries(self, read: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `read`, waiting out rate limits and retrying `Unavailable`."""
        pauses, throttles = iter(RETRIES), 0
        while True:
            try:
                return await read()
            except Throttled as error:
                if (throttles := throttles + 1) > MAX_THROTTLES:
                    raise
                pause = error.retry_after or RETRIES[-1]
                self.throttled(pause)
            except Unavailable:
                if not (pause := next(pauses, 0.0)):
                    raise
            await asyncio.sleep(pause)


async def each(items: Iterable[T], read: Callable[[T], Awaitable[None]]) -> None:
    """Call `read` for every item, a few at a time. The first error cancels the rest."""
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
    """Return a Unix time, or None for an unset one.

    Gitea and Forgejo write that as 1970 or year 1.
    """
    return moment.timestamp() if moment and moment.year > 1970 else None
