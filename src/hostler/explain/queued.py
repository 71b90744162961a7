"""Explain where a queued job stands."""

from dataclasses import dataclass, replace

from hostler.core import fences
from hostler.core.model.records import Job, Lease, Machine, MachineState, Runner, RunnerState
from hostler.core.queries import ForgeQueries, PoolQueries
from hostler.explain import labels, pool_blockers, problem_advice, shapes
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, duration, quote, sentence

LONG_LISTEN = 3.0  # times the forge's settle time: by then it would have handed the job over


@dataclass(frozen=True, slots=True)
class Outlook:
    """A queued job's finding, with the pool, machine and runner that it can expect."""

    finding: Finding
    pool: str = ""
    machine: Machine | None = None
    runner: Runner | None = None


def outlook(view: View, job: Job) -> Outlook:
    """Explain a queued job. A state that cannot be written, or a failing forge, comes first."""
    forge = view.queries.forge(job.forge)
    assert forge is not None, "a live job's forge is in the config"
    found = _outlook(view, forge, job)
    ordinary = found.finding.cause in (Cause.BOOTING, Cause.RUNNER_START, Cause.NOTICING)
    if unwritable := problem_advice.of_state(view):
        return replace(found, finding=unwritable)
    if (
        reading := problem_advice.of_reading(view, job.forge)
    ) and reading.cause != found.finding.cause:
        if ordinary and forge.is_unreadable:  # the runner will need that forge too
            summary = f"{reading.summary} When it was last seen, the job was queued."
            return replace(found, finding=replace(reading, summary=summary))
        summary = f"{found.finding.summary} This may be out of date: {reading.summary}"
        return replace(found, finding=replace(found.finding, summary=summary))
    return found


def _outlook(view: View, forge: ForgeQueries, job: Job) -> Outlook:
    if not forge.pools_for(job):
        return Outlook(labels.no_pool(forge, job))
    if job.refusal:
        return Outlook(_barred(forge, job))
    if job.held_until is not None:
        then = f"hostler tries another in {duration(job.held_until - view.now)}"
        return Outlook(_not_given(job, then))
    if runner := forge.pinned_runner(job):
        return _with_runner(view, job, runner)
    if forge.waits_for_a_shape(job):
        return Outlook(shapes.too_many(view, forge.pools_for(job)[0]))
    progress = forge.progress(job, view.now)
    if progress is None:
        summary = f"hostler is waiting for forge {job.forge} to confirm that it needs a runner."
        return Outlook(Finding(Cause.NOTICING, summary))
    pools = [view.queries.pool(name) for name in progress.pools]
    if not progress.position:
        return _with_supply(view, job, pools[0], progress.supply)
    if progress.refused:
        return Outlook(pool_blockers.of_blockers(view, pools[0], [progress.refused]))
    finding = pool_blockers.combined(
        [pool_blockers.why_blocked(view, pool, job.forge) for pool in pools]
    )
    among = " among the jobs with its labels" if progress.has_rivals else ""
    finding = pool_blockers.in_line(finding, progress.position, among)
    return Outlook(finding, pools[0].config_name if len(pools) == 1 else "")


def _barred(forge: ForgeQueries, job: Job) -> Finding:
    quota = forge.quota_position(job)
    if quota is None:
        denied = fences.refusal(replace(forge.spec, allow=()), job.repo)
        advice = (
            f"If it should run here, change forges.{job.forge}.{'deny' if denied else 'allow'}."
        )
        return Finding(
            Cause.DENIED, f"hostler starts nothing for it: {quote(job.refusal)}.", advice
        )
    advice = f"Wait, or raise forges.{job.forge}.{quota.key}."
    finding = Finding(Cause.SHARE_CAP, sentence(quote(job.refusal)), advice)
    return pool_blockers.in_line(finding, quota.position)


def _not_given(job: Job, then: str) -> Finding:
    """Explain a job that the forge lists as queued but does not assign.

    `then` says what is next.
    """
    earlier = (
        f"{count(job.missed_assignments, 'runner')} did not get it, and "
        if job.missed_assignments
        else ""
    )
    summary = f"Forge {job.forge} lists it as queued but does not hand it over: {earlier}{then}."
    advice = (
        "Look at the forge for a concurrency group, an approval or a runner group that holds it."
    )
    return Finding(Cause.NOT_GIVEN, summary, advice)


def _with_supply(view: View, job: Job, pool: PoolQueries, supply: Runner | Lease | None) -> Outlook:
    """Explain a job that has a runner or a lease on the way."""
    name = pool.config_name
    if supply is None:
        summary = f"A runner in pool {name} has just taken a job, most likely this one."
        return Outlook(Finding(Cause.RUNNER_START, summary), name)
    if isinstance(supply, Runner):
        return _with_runner(view, job, supply)
    machine = pool.machine_for(supply)
    if machine is None:
        return Outlook(pool_blockers.why_blocked(view, pool), name)
    finding = pool_blockers.on_the_way(view, pool, machine, job.forge)
    if job.missed_assignments and finding.cause is Cause.BOOTING:
        finding = _not_given(job, "another is on its way")
    return Outlook(finding, name, machine)


def _with_runner(view: View, job: Job, runner: Runner) -> Outlook:
    machine, pool = view.queries.machines[runner.machine], view.queries.pool(runner.subpool)
    listening = runner.state is RunnerState.LISTENING
    since = max(runner.since, job.since)
    doing = "listening" if listening else runner.state.value
    progress = f"a runner has been {doing} on {machine.id} for {view.age(since)}"
    overdue = view.now - since > LONG_LISTEN * view.queries.spec.forges[job.forge].settle
    if listening and overdue:
        finding = _not_given(job, progress)
    elif job.missed_assignments:
        finding = _not_given(job, "another is being tried")
    elif problem := (
        problem_advice.of_runners(view, job.forge, runner.subpool)
        or problem_advice.of_repo(view, job.forge, runner.repo)
    ):
        finding = replace(problem, summary=f"{problem.summary} Trying again: {progress}.")
    elif machine.state in (MachineState.CREATING, MachineState.BOOTING):
        finding = pool_blockers.on_the_way(view, pool, machine)
    else:
        finding = Finding(Cause.RUNNER_START, f"Nothing has gone wrong: {progress}.")
    return Outlook(finding, runner.pool, machine, runner)
