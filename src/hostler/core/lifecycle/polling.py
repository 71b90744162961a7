"""Schedule the repeating reads of forges and providers, and their retries."""

from math import inf

from hostler.core.accounting import backoff
from hostler.core.actions import ListMachines, ListRunners
from hostler.core.lifecycle import poll_pace
from hostler.core.model.reasons import Message
from hostler.core.model.records import Job
from hostler.core.model.state import ForgeState, Poll, ProviderState, State
from hostler.core.reports import Fault

MIN_READ_GAP = 1.0  # after the last began, however many webhooks ask for one
EXPECTING_INTERVAL = 3.0  # between lists while a removal is awaited
MAX_RETRY_DELAY = 60.0


def list_runners(state: State, forge: ForgeState) -> None:
    if begin(state, forge.listing):
        state.act(ListRunners("look for orphans", forge.spec.name))


def list_machines(state: State, provider: ProviderState) -> None:
    if begin(state, provider.listing):
        state.act(ListMachines("poll", provider.spec.name))


def read_soon(state: State, forge: ForgeState) -> None:
    """Bring the forge's next poll forward, to no sooner than a second after the last."""
    _hasten(state, forge.reading, MIN_READ_GAP)


def note_activity(state: State, forge: ForgeState, job: Job | None) -> None:
    """Quicken the forge's polls, since a job has changed and others tend to follow.

    None stands for a job of one of our runners that the forge has not named.
    """
    if forge.spec.quick_poll >= forge.spec.poll or forge.pace.active_at == state.now:
        return
    if job is None or poll_pace.shows_work(state, forge, job):
        forge.pace.active_at = state.now
        if not forge.reading.in_flight:  # or its end sets the pace
            _hasten(state, forge.reading, poll_pace.interval(state, forge))


def list_soon(state: State, provider: ProviderState, awaited_for: float = 0.0) -> None:
    """Bring the provider's next list forward, because a create or a delete is awaited.

    The longer it has been awaited, the less likely it is to come this moment, so the gap grows.
    """
    gap = max(EXPECTING_INTERVAL, awaited_for / 2)
    _hasten(state, provider.listing, gap)


def apply_intervals(state: State) -> None:
    """Bring forward any read whose interval a new config has shortened."""
    for forge in state.forges.values():
        _hasten(state, forge.reading, forge.spec.poll)
        _hasten(state, forge.listing, forge.spec.sweep_interval)
    for provider in state.providers.values():
        _hasten(state, provider.listing, provider.spec.list_interval)


def succeeded(state: State, poll: Poll, interval: float, problem: Message | None = None) -> None:
    """Schedule the next read. `problem` describes a part of this one that failed."""
    if problem:
        backoff.report(state, poll.problem, problem)
    elif state.problems:
        backoff.clear(state, poll.problem)
    poll.in_flight, poll.failures = False, 0
    poll.due = min(poll.due, poll.began + interval)
    state.timers.set(poll.timer, poll.due)


def failed(state: State, poll: Poll, interval: float, fault: Fault, what: Message | None) -> None:
    """Schedule a retry, and report the problem under `what` unless that is None."""
    poll.in_flight = False
    poll.failures += 1
    wait = backoff.delay(poll.failures, min(interval, 5.0), max(interval, MAX_RETRY_DELAY))
    poll.due = state.now + max(wait, fault.retry_after)
    state.timers.set(poll.timer, poll.due)
    if what:
        problem = backoff.report(state, poll.problem, what.with_detail(fault.message))
        problem.failures, problem.fault = poll.failures, fault.kind.value
        state.save(problem)
        backoff.pause(state, problem, poll.due)


def begin(state: State, poll: Poll) -> bool:
    """Start a read if it is due and none is under way. Return whether it was started."""
    if poll.in_flight or state.stopping or state.wait_until(poll.due, *poll.timer):
        return False
    poll.in_flight, poll.began, poll.due = True, state.now, inf
    return True


def _hasten(state: State, poll: Poll, gap: float) -> None:
    """Make a read due `gap` after the last one began, unless it is backing off."""
    if not poll.failures:
        poll.due = min(poll.due, poll.began + gap)
        if not poll.in_flight:
            state.timers.set(poll.timer, poll.due)
