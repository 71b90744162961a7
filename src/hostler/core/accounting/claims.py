"""Keep a job that has just started from being counted twice.

A guest reports that its runner has a job before the forge says which one, and the forge may go on
listing that job as queued. So the runner *claims* one queued job, and no other runner is started
for it.

A job may also leave the queue with no word of its runner. Such a *departure* settles one claim.
Otherwise that claim would go on to stand for another job, which really waits.
"""

from math import inf

from hostler.core.model.records import Cleanup, Job, Runner, RunnerState
from hostler.core.model.state import Claim, Departure, ForgeState, Queue, State, Target
from hostler.core.reports import CANCELLED

LIMIT = 300.0  # where no complete read ever comes
REPORT_LAG = 30.0  # the longest that a guest's word of a job is expected after the forge's


def claim(state: State, runner: Runner) -> None:
    """Note that the runner has taken a job, and that nothing says which."""
    forge = state.forges[runner.forge]
    if runner.job or runner.pin or runner.id in forge.claims:
        return
    made = Claim(runner.subpool, state.now, runner.repo)
    # It cannot have taken a job that left before the runner could run.
    machine = state.machines[runner.machine]
    ran_from = runner.created_at if machine.calls_home else machine.ready_at or machine.created_at
    for left in forge.departures.values():
        recent = left.at >= max(ran_from, state.now - REPORT_LAG)
        if recent and left.settled is None and (made.pool, made.repo) in left.targets:
            left.settled, runner.claim_settled = (runner.id, made), True
            state.save(runner)
            return
    forge.claims[runner.id] = made


def departed(state: State, forge: ForgeState, job: Job, queue: Queue) -> None:
    """Note that a job has left its queue with no runner named, and settle a claim with it."""
    if job.conclusion in (*CANCELLED, "skipped") or not queue.takers:
        return
    targets = frozenset((pool.spec.name, repo) for pool, repo in queue.takers)
    left = forge.departures[job.id] = Departure(state.now, targets)
    for name, made in forge.claims.items():
        if (made.pool, made.repo) in targets:
            left.settled = name, made
            _settle(state, forge, name)
            return


def identified(state: State, forge: ForgeState, job: Job, name: str) -> None:
    """Drop any claim or departure that guessed at a job whose runner the forge has now named."""
    if made := forge.claims.pop(name, None):
        state.rematch(forge, state.pools[made.pool])
    left = forge.departures.pop(job.id, None)
    if left is None or left.settled is None or left.settled[0] == name:
        return
    other, made = left.settled
    runner = state.runners.get(other)
    if runner is not None and not runner.job and made.at >= forge.complete_at:
        forge.claims[other], runner.claim_settled = made, False
        state.save(runner)
        state.rematch(forge, state.pools[made.pool])


def by_target(state: State, forge: ForgeState) -> dict[Target, int]:
    """Count the forge's claims by pool and repository."""
    counts: dict[Target, int] = {}
    for made in forge.claims.values():
        target = state.pools[made.pool], made.repo
        counts[target] = counts.get(target, 0) + 1
    return counts


def all_read_at(state: State, forge: ForgeState) -> float:
    """Return the time before which claims are settled, because every queued job was read since."""
    times = [job.read_at for queue in forge.queues.values() if queue.takers for job in queue.jobs]
    return max(min(state.now - forge.spec.settle, *times, inf), state.now - LIMIT)


def drop(state: State, forge: ForgeState, made_before: float) -> None:
    """Forget the claims that a read has settled, and the departures that can settle none."""
    for key in [key for key, left in forge.departures.items() if left.at < state.now - REPORT_LAG]:
        del forge.departures[key]
    for name in [name for name, made in forge.claims.items() if made.at < made_before]:
        _settle(state, forge, name)


def _settle(state: State, forge: ForgeState, name: str) -> None:
    state.rematch(forge, state.pools[forge.claims.pop(name).pool])
    runner = state.runners.get(name)
    if runner is not None and runner.state is RunnerState.WORKING and not runner.job:
        runner.claim_settled = True
        state.save(runner)
        runner.needs_refresh = True  # its job may have been cancelled before we ever saw it run
        state.review_runner(runner)
    elif runner is not None and runner.cleanup is Cleanup.AWAIT_END:
        state.review_runner(runner)
