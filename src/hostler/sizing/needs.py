"""Work out the CPUs and memory that a job's runs call for.

Only a run's mean use of its CPUs is known, and not how that was spread. But it can have had all of
N CPUs busy for at most its CPU time over N, which bounds what another number of them changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hostler.core.sizes import GB
from hostler.sizing.runs import Run

MIN_RUNS = 5
HEADROOM = 1.25  # over the highest peak of memory
TIGHT = 0.9  # of its memory: a job that peaks above this gets more
WORTH_SHRINKING = 0.75  # of its memory: a smaller cut is not worth an edit
SATURATED = 0.8  # of its CPUs, on average
WORTH_HURRYING = 60.0  # seconds; a shorter job gets no more CPUs
IDLE = 0.5  # the most of its new CPUs that a job may use, if it is to have fewer
MAX_SLOWDOWN = 0.25  # at worst, with fewer CPUs

CPU_STEPS = tuple(float(2**power) for power in range(11))
RAM_STEPS = (0.5, *(step * 2.0**power for power in range(14) for step in (1, 1.5)))


class Need(NamedTuple):
    cpu: float
    ram: float  # in GB, with headroom, and not yet rounded
    reasons: tuple[str, ...] = ()


def step_up(value: float, steps: Sequence[float]) -> float:
    return next((step for step in steps if step >= value), steps[-1])


def mean_cpus(runs: Sequence[Run]) -> float | None:
    timed = [run.usage for run in runs if run.usage.cpu_seconds is not None]
    seconds = sum(usage.seconds for usage in timed)
    return sum(usage.cpu_seconds or 0.0 for usage in timed) / seconds if seconds else None


def extra_time(run: Run, cpus: float) -> float:
    """Return the most seconds that a run would lose with so many CPUs or, if negative, gain."""
    if not (run.size.cpu and cpus):
        return 0.0
    busy = min((run.usage.cpu_seconds or 0.0) / run.size.cpu, run.usage.seconds)
    return busy * (run.size.cpu / cpus - 1)


def of(runs: Sequence[Run], present: Run) -> Need | None:
    """Return what a job on the `present` run's machine needs, or None if it has too few runs.

    One kill is evidence enough, unless the pool's own machines have become larger since.
    """
    has = present.size
    whole = [run for run in runs if not run.out_of_memory]
    killed = [run for run in runs if run.out_of_memory]
    telling = any(run.size.ram >= has.ram or run.shape != present.shape for run in killed)
    if len(whole) < MIN_RUNS and not telling:
        return None
    ram, for_ram = _memory(whole, has.ram, max((run.size.ram for run in killed), default=0.0))
    cpu, for_cpu = _cpus([run for run in whole if run.size.cpu == has.cpu], has.cpu)
    return Need(cpu, ram, tuple(filter(None, (for_ram, for_cpu))))


def _memory(whole: Sequence[Run], has: float, killed_at: float) -> tuple[float, str]:
    peak = max((run.usage.peak_memory or 0 for run in whole), default=0) / GB
    enough = max(HEADROOM * peak, 2 * killed_at)  # a killed run's peak shows only its limit
    if killed_at >= has:
        return enough, "it has run out of memory"
    if peak > TIGHT * has:
        return enough, "it comes close to its memory limit"
    if len(whole) >= MIN_RUNS and step_up(enough, RAM_STEPS) <= WORTH_SHRINKING * has:
        return enough, "it leaves memory unused"
    return has, ""


def _cpus(runs: Sequence[Run], has: float) -> tuple[float, str]:
    if len(runs) < MIN_RUNS:
        return has, ""
    seconds = sum(run.usage.seconds for run in runs) / len(runs)
    if (mean_cpus(runs) or 0.0) >= SATURATED * has and seconds >= WORTH_HURRYING:
        return step_up(2 * has, CPU_STEPS), "it keeps its CPUs busy"
    for cpus in (step for step in CPU_STEPS if step < has):
        if all(_would_do_with(run, cpus) for run in runs):
            return cpus, "it leaves CPUs idle"
    return has, ""


def _would_do_with(run: Run, cpus: float) -> bool:
    idle = (run.usage.cpu_seconds or 0.0) <= IDLE * cpus * run.usage.seconds
    return idle and extra_time(run, cpus) <= MAX_SLOWDOWN * run.usage.seconds
