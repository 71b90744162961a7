"""Choose how often to poll a forge for jobs: quickly while people are at work, and else at rest.

Jobs come in sessions, so the time since any job last changed says how soon the next may come. A job
that only stays queued or running is no sign of anyone at work.
"""

from hostler.core.model.state import ForgeState, State
from hostler.core.reports import Fault, FaultKind

QUIET_SHARE = 1 / 120  # of the time since a job last changed: 1 s after two minutes
LOAD_SHARE = 0.1  # of the time, at most, that the forge spends on quick polls
AFTER_THROTTLING = 3600.0  # for which a forge that has limited our rate gets no quick polls


def interval(state: State, forge: ForgeState) -> float:
    """Return the time from the start of the last poll to that of the next."""
    spec, pace = forge.spec, forge.pace
    if state.now < pace.throttled_at + AFTER_THROTTLING:
        return spec.poll
    quiet_for = state.now - pace.active_at
    # One slow poll is no sign of a long list, since it may have had a new run to read.
    cost = min(pace.durations)
    return min(spec.poll, max(spec.quick_poll, quiet_for * QUIET_SHARE, cost / LOAD_SHARE))


def note_poll(state: State, forge: ForgeState) -> None:
    """Note how long the poll took that has just ended."""
    forge.pace.durations = forge.pace.durations[-1], state.now - forge.reading.began


def note_fault(state: State, forge: ForgeState, fault: Fault) -> None:
    if fault.kind is FaultKind.THROTTLED:
        forge.pace.throttled_at = state.now
