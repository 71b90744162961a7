"""Explain why a job waits, or why it waited."""

from dataclasses import replace

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision, Job, Machine, Runner, RunnerState
from hostler.core.reports import CANCELLED, JobState
from hostler.core.shapes import pool_name
from hostler.explain import downtime, holders, labels, outcomes, past, queued, usage, waits
from hostler.explain.answer import Answer, Cause, Finding, Wait
from hostler.explain.evidence import answered
from hostler.explain.view import View
from hostler.explain.words import duration, quote, room_spent, title

BRIEF = 0.05  # a part of a wait that is shorter has no cause worth naming
LAG = 10.0  # between a guest's report of a job and the forge's, either way

_ORDINARY = (Cause.NOTICING, Cause.BOOTING, Cause.RUNNER_START)
_SPENT_ON = {
    Cause.NOTICING: "before hostler noticed it",
    Cause.BOOTING: "while its machine booted",
    Cause.RUNNER_START: "while its runner started",
}


def _pools_of(view: View, job: Job, runner: Runner | None) -> list[str]:
    """Return the pool that the job ran in, or else those that fit it."""
    if runner is not None:
        return [runner.subpool]
    forge = view.queries.forge(job.forge)
    return forge.subpools_for(job) if forge else []


async def explain(view: View, job: Job) -> Answer:
    """Return the answer for a job, live or past, with its wait, its timeline and its output."""
    job = view.queries.jobs.get(job.id, job)
    job = await view.record(Job, job.duplicate_of) or job
    answer = await of_attempt(view, job)
    if answer.outcome in ("lost", "stopped", "failed") and answer.machine:
        lines = await view.console(answer.machine, of_failed=answer.outcome == "failed")
        if lines or answer.outcome == "lost":
            answer.console_of, answer.console = answer.machine, lines
    return answer


async def of_attempt(view: View, job: Job, runner: Runner | None = None) -> Answer:
    """Return the answer for this very record, without its output. Give its runner if known."""
    if job.state is JobState.DONE and not job.conclusion:
        job = replace(job, conclusion=await view.conclusion(job))
    finding, machine = None, None
    if runner is None and job.state is JobState.QUEUED and job.id in view.queries.jobs:
        outlook = queued.outlook(view, job)
        finding, pool = outlook.finding, outlook.pool
        runner, machine = outlook.runner, outlook.machine
    else:
        runner = runner or await view.record(Runner, job.runner) or await _unnamed_runner(view, job)
        machine = await view.record(Machine, runner.machine) if runner else None
        pool = runner.pool if runner else ""
    is_over = finding is None
    start = job.created_at if job.queued_at is None else job.queued_at
    end = waits.waited_until(job, runner, view.now)
    own, pools = await view.decisions(job=job.id), _pools_of(view, job, runner)
    wait = None if job.state is JobState.BLOCKED else waits.of_job(job, runner, machine, view.now)
    held, held_by, down, holdup = [], [], downtime.Downtime(), past.Holdup()
    if wait:
        held = await past.blockers_during(view, pools, start, end)
        began = start - (wait.noticing or 0.0)
        down = await downtime.during(view, began, end, wait.noticing is not None)
        holdup = past.chief([*own, *held], start, start + wait.room)
        if is_over and runner is None:
            made = await _last_made(view, pools, start, end)
            wait = waits.untaken(wait, past.held_for([*own, *held], start, end), made, end)
        cause = holdup.cause if finding is None or finding.cause in _ORDINARY else finding.cause
        if cause is Cause.ROOM and down.seconds - (wait.noticing or 0.0) > wait.room / 2:
            cause = Cause.DOWNTIME
        holdup = holdup._replace(cause=cause)
        is_over = finding is None or finding.cause is not cause
        span = (start, start + wait.room) if is_over else (view.now, view.now)
        held_by = await holders.of_cap(view, cause, pools, *span, job)
    outcome = outcomes.of_job(job, runner) if finding is None else ""
    if finding is None:
        finding = _not_waiting(view, job, runner, wait, holdup, down.seconds, outcome)
        if runner and runner.out_of_memory:
            finding = usage.with_oom_kill(finding, job, runner)
    more = holders.sentence(held_by, is_over) + down.sentence
    finding = replace(finding, summary=finding.summary + more)
    answer = await answered(view, "job", job.id, job.state, finding)
    answer.name, answer.url = title(view.redact, job), view.redact(job.url)
    answer.pool, answer.machine = pool, machine.id if machine else ""
    answer.wait, answer.usage, answer.outcome = wait, usage.of_runner(runner), outcome
    answer.room_cause, answer.downtime = holdup.cause, down.seconds
    answer.held_by = held_by[: holders.MAX_HOLDERS]
    queueing = [d for d in own if d.kind in ("job.blocked", "job.queued", "job.barred")]
    served = await _served(view, machine, runner, start) if machine else []
    answer.timeline = view.timeline(
        down.decisions, queueing, past.for_timeline(held, start), served, own
    )
    return answer


