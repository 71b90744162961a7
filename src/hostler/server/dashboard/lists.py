"""Lists jobs and machines a page at a time, so that a reply stays small in a large fleet."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hostler.core.model.records import Job, Machine, Runner
from hostler.core.reports import JobState
from hostler.costs.charges import time_of
from hostler.explain import machines, outcomes, pool_blockers, queued, waits
from hostler.explain.view import View
from hostler.explain.words import duration, listed, quote

R = TypeVar("R", Job, Machine)

PAGE = 12
MAX_NAME = 1000  # far beyond what a forge allows, so that no real name is cut
MAX_ENDED = 500  # the last to end; `why` finds any other that history has


@dataclass(frozen=True, slots=True)
class ListQuery:
    pool: str
    words: Sequence[str]  # in lower case; a row has them all
    page: int


async def waiting_jobs(view: View, wanted: ListQuery) -> dict[str, Any]:
    found = [j for j in _live_jobs(view, wanted) if j.state in (JobState.QUEUED, JobState.BLOCKED)]
    found.sort(key=lambda job: (job.state is JobState.BLOCKED, job.sequence))

    def row(job: Job) -> dict[str, Any]:
        if job.state is JobState.BLOCKED:
            return _job(view, job, "", "The forge holds it back.")
        outlook = queued.outlook(view, job)
        since = view.wall(job.queued_at or job.since)
        return _job(view, job, outlook.pool, outlook.finding.summary) | {"since": since}

    return _page(found, wanted, row)


async def running_jobs(view: View, wanted: ListQuery) -> dict[str, Any]:
    found = [job for job in _live_jobs(view, wanted) if job.state is JobState.RUNNING]
    found.sort(key=lambda job: -job.since)
    runners = view.queries.runners
    return _page(found, wanted, lambda job: _served(view, job, runners.get(job.runner)))


async def finished_jobs(view: View, wanted: ListQuery) -> dict[str, Any]:
    found = [job for job in await _ended(view, Job) if not job.duplicate_of]
    named = found if wanted.pool or wanted.words else _slice(found, wanted)[1]
    runners = await view.records(Runner, (job.runner for job in named))

    def is_wanted(job: Job) -> bool:
        runner = runners.get(job.runner)
        text = (
            f"{_job_text(job)} {_ending(job, runner)} {job.state} {runner.pool if runner else ''}"
        )
        return wanted.pool in ("", runner and runner.pool) and _has(text, wanted)

    found = [job for job in found if is_wanted(job)]
    return _page(found, wanted, lambda job: _served(view, job, runners.get(job.runner)))


async def live_machines(view: View, wanted: ListQuery) -> dict[str, Any]:
    found = [m for m in view.queries.machines.values() if wanted.pool in ("", m.pool)][::-1]
    if wanted.words:
        found = [machine for machine in found if _has(_machine_text(view, machine), wanted)]
    return _page(found, wanted, lambda m: _machine(view, m, machines.standing(view, m).summary))


async def removed_machines(view: View, wanted: ListQuery) -> dict[str, Any]:
    ended = await _ended(view, Machine, pool=wanted.pool)
    found = [machine for machine in ended if _has(_machine_text(view, machine), wanted)]

    shown = _slice(found, wanted)[1]
    answers = await asyncio.gather(*(machines.explain(view, machine) for machine in shown))
    why = {answer.id: answer.summary for answer in answers}
    return _page(found, wanted, lambda machine: _machine(view, machine, why[machine.id]))


LISTS = {
    "waiting": waiting_jobs,
    "running": running_jobs,
    "finished": finished_jobs,
    "machines": live_machines,
    "removed": removed_machines,
}


async def _ended(view: View, sort: type[R], pool: str = "") -> list[R]:
    """Return the records that ended most recently, newest first."""
    kind = sort.__name__.lower()
    found = await asyncio.to_thread(view.history.ended, kind, limit=MAX_ENDED, pool=pool)
    return [record for record in reversed(found) if isinstance(record, sort)]


def _live_jobs(view: View, wanted: ListQuery) -> list[Job]:
    queries = view.queries

    def in_pool(job: Job) -> bool:
        if job.state is JobState.RUNNING:
            runner = queries.runners.get(job.runner)
            return runner is not None and runner.pool == wanted.pool
        forge = queries.forge(job.forge)
        return forge is not None and wanted.pool in forge.pools_to_try(job)

    found = [job for job in queries.jobs.values() if not (job.anonymous or job.duplicate_of)]
    if wanted.pool:
        found = [job for job in found if in_pool(job)]
    return [job for job in found if _has(_job_text(job), wanted)] if wanted.words else found


def _has(text: str, wanted: ListQuery) -> bool:
    lower = text.lower()
    return all(word in lower for word in wanted.words)


def _job_text(job: Job) -> str:
    return " ".join((job.id, job.repo, job.workflow, job.name, job.conclusion, *job.labels))


def _ending(job: Job, runner: Runner | None) -> str:
    """Return how a job has ended, as far as that is known, or else its state."""
    return (not job.live and outcomes.of_job(job, runner)) or quote(job.conclusion) or job.state


def _machine_text(view: View, machine: Machine) -> str:
    return f"{machine.id} {machine.pool} {machine.provider} {_doing(view, machine)}"


def _doing(view: View, machine: Machine) -> str:
    if machine.live:
        return pool_blockers.doing(view, machine)
    return "failed" if machine.failed or machine.confirmed_at is None else "removed"


def _slice(found: list[R], wanted: ListQuery) -> tuple[int, list[R]]:
    """Return the page's offset and rows. A page beyond the end gives the last, as lists shrink."""
    first = min(wanted.page, max(0, len(found) - 1) // PAGE) * PAGE
    return first, found[first : first + PAGE]


def _page(found: list[R], wanted: ListQuery, row: Callable[[R], dict[str, Any]]) -> dict[str, Any]:
    first, some = _slice(found, wanted)
    return {"total": len(found), "first": first, "size": PAGE, "rows": [row(r) for r in some]}


def _served(view: View, job: Job, runner: Runner | None) -> dict[str, Any]:
    if job.started_at is None and not job.runner:
        return _job(view, job, "", "It was not seen running.")
    wait = waits.of_job(job, runner, None, view.now)
    facts = [f"Waited {duration(wait.total)}."] if wait else []
    if job.runner and runner is None:
        facts.append("Not on one of hostler's runners.")
    elif runner and not job.live:
        start, end = time_of(runner, job, view.now)
        facts.append(f"Ran for {duration(end - start)}.")
    if runner and runner.out_of_memory:
        facts.append("Ran out of memory.")
    return _job(view, job, runner.pool if runner else "", " ".join(facts), runner)


def _job(
    view: View, job: Job, pool: str, note: str, runner: Runner | None = None
) -> dict[str, Any]:
    place = " / ".join(filter(None, (job.repo, job.workflow)))
    return {
        "id": job.id,
        "name": view.redact(job.name)[:MAX_NAME] or job.id,
        "detail": view.redact(place or listed(sorted(job.labels)))[:MAX_NAME],
        "state": _ending(job, runner),
        "pool": pool,
        "since": view.wall(job.since),
        "note": view.redact(note).replace(f"{view.queries.prefix}-", ""),
    }


def _machine(view: View, machine: Machine, note: str) -> dict[str, Any]:
    return {
        "id": machine.id,
        "name": machine.id.removeprefix(f"{view.queries.prefix}-"),
        "detail": machine.provider,
        "state": _doing(view, machine),
        "pool": machine.pool,
        "since": view.wall(machine.created_at if machine.live else machine.since),
        "note": view.redact(note),
    }
