"""Record problems, and back off from whatever keeps failing.

A problem is a message for the operator under a `ProblemKey`. One that counts failures also blocks
new attempts until its `until`. The delay doubles with each failure in a row, and after two failures
only one attempt at a time is allowed, as a probe.
"""

from collections.abc import Iterable
from math import inf

from hostler.core.model.problem_keys import ProblemKey, ProblemKind
from hostler.core.model.reasons import NO_MESSAGE, Message, Reason
from hostler.core.model.records import NEVER, Decision, Machine, Problem, Runner
from hostler.core.model.state import PoolState, State
from hostler.core.model.structures import Wake
from hostler.core.reports import Fault, FaultKind

MAX_DELAY = 300.0
FORGOTTEN_AFTER = 900.0
MAX_JOBLESS_EXITS = 5  # of runners that end with no job, while no job leaves the queue
# Problems in which each failure uses up a machine.
PAID_KINDS = (ProblemKind.BOOT, ProblemKind.LOST_BEFORE_USE, ProblemKind.RUNNER_START)
FIRST_DELAY = {
    FaultKind.NO_CAPACITY: 15.0,
    FaultKind.THROTTLED: 2.0,
    FaultKind.MISCONFIGURED: 5.0,
    FaultKind.UNAVAILABLE: 1.0,
    FaultKind.OUTCOME_UNKNOWN: 1.0,
}


def delay(failures: int, first: float, longest: float = MAX_DELAY) -> float:
    """Return the delay after so many failures in a row."""
    return min(longest, first * 2.0 ** min(failures - 1, 20))


def report(
    state: State, key: ProblemKey, message: Message, pool: str = "", warning: bool = True
) -> Problem:
    """Record a problem. It is logged when it is new, or when its message has changed."""
    problem = state.problems.get(key)
    if problem is None:
        problem = state.problems[key] = Problem(key, NO_MESSAGE, state.now)
    if problem.message != message:
        problem.message = message
        state.save(problem)
        state.decisions.append(Decision(state.now, "problem", message, pool, warning=warning))
    return problem


def clear(state: State, key: ProblemKey) -> None:
    """End a problem, if it is on record, and replan the pools that it may have held up."""
    problem = state.problems.pop(key, None)
    if problem is not None:
        problem.live = False
        state.save(problem)
        state.timers.cancel((Wake.PROBLEM, key))
        state.decisions.append(
            Decision(state.now, "problem.over", Reason.PROBLEM_OVER(problem.message))
        )
        _replan(state, key)


def fail(
    state: State,
    key: ProblemKey,
    message: Message,
    began: float,
    fault: Fault | None = None,
    of: Machine | Runner | None = None,
) -> None:
    """Count a failed attempt that began at `began`, and start or lengthen its backoff.

    Attempts that were already under way at the last failure count as one with it. With no `fault`,
    the first failure is retried at once, since one bad machine is only bad luck. `of` is the
    machine or runner that failed, whose pool then tries another provider first.
    """
    problem = report(state, key, message, of.subpool if of else "")
    if of is not None and of.provider:
        _owe_a_retry(state, state.pool_of(of), of.provider)
    blame(state, problem, fault)
    if not problem.failures or began >= problem.failed_at:
        problem.failures += 1
        problem.failed_at = state.now
    problem.latest_at = state.now
    state.save(problem)
    if fault is not None:
        wait = max(delay(problem.failures, FIRST_DELAY[fault.kind]), fault.retry_after)
    else:
        wait = delay(problem.failures, 1.0) if problem.failures > 1 else 0.0
    pause(state, problem, state.now + max(wait, _paid_delay(state, problem)))
    _replan(state, key)


def _owe_a_retry(state: State, pool: PoolState, provider: str) -> None:
    pool.memory.retries = min(retries(state, pool) + 1, max(1, pool.spec.max_machines))
    pool.memory.failed_on[provider] = state.now
    state.remember(pool)


def retries(state: State, pool: PoolState) -> int:
    """Return how many of the pool's next machines replace failed ones.

    Those go to another provider if they can.
    """
    memory = pool.memory
    recent = memory.retries and max(memory.failed_on.values()) > state.now - FORGOTTEN_AFTER
    return memory.retries if recent else 0


def retried(state: State, pool: PoolState) -> None:
    """Note that one of the pool's failed machines has been replaced."""
    if pool.memory.retries:
        pool.memory.retries -= 1
        state.remember(pool)


def _paid_delay(state: State, problem: Problem) -> float:
    """Return a longer delay where each try pays for a billing period, up to that period."""
    key = problem.id
    if key.kind not in PAID_KINDS or problem.failures < 2 or problem.fault == FaultKind.NO_CAPACITY:
        return 0.0
    providers = [key.provider]
    if key.kind is ProblemKind.RUNNER_START:  # it holds up the runners on all the pool's providers
        pool = state.pools.get(key.pool)
        providers = [source.provider for source in pool.spec.sources] if pool else []
    specs = (state.providers[name].spec for name in providers if name in state.providers)
    period = min((spec.billing_period for spec in specs), default=0.0)
    return delay(problem.failures - 1, period / 16, period)