async def _served(
    view: View, machine: Machine, runner: Runner | None, start: float
) -> list[Decision]:
    """Return the decisions about a job's runner, and about its machine in the job's own time."""
    last = runner.since if runner and runner.state is RunnerState.FINISHED else view.now
    return [
        decision
        for decision in await view.decisions(machine=machine.id)
        if (decision.runner == runner.id if decision.runner and runner else False)
        or (decision.kind.startswith("machine.") and start <= decision.at <= last)
    ]


async def _last_made(view: View, pools: list[str], start: float, end: float) -> Machine | None:
    """Return the last machine that was created for these pools in that time."""
    for pool in pools[: past.MAX_POOLS]:
        for decision in await view.between(
            start, end, ["machine.creating"], pool_name(pool), limit=1
        ):
            return await view.record(Machine, decision.machine)
    return None


async def _unnamed_runner(view: View, job: Job) -> Runner | None:
    """Return the runner of a job whose forge has named none, if the history shows it."""
    for decision in () if job.runner else await view.decisions(job=job.id):
        if decision.kind == "job.lost":
            return await view.record(Runner, decision.runner)
    return await _likely_runner(view, job)


async def _likely_runner(view: View, job: Job) -> Runner | None:
    """Guess the runner of a job that began and ended between two polls, from its timing."""
    if job.runner or job.queued_at is None or job.conclusion in (*CANCELLED, "skipped"):
        return None
    end = job.since if job.started_at is None else job.started_at
    forge = view.queries.spec.forges.get(job.forge)
    start = max(job.queued_at, end - (forge.poll if forge else 0.0) - LAG)
    took = await view.between(start, end + LAG, ["runner.working"], "")
    runners = (await view.records(Runner, (decision.runner for decision in took))).values()
    fitting = (r for r in runners if not r.job and r.forge == job.forge and job.labels <= r.offer)
    return min(fitting, key=lambda runner: abs((runner.working_at or 0.0) - end), default=None)


