"""Handle a forge's polls, webhook notifications and counts of jobs."""

from dataclasses import replace

from hostler.core import events as e
from hostler.core.accounting import claims
from hostler.core.handlers import forge_runners
from hostler.core.lifecycle import (
    job_states,
    jobs,
    overlapping_forges,
    poll_pace,
    polling,
    unassigned_jobs,
)
from hostler.core.model.ids import spell
from hostler.core.model.reasons import Reason
from hostler.core.model.records import NEVER, Job
from hostler.core.model.state import ForgeState, State
from hostler.core.reports import Fault, JobReport, JobState
from hostler.core.spec import Labels
from hostler.core.warm import announced, next_stage
from hostler.core.warm.forecast import learning

FORGOTTEN_AFTER = 86400.0  # with no word of a job
MAX_COUNTED = 100_000


def notified(state: State, event: e.JobsHinted) -> None:
    """Apply a webhook's jobs. Poll soon if it names none, or contradicts what is known."""
    forge = state.forges.get(event.forge)
    if forge is not None:
        agreed = [jobs.apply_notification(state, forge, report) for report in event.jobs]
        if not agreed or not all(agreed):
            polling.read_soon(state, forge)


def read_ahead(state: State, event: e.JobsRead) -> None:
    """Apply the first jobs of a long poll."""
    if forge := state.forges.get(event.forge):
        _shown(state, forge, event.jobs, event.began)


def _shown(state: State, forge: ForgeState, reports: tuple[JobReport, ...], began: float) -> None:
    for report in reports:
        job = jobs.apply_read(state, forge, report, began)
        job.listed_at = began
        if report.state is JobState.RUNNING:
            job.disputed_at = None


def read(state: State, event: e.DemandRead) -> None:
    """Apply a poll: update the jobs that it shows, and draw conclusions about those
    that it lacks.
    """
    forge = state.forges.get(event.forge)
    if forge is None:
        return
    demand, began = event.demand, event.began
    _shown(state, forge, demand.jobs, began)
    for job in announced.listed(state, forge, demand.blocked):
        next_stage.job_moved(state, job)
        learning.job_moved(state, job)
    unread = set(demand.unread)
    for job in [job for job in forge.jobs.values() if job.listed_at < began > job.seen_at]:
        read = job.repo not in unread
        _unlisted(
            state, forge, job, read and demand.queued_complete, read and demand.running_complete
        )
    if forge.same_server:
        overlapping_forges.review(state, forge, began)
    forge_runners.observe_listed(state, demand.runners, began)
    forge.complete = demand.queued_complete
    if forge.complete:
        forge.complete_at = began
    if demand.running_complete and not unread:
        forge.all_running_at = began
    if forge.claims or forge.departures:
        claims.drop(state, forge, began if forge.complete else claims.all_read_at(state, forge))
    _end_startup_wait(state, forge)
    unassigned_jobs.check(state, forge)
    problem = Reason.READ_IN_PART(demand.problem, forge=event.forge) if demand.problem else None
    poll_pace.note_poll(state, forge, in_part=problem is not None)
    polling.succeeded(state, forge.reading, poll_pace.interval(state, forge), problem)


def read_failed(state: State, forge: ForgeState, fault: Fault) -> None:
    """Schedule a retry of the poll. What was believed about the jobs stands."""
    name = forge.spec.name
    claims.drop(state, forge, state.now - claims.LIMIT)
    _end_startup_wait(state, forge)
    what = Reason.CANNOT_READ_FORGE(forge=name)
    polling.failed(state, forge.reading, forge.spec.poll, fault, what)


def _end_startup_wait(state: State, forge: ForgeState) -> None:
    """Let the pools scale again that waited for the first poll after a restart."""
    if forge.stale_until != NEVER:
        forge.stale_until = NEVER
        state.replan_each(forge.pools)


def _unlisted(
    state: State, forge: ForgeState, job: Job, all_queued: bool, all_running: bool
) -> None:
    """Handle a job that a poll lacks. Only a complete list says that it has moved on."""
    if job.anonymous:
        return
    if job.state is JobState.QUEUED and all_queued and not job.counted:
        job_states.move(state, forge, job, JobState.DONE if all_running else JobState.RUNNING)
    elif (job.state is JobState.RUNNING and all_running and not job.counted) or (
        state.deadline(max(job.seen_at, job.since), FORGOTTEN_AFTER) < state.now
    ):
        jobs.missing(state, forge, job)


def counted(state: State, event: e.DemandCounted) -> None:
    """Apply a count of waiting jobs, from a forge that does not list them."""
    forge = state.forges.get(event.forge)
    if forge is None:
        return
    for report in event.jobs:
        jobs.apply_notification(state, forge, report)
    for labels, count in event.waiting.items():
        _resize(state, forge, labels, max(0, min(count, MAX_COUNTED)))
    claims.drop(state, forge, state.now - forge.spec.settle)


def _resize(state: State, forge: ForgeState, labels: Labels, count: int) -> None:
    """Keep one anonymous job for each job in a count.

    The oldest stay, with their missed assignments. A count also falls when a pool advertises less,
    so the misses of a job that is dropped pass to the next one that comes.
    """
    anonymous_jobs = forge.anonymous.setdefault(labels, [])
    while len(anonymous_jobs) > count:
        if (job := anonymous_jobs.pop()).missed_assignments:
            forge.uncounted[labels] = replace(job)
        job_states.move(state, forge, job, JobState.DONE)
    name, now = forge.spec.name, state.now
    while len(anonymous_jobs) < count:
        job = Job(f"{name}/~{spell(state.ids.serial())}", name, "", JobState.QUEUED, now, now)
        job.labels, job.anonymous = labels, True
        job_states.move(state, forge, job, JobState.QUEUED)
        anonymous_jobs.append(job)
        if earlier := forge.uncounted.pop(labels, None):
            unassigned_jobs.inherit(state, forge, job, earlier)
