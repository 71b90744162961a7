"""Apply a forge's allow and deny lists, and its quotas for each owner and each repository.

The forge picks the job that a runner gets, so a quota limits what hostler starts, and not what can
run. The lists do hold, because they make every pool of the forge a fenced one.
"""

from hostler.core.fences import refusal
from hostler.core.model.reasons import NO_MESSAGE, Reason
from hostler.core.model.records import Decision, Job
from hostler.core.model.state import ForgeState, Quota, State
from hostler.core.reports import JobState


def admit(state: State, forge: ForgeState, job: Job) -> bool:
    """Count a queued job against its quotas and return True, or else record why it must wait."""
    if job.quotas:
        return True
    if denied := refusal(forge.spec, job.repo):
        reason = Reason.DENIED(refusal=denied)
    else:
        quotas_of_job = _quotas_of(forge, job)
        full = next((quota for quota in quotas_of_job if len(quota.taken) >= quota.cap), None)
        if full is None:
            _take(job, quotas_of_job)
            return True
        reason = Reason.AT_QUOTA(quota=full.name, cap=full.cap, forge=forge.spec.name)
        if job.blocked_by is not full:
            stop_waiting(job)
            full.waiting.add(job)
            job.blocked_by = full
        _forget_unused(forge, quotas_of_job)
    if job.refusal != reason:
        job.refusal = reason
        state.decisions.append(Decision(state.now, "job.barred", reason, job=job.id))
    return False


def follow(state: State, forge: ForgeState, job: Job) -> list[Quota]:
    """Release the quotas of a job that is no longer demand, unless it may be using a runner of
    ours.

    Return the quotas that now have room.
    """
    ours = job.runner in state.runners or (not job.runner and bool(job.quotas))
    pinned = job.state is JobState.QUEUED and job.id in state.pins
    if pinned or (job.state is JobState.RUNNING and ours):
        if not job.quotas:
            _take(job, _quotas_of(forge, job))  # the forge chose it, whatever we would have
        return []
    stop_waiting(job)
    freed, job.quotas, job.refusal = list(job.quotas), (), NO_MESSAGE
    for quota in freed:
        del quota.taken[job.id]
    _forget_unused(forge, freed)
    return freed


def _quotas_of(forge: ForgeState, job: Job) -> list[Quota]:
    repo, spec = job.repo.lower(), forge.spec
    caps = (
        (f"repository {repo}", spec.max_per_repo, "max_per_repo"),
        (f"owner {repo.partition('/')[0]}", spec.max_per_owner, "max_per_owner"),
    )
    return [
        forge.quotas.setdefault(name, Quota(name, cap, key))
        for name, cap, key in caps
        if cap is not None
    ]


def _take(job: Job, quotas_of_job: list[Quota]) -> None:
    stop_waiting(job)
    job.quotas, job.refusal = tuple(quotas_of_job), NO_MESSAGE
    for quota in quotas_of_job:
        quota.taken[job.id] = None


def stop_waiting(job: Job) -> None:
    """Take a job out of the line at the quota that blocks it."""
    if job.blocked_by is not None:
        job.blocked_by.waiting.remove(job)
        job.blocked_by = None


def _forget_unused(forge: ForgeState, quotas_of_job: list[Quota]) -> None:
    for quota in quotas_of_job:
        if not quota.taken and not quota.waiting:
            forge.quotas.pop(quota.name, None)
