"""Questions about one machine: who uses it, and why an idle one is kept."""

from enum import Enum, StrEnum, auto

from hostler.core.model.records import CALLERS, Lease, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import State


class Use(StrEnum):
    """What a machine's slots are doing. With several uses, the first of these names it."""

    BUSY = "busy"
    WAITING = "waiting for a job"
    STOPPING = "stopping a runner"
    IDLE = "idle"


class Idleness(Enum):
    """What keeps an idle machine, under the rules of `scaling/scale_down.py`."""

    FALLBACK = auto()  # no machine of its pool's new config is ready yet
    WARM = auto()
    RESERVED = auto()
    SURPLUS = auto()  # only `idle_time`, or a billing period that is paid for


def occupants(state: State, machine: Machine) -> list[tuple[Lease, Runner | None]]:
    leases = state.leases_on.get(machine.id, {}).values()
    return [(lease, state.runner_of.get(lease.id)) for lease in leases]


def use_of(state: State, machine: Machine) -> Use:
    uses = {_use(runner) for _, runner in occupants(state, machine)}
    return next((use for use in Use if use in uses), Use.IDLE)


def _use(runner: Runner | None) -> Use:
    if runner is None:
        return Use.BUSY  # with a caller's lease
    if runner.is_stopping or (runner.state is RunnerState.RETIRING and not runner.was_busy):
        return Use.STOPPING
    return Use.BUSY if runner.state is RunnerState.WORKING or runner.was_busy else Use.WAITING


def idleness(state: State, machine: Machine) -> Idleness:
    pool = state.pool_of(machine)
    without_it = pool.supply - len(pool.waiting) - machine.contribution.supply
    if machine.fallback:
        return Idleness.FALLBACK
    if not machine.dedicated_to and without_it < pool.level.keep:
        return Idleness.WARM
    if without_it < pool.reserved and machine.dedicated_to in ("", CALLERS):
        return Idleness.RESERVED
    return Idleness.SURPLUS


def is_kept(machine: Machine) -> bool:
    return machine.state is MachineState.DRAINING and bool(machine.kept_until)
