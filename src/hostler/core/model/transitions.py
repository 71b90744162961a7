"""Every move that a record may make. Any other is a bug, and raises."""

from collections.abc import Mapping
from enum import StrEnum

from hostler.core.model.records import LeaseState as L
from hostler.core.model.records import MachineState as M
from hostler.core.model.records import RunnerState as R

MACHINE: Mapping[M, tuple[M, ...]] = {
    M.CREATING: (M.BOOTING, M.READY, M.DRAINING, M.GONE),
    M.BOOTING: (M.READY, M.DRAINING, M.GONE),
    M.READY: (M.SUSPENDING, M.DRAINING, M.DELETING, M.GONE),
    M.SUSPENDING: (M.SUSPENDED, M.DRAINING, M.GONE),
    M.SUSPENDED: (M.RESUMING, M.DRAINING, M.DELETING, M.GONE),
    M.RESUMING: (M.READY, M.DRAINING, M.GONE),
    M.DRAINING: (M.DELETING, M.GONE),
    M.DELETING: (M.GONE,),
    M.GONE: (),
}

LEASE: Mapping[L, tuple[L, ...]] = {
    L.RESERVED: (L.WAITING, L.ENDED),
    L.WAITING: (L.HELD, L.ENDED),
    L.HELD: (L.WAITING, L.SUSPENDED, L.RELEASING, L.ENDED),
    L.SUSPENDED: (L.HELD, L.RELEASING, L.ENDED),
    L.RELEASING: (L.ENDED,),
    L.ENDED: (),
}

RUNNER: Mapping[R, tuple[R, ...]] = {
    R.REGISTERING: (R.STARTING, R.FINISHED),
    R.STARTING: (R.LISTENING, R.RETIRING, R.WORKING, R.FINISHED),
    R.LISTENING: (R.RETIRING, R.WORKING, R.FINISHED),
    R.RETIRING: (R.WORKING, R.FINISHED),
    R.WORKING: (R.FINISHED,),
    R.FINISHED: (),
}


class IllegalMove(AssertionError):
    def __init__(self, record_id: str, old: StrEnum, new: StrEnum) -> None:
        super().__init__(f"{record_id} cannot go from {old} to {new}")
