"""Whose jobs count as demand: allow and deny lists, and caps per owner and per repository.

The forge picks the job that a runner gets, so the caps limit what we start, not what can run.
The lists hold because they make every pool of the forge a fenced one.
"""

from hostler.core.accounting.fences import refusal
from hostler.core.model.records import Decision, Job
from hostler.core.model.state import ForgeState, Share, State
from hostler.core.reports import JobState


def admit(state: State, forge: ForgeState, job: Job) -> bool:
    """Give a queued job a place under its caps, or else file it to wait for one."""
    if job.shares:
        return True
    reason = refusal(forge.spec, job.repo)
    if not reason:
        shares = _shares(forge, job)
        full = next((share for share in shares if len(share.taken) >= share.cap), None)
        if full is None:
            _take(job, shares)
            return True
        reason = f"{full.name} is at its cap of {full.cap} jobs on forge {forge.spec.name}"
        if job.deferred is not full:
            undefer(job)
            full.deferred.add(job)
            job.deferred = full
        _forget_unused(forge, shares)
    if job.barred != reason:
        job.barred = reason
        state.decisions.append(Decision(state.now, "job.barred", reason, job=job.id))
    return False


def follow(state: State, forge: ForgeState, job: Job) -> list[Share]:
    """Keep the place of a job that is no longer demand only while it may be using our runner.

    Returns the shares that now have room.
    """
    ours = job.runner in state.runners or (not job.runner and bool(job.shares))
    pinned = job.state is JobState.QUEUED and job.id in state.pins
    if pinned or (job.state is JobState.RUNNING and ours):
        if not job.shares:
            _take(job, _shares(forge, job))  # the forge chose it, whatever we would have
        return []
    undefer(job)
    freed, job.shares, job.barred = list(job.shares), (), ""
    for share in freed:
        del share.taken[job.id]
    _forget_unused(forge, freed)
    return freed


def _shares(forge: ForgeState, job: Job) -> list[Share]:
    repo, spec = job.repo.lower(), forge.spec
    caps = (
        (f"repository {repo}", spec.max_per_repo),
        (f"owner {repo.partition('/')[0]}", spec.max_per_owner),
    )
    return [
        forge.shares.setdefault(name, Share(name, cap)) for name, cap in caps if cap is not None
    ]


def _take(job: Job, shares: list[Share]) -> None:
    undefer(job)
    job.shares, job.barred = tuple(shares), ""
    for share in shares:
        share.taken[job.id] = None


def undefer(job: Job) -> None:
    if job.deferred is not None:
        job.deferred.deferred.remove(job)
        job.deferred = None


def _forget_unused(forge: ForgeState, shares: list[Share]) -> None:
    for share in shares:
        if not share.taken and not share.deferred:
            forge.shares.pop(share.name, None)
