"""Explain why a job waits, or why it waited."""

from dataclasses import replace

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Job, Machine, Runner, RunnerState
from hostler.core.reports import CANCELLED, JobState
from hostler.core.shapes import pool_name
from hostler.explain import labels, past, queued, usage, waits
from hostler.explain.answer import Answer, Cause, Finding, Wait
from hostler.explain.evidence import answered
from hostler.explain.view import View
from hostler.explain.words import duration, quote

BRIEF = 0.05  # a part of a wait that is shorter has no cause worth naming
LAG = 10.0  # between a guest's report of a job and the forge's, either way

_SPENT_ON = {
    Cause.NOTICING: "before hostler noticed it",
    Cause.ROOM: "waiting for room",
    Cause.BOOTING: "while its machine booted",
    Cause.RUNNER_START: "while its runner started",
}


def _pools_of(view: View, job: Job, runner: Runner | None) -> list[str]:
    """Return the pool that the job ran in, or else those that fit it."""
    if runner is not None:
        return [runner.subpool]
    forge = view.queries.forge(job.forge)
    return forge.subpools_for(job) if forge else []


def title(view: View, job: Job) -> str:
    parts = (quote(part) for part in map(view.redact, (job.repo, job.workflow, job.name)))
    return " / ".join(filter(None, parts))