def shorten(state: State, problem: Problem) -> None:
    """Cut a billing period's delay to the usual maximum, since a reload may have
    fixed the cause.
    """
    if problem.id.kind in PAID_KINDS:
        cut_short(state, problem, problem.failed_at + MAX_DELAY)


def cut_short(state: State, problem: Problem, until: float) -> None:
    """Bring the end of a backoff forward to `until`."""
    until = max(until, state.now)
    if until < problem.until:
        problem.until = until
        state.save(problem)
        state.timers.set((Wake.PROBLEM, problem.id), until)


def failed_at(state: State, keys: Iterable[ProblemKey]) -> float:
    """Return when the last of these failed, leaving out any that has worked since."""
    found = filter(None, map(state.problems.get, keys))
    return max((problem.latest_at for problem in found if problem.failures), default=NEVER)


def blame(state: State, problem: Problem, fault: Fault | None) -> None:
    """Record the kind of a problem's latest adapter error, on which the advice depends."""
    kind = fault.kind.value if fault else ""
    if problem.fault != kind:
        problem.fault = kind
        state.save(problem)


def pause(state: State, problem: Problem, until: float) -> None:
    """Extend a backoff to `until`, and set the timer that ends or forgets it."""
    if until > problem.until:
        problem.until = until
        state.save(problem)
    if not state.wait_until(problem.until, Wake.PROBLEM, problem.id):
        state.wait_until(problem.until + FORGOTTEN_AFTER, Wake.PROBLEM, problem.id)


def attempts_allowed(state: State, keys: tuple[ProblemKey, ...]) -> float:
    """Return how many attempts may begin now: none, one probe, or any number."""
    allowed = inf
    for key in keys:
        problem = state.problems.get(key)
        if problem is not None:
            if problem.until > state.now:
                return 0
            if problem.failures > 1:
                allowed = 1.0
    return allowed


def spend(state: State, keys: tuple[ProblemKey, ...]) -> None:
    """Note that an attempt begins.

    After a probe, the next waits for its outcome or another delay.
    """
    for key in keys:
        problem = state.problems.get(key)
        if problem is not None and problem.failures > 1:
            wait = max(delay(problem.failures, 10.0), _paid_delay(state, problem))
            pause(state, problem, state.now + wait)


def blocking(state: State, keys: tuple[ProblemKey, ...]) -> Problem | None:
    """Return the first of these problems whose backoff has not run out."""
    found = (state.problems.get(key) for key in keys)
    return next((problem for problem in found if problem and problem.until > state.now), None)


def review(state: State, problem: Problem) -> None:
    """Act on a problem's timer: allow the next attempt, or forget a problem that is long past."""
    if not problem.until or state.wait_until(problem.until, Wake.PROBLEM, problem.id):
        return
    if problem.failures and state.wait_until(
        problem.until + FORGOTTEN_AFTER, Wake.PROBLEM, problem.id
    ):
        _replan(state, problem.id)
    else:
        clear(state, problem.id)


def create_confirmed(state: State, machine: Machine) -> None:
    """End or shorten the create backoff, since a machine has turned out to exist."""
    problem = state.problems.get(ProblemKind.CREATE(machine.subpool, machine.provider))
    if problem is not None and machine.created_at > problem.failed_at:
        clear(state, problem.id)
    elif problem is not None and problem.fault == FaultKind.OUTCOME_UNKNOWN:
        cut_short(state, problem, problem.failed_at + delay(problem.failures, 1.0))


def count_jobless(state: State, runner: Runner) -> None:
    """Count a runner that ended with no sign of a job.

    Runners that were under way at the last such end count as one with it.
    """
    rows = state.forges[runner.forge].jobless
    count, last_at = rows.get(runner.subpool, (0, NEVER))
    if runner.created_at >= last_at:
        rows[runner.subpool] = count + 1, state.now


def too_many_jobless(state: State, runner: Runner) -> bool:
    """Whether so many runners in a row had no job that the pool's runners must be failing."""
    count, _ = state.forges[runner.forge].jobless.get(runner.subpool, (0, NEVER))
    return count >= MAX_JOBLESS_EXITS


def retry_later(state: State, record: Machine | Runner, fault: Fault) -> None:
    """Delay the next call about one machine or runner, after a failed one."""
    record.call_failures += 1
    wait = delay(record.call_failures, FIRST_DELAY[fault.kind], longest=120.0)
    record.next_call_at = state.now + max(wait, fault.retry_after)


def _replan(state: State, key: ProblemKey) -> None:
    """Replan the pool that a problem names, and whoever is next at its caps, or else all pools."""
    if key.pool and (pool := state.pools.get(key.pool)):
        state.replan_each(pool.with_subpools)
        state.due_caps.update(dict.fromkeys(pool.capped))
    else:
        state.replan_each(state.pools.values())
