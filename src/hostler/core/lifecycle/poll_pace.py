"""Choose how often to poll a forge for jobs: quickly while people are at work, and else at rest.

Jobs come in sessions, so the time since one of ours last changed says how soon the next may come. A
job that only stays queued or running is no sign of anyone at work, and nor is a scheduled one.
"""

from hostler.core.accounting import routing
from hostler.core.model.records import Job
from hostler.core.model.state import ForgeState, State
from hostler.core.reports import Fault, FaultKind

QUIET_SHARE = 1 / 120  # of the time since a job last changed: 1 s after two minutes
LOAD_SHARE = 0.1  # of the time, at most, that a server spends on the quick polls of all its forges
AFTER_THROTTLING = 3600.0  # for which a server that has limited our rate gets no quick polls


def interval(state: State, forge: ForgeState) -> float:
    """Return the time from the start of the last poll to that of the next."""
    if (wanted := _alone(state, forge)) == forge.spec.poll:
        return wanted
    gaps = ((each, _alone(state, each)) for each in (forge, *forge.same_server))
    load = sum(each.pace.cost / gap for each, gap in gaps if gap < each.spec.poll)
    return min(forge.spec.poll, wanted * max(1.0, load / LOAD_SHARE))


def _alone(state: State, forge: ForgeState) -> float:
    """Return the interval that the forge would have with its server to itself."""
    spec, pace = forge.spec, forge.pace
    if pace.read_in_part or state.now < pace.throttled_at + AFTER_THROTTLING:
        return spec.poll
    quiet_for = state.now - pace.active_at
    return min(spec.poll, max(spec.quick_poll, quiet_for * QUIET_SHARE, pace.cost / LOAD_SHARE))


def shows_work(state: State, forge: ForgeState, job: Job) -> bool:
    """Whether a change of this job says that someone is at work whom a pool serves."""
    return not job.scheduled and bool(routing.serving(state, forge, job))


def note_poll(state: State, forge: ForgeState, *, in_part: bool) -> None:
    """Note how long the poll took that has just ended, and whether a part of it failed."""
    pace = forge.pace
    pace.durations = pace.durations[-1], state.now - forge.reading.began
    pace.read_in_part = in_part


def note_fault(state: State, forge: ForgeState, fault: Fault) -> None:
    """Note that any call to the forge has failed."""
    if fault.kind is FaultKind.THROTTLED:
        for each in (forge, *forge.same_server):
            each.pace.throttled_at = state.now