async def explain(view: View, job: Job) -> Answer:
    """Return the answer for a job, live or past, with its wait and its timeline."""
    job = view.queries.jobs.get(job.id, job)
    job = await view.record(Job, job.duplicate_of) or job
    if job.state is JobState.DONE and not job.conclusion:
        job = replace(job, conclusion=await view.conclusion(job))
    state, waiting = job.state, job.live and job.state is JobState.QUEUED
    finding, pool = None, ""
    if waiting and job.id in view.queries.jobs:
        outlook = queued.outlook(view, job)
        finding, pool = outlook.finding, outlook.pool
        runner, machine = outlook.runner, outlook.machine
    else:
        runner = await view.record(Runner, job.runner) or await _unnamed_runner(view, job)
        machine = await view.record(Machine, runner.machine) if runner else None
        pool = runner.pool if runner else ""
    wait = None if state is JobState.BLOCKED else waits.of_job(job, runner, machine, view.now)
    start = job.created_at if job.queued_at is None else job.queued_at
    end = waits.waited_until(job, runner, view.now)
    own = await view.decisions(job=job.id)
    pools = _pools_of(view, job, runner)
    held = await past.blockers_during(view, pools, start, end) if wait else []
    if finding is None:
        room_ended = start + wait.room if wait else start
        reason = past.chief([*own, *held], start, room_ended)
        if wait and runner is None:
            made = await _last_made(view, pools, start, end)
            wait = waits.untaken(wait, past.held_for([*own, *held], start, end), made, end)
        finding = _not_waiting(view, job, runner, wait, reason)
        if runner and runner.out_of_memory:
            finding = usage.with_oom_kill(finding, job, runner)
    answer = await answered(view, "job", job.id, state, finding)
    answer.usage = usage.of_runner(runner)
    answer.name = title(view, job)
    answer.url, answer.pool, answer.wait = view.redact(job.url), pool, wait
    served = []
    if machine is not None:
        answer.machine = machine.id
        last = runner.since if runner and runner.state is RunnerState.FINISHED else view.now
        served = [
            decision
            for decision in await view.decisions(machine=machine.id)
            if (decision.runner == runner.id if decision.runner and runner else False)
            or (decision.kind.startswith("machine.") and start <= decision.at <= last)
        ]
        if runner is not None and runner.lost and _was_cut_short(runner, job):
            answer.console_of, answer.console = machine.id, await view.console(machine.id)
    queueing = [d for d in own if d.kind in ("job.blocked", "job.queued", "job.barred")]
    waited = [decision for decision in held if decision.kind != "pool.served"]
    answer.timeline = view.timeline(queueing, waited, served, own)
    return answer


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
    view: View, job: Job, runner: Runner | None, wait: Wait | None, reason: str
) -> Finding:
    """Describe a job that is blocked, runs or has ended. `reason` is what held up its wait."""
    if job.state is JobState.BLOCKED:
        return _blocked(view, job)
    # hostler may itself have cancelled it, as the one way to end it.
    if job.conclusion in CANCELLED and not (runner and (runner.lost_job or runner.stop_reason)):
        return _cancelled(job, runner, wait, reason)
    runs = job.state is JobState.RUNNING and not (runner and runner.state is RunnerState.FINISHED)
    outcome = f" ({quote(job.conclusion)})" if job.conclusion else ""
    if runner is None and job.runner:
        what = "is running" if runs else f"ran{outcome}"
        summary = f"It {what} on {quote(job.runner)}, which is not a runner that hostler knows of."
        return Finding(Cause.ELSEWHERE, summary)
    if runner is None and job.started_at is None:
        summary = f"It left the queue{outcome}"
        summary += f" after {duration(wait.total)}" if wait else ""
        summary += ", and no runner was seen to take it."
        return Finding(Cause.ENDED, summary + (f" Meanwhile: {reason}." if reason else ""))
    where = f"on {runner.machine}" if runner else "on a runner that the forge did not name"
    likely = " most likely" if runner and not job.runner else ""
    summary = f"It{likely} {'is running' if runs else 'ran'} {where}{outcome}"
    if runner and runner.cause.code is Reason.LOG_UNDELIVERED and _was_cut_short(runner, job):
        summary = f"The forge gave it to a runner {where}, which never received it, so it is lost."
        return Finding(Cause.LOST, summary, "Run it again, unless `reruns` has done so.")
    if wait is None:
        cause = Cause.ENDED
        summary += "; hostler never saw it queued."
    else:
        cause, longest = max(waits.parts(wait).items(), key=lambda part: part[1])
        summary += f", after a wait of {duration(wait.total)}"
        if runner is not None and longest > BRIEF:
            summary += f", {duration(longest)} of it {_SPENT_ON[cause]}"
        summary += f": {reason}." if reason and cause is Cause.ROOM else "."
    if runner and _was_cut_short(runner, job):
        lost = "It was lost with its runner" if runner.lost else "Its runner was stopped"
        exited = runner.exit_code is not None  # its output follows, and is shown apart
        summary += f" {lost}: {quote(runner.reason.summary if exited else runner.reason)}."
        if runner.lost:
            return Finding(Cause.LOST, summary, f"Read `hostler logs {runner.machine}`.")
    advice = f"A webhook, or a shorter forges.{job.forge}.poll, makes that quicker."
    return Finding(cause, summary, advice if cause is Cause.NOTICING else "")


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


def _was_cut_short(runner: Runner, job: Job) -> bool:
    """Whether the runner ended before its job did."""
    if runner.state is not RunnerState.FINISHED or runner.reason.code is Reason.JOB_ENDED:
        return False
    if runner.may_have_failed and not runner.lost_job:  # it ended in order, before its job showed
        return False
    # A machine with no guest halts after its job, which by itself looks like a loss.
    unseen_end = runner.lost and not runner.calls_home and not runner.lost_job
    return job.conclusion != "success" and not unseen_end


def _blocked(view: View, job: Job) -> Finding:
    summary = (
        f"Forge {job.forge} has held it back for {view.age(job.since)}, for the jobs that it "
        "`needs`, an approval or a concurrency group."
    )
    forge = view.queries.forge(job.forge)
    if forge and job.labels and not forge.pools_for(job):
        summary += f" Then it will be stuck. {labels.no_pool(forge, job).summary}"
    else:
        summary += " It gets a machine once it is queued."
    return Finding(Cause.BLOCKED, summary, "Look at its run on the forge.")
