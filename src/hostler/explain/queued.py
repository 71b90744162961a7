"""Where a queued job stands.

No runner belongs to a job until the forge says so. Here the oldest jobs are taken to get the
runners that are furthest along, which is the order in which forges hand jobs out.
"""

from dataclasses import dataclass, replace

from hostler.core.accounting import claims, indexes
from hostler.core.model.records import Job, Lease, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import ForgeState, PoolState, Queue, Target
from hostler.core.reports import JobState
from hostler.core.scaling import blockers
from hostler.core.scaling.bipartite import Matching
from hostler.explain import labels, pool_blockers, problem_advice
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, duration, quote, sentence

LONG_LISTEN = 3.0  # times the forge's settle time: by then it would have handed the job over


@dataclass(frozen=True, slots=True)
class Outlook:
    finding: Finding
    pool: str = ""
    machine: Machine | None = None
    runner: Runner | None = None


def outlook(view: View, job: Job) -> Outlook:
    forge = view.state.forges[job.forge]
    found = _outlook(view, forge, job)
    ordinary = found.finding.cause in (Cause.BOOTING, Cause.RUNNER_START, Cause.NOTICING)
    if unwritable := problem_advice.of_state(view):
        return replace(found, finding=unwritable)
    if (
        reading := problem_advice.of_reading(view, job.forge)
    ) and reading.cause != found.finding.cause:
        if ordinary and forge.reading.failures:  # the runner will need that forge too
            summary = f"{reading.summary} When it was last seen, the job was queued."
            return replace(found, finding=replace(reading, summary=summary))
        summary = f"{found.finding.summary} This may be out of date: {reading.summary}"
        return replace(found, finding=replace(found.finding, summary=summary))
    return found


def _outlook(view: View, forge: ForgeState, job: Job) -> Outlook:
    if not indexes.fitting(forge, job):
        return Outlook(labels.no_pool(forge, job))
    if job.barred:
        return Outlook(_barred(job))
    if job.held_until is not None:
        then = f"hostler tries another in {duration(job.held_until - view.now)}"
        return Outlook(_not_given(job, then))
    if runner := view.state.pins.get(job.id):
        return _with_runner(view, job, runner)
    queue = forge.queues.get(indexes.queue_key(forge, job))
    if queue is None or forge.stale_until > view.now:
        summary = f"hostler is waiting for forge {job.forge} to confirm that it needs a runner."
        return Outlook(Finding(Cause.NOTICING, summary))
    position = _position(forge, queue, job)
    covers = _covers(view, forge, queue, position)
    if position < len(covers):
        return _covered(view, job, *covers[position])
    pools = queue.fits
    if refused := blockers.of_repo(view.state, forge, queue.repo):
        return Outlook(pool_blockers.of_obstacles(view, pools[0], [refused]))
    finding = pool_blockers.combined([pool_blockers.holdup(view, pool, forge) for pool in pools])
    rivals = any(
        other is not queue and pool in other.fits
        for pool in pools
        for served in pool.backlog
        for other in view.state.forges[served].queues.values()
    )
    # Other pools may be ahead under a cap that they share.
    rivals = rivals or any(pool.shares_a_cap for pool in pools)
    among = " among the jobs with its labels" if rivals else ""
    finding = pool_blockers.in_line(finding, position - len(covers) + 1, among)
    return Outlook(finding, pools[0].spec.name if len(pools) == 1 else "")


def _barred(job: Job) -> Finding:
    summary = f"hostler starts nothing for it: {quote(job.barred)}."
    if job.deferred is None:
        advice = f"If it should run here, change `allow` or `deny` of forges.{job.forge}."
        return Finding(Cause.DENIED, summary, advice)
    key = "max_per_repo" if job.deferred.name.startswith("repo") else "max_per_owner"
    advice = f"Wait, or raise forges.{job.forge}.{key}."
    finding = Finding(Cause.SHARE_CAP, sentence(quote(job.barred)), advice)
    return pool_blockers.in_line(finding, job.deferred.deferred.position(job) + 1)


