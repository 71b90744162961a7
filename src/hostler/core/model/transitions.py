"""The state machines of machines, leases and runners, as tables.

Each table maps a state and a trigger to the next state. `accounting/mutations.py` makes every
move through them, and any other move is a bug that raises `IllegalMove`. The diagrams in
docs/internals/states.md are generated from these tables.
"""

from collections.abc import Mapping
from enum import Enum, StrEnum
from typing import TypeVar

from hostler.core.model.records import LeaseState as L
from hostler.core.model.records import MachineState as M
from hostler.core.model.records import Retirement
from hostler.core.model.records import RunnerState as R

S = TypeVar("S", bound=StrEnum)


class Trigger(Enum):
    """What moves a record on. Each value is the label of its arrows in the diagrams."""

    __hash__ = object.__hash__  # an Enum's own is slow, and every move looks one up

    CREATED = "the provider has it"
    NOT_CREATED = "its create is dropped or refused"
    CAME_ONLINE = "it comes online"
    SUSPEND = "suspend"
    SUSPENDED = "the provider has suspended it"
    RESUME = "resume"
    DRAIN = "it is drained"
    EMPTIED = "its last lease has ended"
    SCALE_DOWN = "it is scaled down"
    REBUILT = "its server is rebuilt as a new machine"
    CONFIRMED_GONE = "the provider no longer has it"

    ACQUIRE = "its caller asks for the slot"
    PLACED = "it gets a slot"
    REQUEUE = "it gives up its machine"
    RELEASE = "it ends, and its slot must be cleared"
    END = "it ends"

    REGISTERED = "the forge has registered it"
    RETIRE = "it is retired"
    GOT_JOB = "it has a job"
    FINISH = "it exits, or its machine goes"

    CORDONED = "the forge accepts the cordon"
    VANISHED = "the forge no longer has it"
    STOP_SENT = "its guest is told to stop it"
    REOPENED = "it comes online after an early cordon"


T = Trigger
Table = Mapping[S, Mapping[Trigger, S]]

_REMOVAL = {T.DRAIN: M.DRAINING, T.CONFIRMED_GONE: M.GONE}
MACHINE: Table[M] = {
    M.CREATING: {T.CREATED: M.BOOTING, T.CAME_ONLINE: M.READY, T.NOT_CREATED: M.GONE, **_REMOVAL},
    M.BOOTING: {T.CAME_ONLINE: M.READY, **_REMOVAL},
    M.READY: {T.SUSPEND: M.SUSPENDING, T.SCALE_DOWN: M.DELETING, T.REBUILT: M.GONE, **_REMOVAL},
    M.SUSPENDING: {T.SUSPENDED: M.SUSPENDED, **_REMOVAL},
    M.SUSPENDED: {T.RESUME: M.RESUMING, T.SCALE_DOWN: M.DELETING, **_REMOVAL},
    M.RESUMING: {T.CAME_ONLINE: M.READY, **_REMOVAL},
    M.DRAINING: {
        T.EMPTIED: M.DELETING,
        T.SCALE_DOWN: M.DELETING,  # a failed machine that was being kept
        T.NOT_CREATED: M.GONE,
        T.CONFIRMED_GONE: M.GONE,
    },
    M.DELETING: {T.CONFIRMED_GONE: M.GONE},
    M.GONE: {},
}

LEASE: Table[L] = {
    L.RESERVED: {T.ACQUIRE: L.WAITING, T.END: L.ENDED},
    L.WAITING: {T.PLACED: L.HELD, T.END: L.ENDED},
    L.HELD: {T.REQUEUE: L.WAITING, T.SUSPEND: L.SUSPENDED, T.RELEASE: L.RELEASING, T.END: L.ENDED},
    L.SUSPENDED: {T.RESUME: L.HELD, T.RELEASE: L.RELEASING, T.END: L.ENDED},
    L.RELEASING: {T.END: L.ENDED},
    L.ENDED: {},
}

_JOB_OR_END = {T.GOT_JOB: R.WORKING, T.FINISH: R.FINISHED}
RUNNER: Table[R] = {
    R.REGISTERING: {T.REGISTERED: R.STARTING, T.FINISH: R.FINISHED},
    R.STARTING: {T.CAME_ONLINE: R.LISTENING, T.RETIRE: R.RETIRING, **_JOB_OR_END},
    R.LISTENING: {T.RETIRE: R.RETIRING, **_JOB_OR_END},
    R.RETIRING: _JOB_OR_END,
    R.WORKING: {T.FINISH: R.FINISHED},
    R.FINISHED: {},
}

_REOPEN = {T.REOPENED: Retirement.OPEN}
RETIREMENT: Table[Retirement] = {
    Retirement.OPEN: {T.CORDONED: Retirement.CORDONED, T.VANISHED: Retirement.VANISHED, **_REOPEN},
    Retirement.CORDONED: {T.STOP_SENT: Retirement.STOPPING, **_REOPEN},
    Retirement.VANISHED: {T.STOP_SENT: Retirement.STOPPING_VANISHED, **_REOPEN},
    # After a restart the stop is sent again.
    Retirement.STOPPING: {T.STOP_SENT: Retirement.STOPPING, **_REOPEN},
    Retirement.STOPPING_VANISHED: {T.STOP_SENT: Retirement.STOPPING_VANISHED, **_REOPEN},
}


class IllegalMove(AssertionError):
    """A trigger came in a state whose table has no move for it."""


def follow(table: Table[S], record_id: str, state: S, trigger: Trigger) -> S:
    """Return the state that the trigger leads to."""
    if (to := table[state].get(trigger)) is None:
        raise IllegalMove(f"{record_id} is {state}, and has no move for {trigger.name}")
    return to