def _not_waiting(
    view: View,
    job: Job,
    runner: Runner | None,
    wait: Wait | None,
    holdup: past.Holdup,
    down: float,
    outcome: str,
) -> Finding:
    """Describe a job that is blocked, runs or has ended. hostler was `down` so long in its wait."""
    reason = holdup.clause
    if job.state is JobState.BLOCKED:
        return _blocked(view, job)
    if outcome == "cancelled":
        return _cancelled(job, runner, wait, reason)
    runs = job.live and not (runner and runner.state is RunnerState.FINISHED)
    conclusion = f" ({quote(job.conclusion)})" if job.conclusion else ""
    if runner is None and job.runner:
        what = "is running" if runs else f"ran{conclusion}"
        summary = f"It {what} on {quote(job.runner)}, which is not a runner that hostler knows of."
        return Finding(Cause.ELSEWHERE, summary)
    if runner is None and job.started_at is None:
        summary = f"It left the queue{conclusion}"
        summary += f" after {duration(wait.total)}" if wait else ""
        summary += ", and no runner was seen to take it."
        return Finding(Cause.ENDED, summary + (f" Meanwhile: {reason}." if reason else ""))
    where = f"on {runner.machine}" if runner else "on a runner that the forge did not name"
    if runner and runner.cause.code is Reason.LOG_UNDELIVERED and outcome == "lost":
        summary = f"The forge gave it to a runner {where}, which never received it, so it is lost."
        return Finding(Cause.LOST, summary, "Run it again, unless `reruns` has done so.")
    likely = " most likely" if runner and not job.runner else ""
    verb = "failed" if outcome == "failed" else "is running" if runs else "ran"
    cause, waited = _waited(wait, holdup, down, runner is not None)
    summary = f"It{likely} {verb} {where}{conclusion}{waited}"
    if runner and outcomes.was_cut_short(runner, job.conclusion):
        lost = "It was lost with its runner" if outcome == "lost" else "Its runner was stopped"
        exited = runner.exit_code is not None  # its output follows, and is shown apart
        summary += f" {lost}: {quote(runner.reason.summary if exited else runner.reason)}."
    if runner and outcome == "lost":
        return Finding(Cause.LOST, summary, f"Read `hostler logs {runner.machine}`.")
    if runner and outcome == "stopped":
        timed_out = runner.cause.code is Reason.LOG_TIME_LIMIT
        advice = f"If it needs longer, raise pools.{runner.pool}.max_job_time."
        return Finding(Cause.STOPPED, summary, advice if timed_out else "Run it again.")
    if outcome == "failed":
        machine = view.queries.machines.get(runner.machine) if runner else None
        kept = machine and view.queries.is_kept(machine)
        shell = f" Its machine is kept: `hostler shell {machine.id}`." if machine and kept else ""
        return Finding(Cause.FAILED, summary, f"Read its log at the forge.{shell}")
    advice = f"A webhook, or a shorter forges.{job.forge}.poll, makes that quicker."
    return Finding(cause, summary, advice if cause is Cause.NOTICING else "")


def _waited(
    wait: Wait | None, holdup: past.Holdup, down: float, is_ours: bool
) -> tuple[Cause, str]:
    """Return the chief part of a wait that is over, and the end of a sentence about it."""
    if wait is None:
        return Cause.ENDED, "; hostler never saw it queued."
    reason = holdup.clause
    words = f", after a wait of {duration(wait.total)}"
    cause, longest = max(waits.parts(wait).items(), key=lambda part: part[1])
    if down > max(downtime.NOTABLE, longest / 2) and not (reason and cause is Cause.ROOM):
        return Cause.DOWNTIME, f"{words}."
    if is_ours and longest > BRIEF:
        spent = room_spent(holdup.cause) if cause is Cause.ROOM else _SPENT_ON[cause]
        words += f", {duration(longest)} of it {spent}"
    return cause, words + (f": {reason}." if reason and cause is Cause.ROOM else ".")


def _cancelled(job: Job, runner: Runner | None, wait: Wait | None, reason: str) -> Finding:
    after = f", after a wait of {duration(wait.total)}" if wait else ""
    if runner is not None:
        summary = f"It was cancelled once a runner on {runner.machine} had been given it{after}."
    elif job.runner or job.started_at is not None:
        summary = f"It was cancelled once it had started{after}."
    else:
        summary = f"It was cancelled before any runner was seen to take it{after}."
        summary += f" Meanwhile: {reason}." if reason else ""
    return Finding(Cause.CANCELLED, summary)


def _blocked(view: View, job: Job) -> Finding:
    summary = (
        f"Forge {job.forge} has held it back for {view.age(job.since)}, for the jobs that it "
        "`needs`, an approval or a concurrency group."
    )
    forge = view.queries.forge(job.forge)
    if forge and not forge.pools_for(job) and forge.is_served_elsewhere(job):
        summary += " Then it is for runners that are not hostler's."
    elif forge and job.labels and not forge.pools_for(job):
        summary += f" Then it will be stuck. {labels.no_pool(forge, job).summary}"
    else:
        summary += " It gets a machine once it is queued."
    return Finding(Cause.BLOCKED, summary, "Look at its run on the forge.")
