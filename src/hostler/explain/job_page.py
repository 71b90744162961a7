"""What the author of one job may know about it: why it waited, and how it ended.

A job's log may be public, and its machine may have served other repositories. So no text from an
operator's answer is passed on. Every sentence here is fixed, and is filled only with numbers and
with this job's own names.
"""

from dataclasses import dataclass, field

from hostler.core.model.reasons import Reason
from hostler.core.model.records import Job, Runner, RunnerState
from hostler.core.sizes import spell_bytes
from hostler.explain import jobs, outcomes, usage
from hostler.explain.answer import Answer, Cause, Wait
from hostler.explain.view import View
from hostler.explain.words import count, duration, listed, room_spent, sentence, title

_HEADLINES = {
    "succeeded": "This job succeeded.",
    "failed": "This job failed by itself, and its runner ended in order. Its log says why.",
    "cancelled": "This job was cancelled at the forge.",
}
_HOLDUPS = {
    Cause.POOL_CAP: "Its pool had as many machines as it may have.",
    Cause.PROVIDER_CAP: "The machines that its pool shares with others were all taken.",
    Cause.FORGE_CAP: "hostler had as many runners for this forge as it may have.",
    Cause.SHARE_CAP: "Its repository or its owner was running as many jobs as it may.",
    Cause.BUDGET: "Its pool had spent its budget for the day.",
    Cause.RATE_LIMIT: "Its pool was starting machines as fast as it may.",
    Cause.PAUSED: "An operator had paused its pool.",
    Cause.NO_POOL: "No pool had its labels at first.",
    Cause.SHAPE_REFUSED: "No pool allowed the machine that it asks for at first.",
    Cause.DENIED: "No pool served its repository at first.",
    Cause.NOT_GIVEN: "The forge did not hand it to the runners that were ready for it.",
    Cause.CREATE_FAILS: "Machines could not be created. That is no fault of this job.",
    Cause.MACHINE_FAILS: "Machines failed to start. That is no fault of this job.",
    Cause.RUNNER_FAILS: "Runners failed to start. That is no fault of this job.",
}
_ADVICE = {
    Reason.LOG_TIME_LIMIT: "Make it shorter, or ask the operator for a longer limit.",
    Reason.LOG_OUT_OF_DISK: "Have it write less, or ask the operator for a larger disk.",
}
_MORE_MEMORY = "Have it use less memory, or give it the label of a larger machine."


@dataclass(slots=True)
class JobPage:
    runner: str
    pool: str
    status: str  # running, ended, or one of `outcomes.of_job`
    headline: str
    advice: str = ""
    name: str = ""
    url: str = ""
    waited: float | None = None
    parts: list[tuple[str, float]] = field(default_factory=list)  # of the wait
    reasons: list[str] = field(default_factory=list)  # for the wait
    used: str = ""


async def of_runner(view: View, name: str) -> JobPage | None:
    """Return the page of this runner's one job, or None if history has forgotten the runner."""
    runner = await view.record(Runner, name)
    if runner is None:
        return None
    job = await _job_of(view, runner)
    answer = await jobs.of_attempt(view, job, runner) if job else None
    outcome = answer.outcome if answer else outcomes.of_job(None, runner)
    status = outcome or ("ended" if runner.state is RunnerState.FINISHED else "running")
    page = JobPage(runner.id, runner.pool, status, *_ending(runner, status))
    page.used = used.summary if (used := usage.of_runner(runner)) else ""
    if job and answer:
        page.name, page.url = title(view.redact, job), answer.url
    if job and answer and answer.wait:
        page.waited, page.parts = answer.wait.total, _parts(answer.wait, answer.room_cause)
        page.reasons = _reasons(answer, answer.wait, job)
    return page


async def _job_of(view: View, runner: Runner) -> Job | None:
    """Return the runner's own attempt. A re-run may have its id, and is not this page's job."""
    job_id = runner.job or runner.pin
    forge = view.queries.forge(runner.forge)
    recent = forge.recent_job(job_id) if forge else None
    for job in filter(None, [recent, *reversed(await view.having(Job, "id", [job_id]))]):
        is_later = (job.queued_at or 0.0) > runner.since and runner.state is RunnerState.FINISHED
        if job.runner == runner.id or not (job.runner or is_later):
            return job
    return None


def _ending(runner: Runner, status: str) -> tuple[str, str]:
    """Return how the job is doing or has ended, and what its author can do."""
    if runner.out_of_memory and status not in ("succeeded", "cancelled"):
        limit = (
            f", at its limit of {spell_bytes(runner.memory_limit)}" if runner.memory_limit else ""
        )
        advice = "Its next attempt gets more." if runner.outgrown else _MORE_MEMORY
        return f"This job ran out of memory{limit}, and the kernel killed a process.", advice
    if status in ("lost", "stopped"):  # these are the fixed sentences of `job_messages`
        advice = _ADVICE.get(runner.cause.code, "Run it again.")
        return runner.cause or "This job was lost with its runner.", advice
    if status == "ended":
        return "This job has ended. The forge has its result.", ""
    return _HEADLINES.get(status, "This job is running."), ""


def _parts(wait: Wait, room_cause: Cause) -> list[tuple[str, float]]:
    return [
        ("Before hostler noticed it", wait.noticing or 0.0),
        (sentence(room_spent(room_cause))[:-1], wait.room),
        ("While its machine booted", wait.booting),
        ("While its runner started", wait.runner_start),
    ]


def _reasons(answer: Answer, wait: Wait, job: Job) -> list[str]:
    reasons = [_HOLDUPS[answer.room_cause]] if answer.room_cause in _HOLDUPS else []
    own = sum(bool(job.repo) and holder.repo == job.repo for holder in answer.held_by)
    others = len(answer.held_by) - own
    who = [f"{count(own, 'job')} of this repository"] if own else []
    who += [f"{count(others, 'job')} from elsewhere"] if others else []
    if who:
        reasons.append(f"Meanwhile, {listed(who)} had the room.")
    if answer.downtime >= 1:
        reasons.append(f"hostler was not running for {duration(answer.downtime)} of this wait.")
    elif wait.noticing is None and any(entry.kind == "hostler.up" for entry in answer.timeline):
        reasons.append("It may have waited longer: hostler was not running until just before.")
    return reasons
