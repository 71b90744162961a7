"""What the forecast is told."""

from hostler.core.model import Job, Machine
from hostler.core.state import PoolState, State


def job_moved(state: State, job: Job) -> None:
    return None


def caller_came(state: State, pool: PoolState) -> None:
    return None


def machine_ready(state: State, machine: Machine) -> None:
    return None
