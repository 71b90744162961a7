"""Split a wait into its parts: noticing, waiting for room, booting and runner start."""

from math import inf

from hostler.core.model.records import Job, Machine, Runner
from hostler.core.reports import JobState
from hostler.explain.answer import Cause, Wait

AT_ONCE = 0.5  # a slot that is taken so soon after a boot was waiting for that boot


def of_job(job: Job, runner: Runner | None, machine: Machine | None, now: float) -> Wait | None:
    """Return a job's wait, so far if it still waits. A job that was never seen queued has none."""
    if job.queued_at is None:
        return None
    noticing = None if job.ready_at is None else max(0.0, job.queued_at - job.ready_at)
    placed_at = runner.created_at if runner else None
    return split(job.queued_at, waited_until(job, runner, now), machine, placed_at, noticing)


def waited_until(job: Job, runner: Runner | None, now: float) -> float:
    """Return when a job's wait ended. A guest reports a job's start before the forge does."""
    its_own = runner and (runner.job == job.id or job.state is not JobState.QUEUED)
    known = [job.started_at, runner.working_at if runner and its_own else None]
    return min((at for at in known if at is not None), default=now if job.live else job.since)


def split(
    start: float,
    end: float,
    machine: Machine | None,
    placed_at: float | None,
    noticing: float | None = None,
) -> Wait:
    """Split a span. `placed_at` is when the slot was taken, and any time left over was for room."""

    def within(first: float, last: float) -> float:
        return max(0.0, min(last, end) - max(first, start))

    booting, up_at = 0.0, -inf
    if machine is not None:
        began, up_at = machine.created_at, inf if machine.ready_at is None else machine.ready_at
        if machine.resumed_at is not None and start <= machine.resumed_at <= (placed_at or end):
            began, up_at = machine.resumed_at, placed_at or inf
        if placed_at is None or placed_at <= up_at + AT_ONCE:
            booting = within(began, up_at)
    starting = 0.0 if placed_at is None else within(max(placed_at, up_at), end)
    room = max(0.0, end - start - booting - starting)
    total = (noticing or 0.0) + room + booting + starting
    rounded = (round(part, 3) for part in (room, booting, starting, total))
    return Wait(None if noticing is None else round(noticing, 3), *rounded)


def untaken(wait: Wait, held: float, machine: Machine | None, end: float) -> Wait:
    """Split the wait of a job that no runner of ours took, of which only `held` was for room.

    `machine` is the last one that was created for its pools meanwhile.
    """
    room = min(held, wait.room)
    up_at = min(end, machine.ready_at or end) if machine else 0.0
    booting = min(wait.room - room, max(0.0, up_at - machine.created_at)) if machine else 0.0
    starting = round(wait.room - room - booting, 3)
    return Wait(wait.noticing, round(room, 3), round(booting, 3), starting, wait.total)


def parts(wait: Wait) -> dict[Cause, float]:
    """Return the parts of a wait that are known, in their order."""
    known = {} if wait.noticing is None else {Cause.NOTICING: wait.noticing}
    return known | {
        Cause.ROOM: wait.room,
        Cause.BOOTING: wait.booting,
        Cause.RUNNER_START: wait.runner_start,
    }