def _not_given(job: Job, then: str) -> Finding:
    earlier = f"{count(job.strikes, 'runner')} listened in vain, and " if job.strikes else ""
    summary = f"Forge {job.forge} lists it as queued but does not hand it over: {earlier}{then}."
    advice = (
        "Look at the forge for a concurrency group, an approval or a runner group that holds it."
    )
    return Finding(Cause.NOT_GIVEN, summary, advice)


def _position(forge: ForgeState, queue: Queue, job: Job) -> int:
    if not job.counted:
        return queue.jobs.position(job)
    ahead = sum(
        other.counted and other.state is JobState.QUEUED and other.labels == job.labels
        for other in forge.jobs.values()
        if other.place < job.place
    )
    return min(ahead, len(queue.jobs) - 1)


Cover = Runner | Lease | None  # None: a runner that has taken a job which is still listed


def _covers(
    view: View, forge: ForgeState, queue: Queue, position: int
) -> list[tuple[PoolState, Cover]]:
    """What there is for the queue's jobs, the furthest along first, up to this position."""
    claimed = claims.by_target(view.state, forge)
    taken: dict[Target, list[Cover]] = {target: [None] * n for target, n in claimed.items()}
    runners: dict[Target, list[Cover]] = {}
    leases: dict[Target, list[Cover]] = {}
    for target, cover in forge.covers.items():
        ours = [*cover.wanted.values(), *cover.spare.values()]
        ours.sort(key=lambda runner: (runner.state is not RunnerState.LISTENING, runner.since))
        runners[target], leases[target] = list(ours), list(cover.waiting)
    matching = Matching(forge, None)
    limits: dict[Target, int] = {}
    found: list[tuple[PoolState, Cover]] = []
    earlier: list[tuple[PoolState, Cover]] = []
    for stage in (taken, runners, leases):
        for target, some in stage.items():
            limits[target] = limits.get(target, 0) + len(some)
        matching.fill(limits)
        gained = len(queue.jobs) - matching.unmatched.get(queue, 0) - len(found)
        likely = sorted(queue.targets, key=lambda each: queue not in matching.flow.get(each, ()))
        # It may have gained by another queue's moving on, and then has a cover that that had.
        own = [(each[0], cover) for each in likely for cover in stage.get(each, ())]
        found += [*own, *reversed(earlier)][:gained]
        earlier += own
        if len(found) > position:
            break
    return found


def _covered(view: View, job: Job, pool: PoolState, cover: Cover) -> Outlook:
    name = pool.spec.name
    if cover is None:
        summary = f"A runner in pool {name} has just taken a job, most likely this one."
        return Outlook(Finding(Cause.RUNNER_START, summary), name)
    if isinstance(cover, Runner):
        return _with_runner(view, job, cover)
    machine = pool_blockers.coming_for(pool, cover)
    if machine is None:
        return Outlook(pool_blockers.holdup(view, pool, None), name)
    finding = pool_blockers.on_the_way(view, pool, machine, job.forge)
    if job.strikes and finding.cause is Cause.BOOTING:
        finding = _not_given(job, "another is on its way")
    return Outlook(finding, name, machine)


def _with_runner(view: View, job: Job, runner: Runner) -> Outlook:
    state = view.state
    machine, pool = state.machines[runner.machine], state.pools[runner.pool]
    listening = runner.state is RunnerState.LISTENING
    since = max(runner.since, job.since)
    doing = "listening" if listening else runner.state.value
    progress = f"a runner has been {doing} on {machine.id} for {view.age(since)}"
    overdue = view.now - since > LONG_LISTEN * state.forges[job.forge].spec.settle
    if listening and overdue:
        finding = _not_given(job, progress)
    elif job.strikes:
        finding = _not_given(job, "another is being tried")
    elif trouble := (
        problem_advice.of_runners(view, job.forge, runner.pool)
        or problem_advice.of_repo(view, job.forge, runner.repo)
    ):
        finding = replace(trouble, summary=f"{trouble.summary} Trying again: {progress}.")
    elif machine.state in (MachineState.CREATING, MachineState.BOOTING):
        finding = pool_blockers.on_the_way(view, pool, machine)
    else:
        finding = Finding(Cause.RUNNER_START, f"Nothing has gone wrong: {progress}.")
    return Outlook(finding, runner.pool, machine, runner)
