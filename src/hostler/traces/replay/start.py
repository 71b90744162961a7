"""Settles what `tune` starts from: the pool and its boot time. It says where each came from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from hostler.config import Config
from hostler.core.model.records import Machine
from hostler.errors import ConfigError, StateError
from hostler.explain.words import count
from hostler.store import History
from hostler.traces.replay.specs import UNCAPPED, Fleet
from hostler.traces.replay.tuning import Study
from hostler.traces.trace_file import TraceJob

RECENT_BOOTS = 100


@dataclass(frozen=True, slots=True)
class Start:
    study: Study
    is_named: bool  # whether the pool has the name that it has in the user's config
    boot_measured: bool
    assumptions: list[str]


def busiest_pool(fleet: Fleet, jobs: list[TraceJob]) -> str | None:
    """Return the pool that gets the most jobs, or None if none fits any."""
    taken = Counter[str]()
    for labels, number in Counter(map(fleet.labels, jobs)).items():
        taken.update(dict.fromkeys(fleet.first_choices(labels), number))

    def rank(name: str) -> tuple[int, float]:
        return -taken[name], min(source.price for source in fleet.spec.pools[name].sources)

    return min(taken, key=rank, default=None)


def booted(state: str, pool: str | None = None) -> list[Machine]:
    """Return the last machines that got ready, of one pool or of any. There may be no state."""
    try:
        history = History.read_only(state)
        found = history.records("machine", "pool", [pool]) if pool else history.ended("machine")
    except (StateError, ConfigError):
        return []
    ready = [each for each in found if isinstance(each, Machine) and each.ready_at is not None]
    return sorted(ready, key=lambda machine: machine.created_at)[-RECENT_BOOTS:]


def start_from(study: Study, config: Config | None, is_boot_given: bool, is_named: bool) -> Start:
    """Give the study its pool's measured boot time, unless one was given.

    `config` may have only its [server] table, if the study's pool is not one of its own.
    """
    machines = booted(config.server.state, study.pool) if config and not is_boot_given else []
    if machines:
        boot = round(median((m.ready_at or 0.0) - m.created_at for m in machines), 1)
        study = replace(study, timing=replace(study.timing, boot=max(0.0, boot)))
        source = f"as hostler measured on the pool's last {count(len(machines), 'machine')}"
    elif is_boot_given:
        source = "as --boot says"
    else:
        why = (
            "hostler has measured none of this pool"
            if config
            else "no config leads to a measurement"
        )
        source = f"which is assumed, since {why}. Every figure depends on it: give --boot"
    lines = [
        *_pool(study, config, is_named),
        f"Machines boot in {study.timing.boot:g} s, {source}.",
    ]
    return Start(study, is_named, bool(machines), [*lines, _delays(study)])


def _pool(study: Study, config: Config | None, is_named: bool) -> Iterator[str]:
    room, cap = study.fleet.cap(study.pool)
    if config is None or study.fleet.takes_all:
        limit = "no cap" if room >= UNCAPPED else cap
        yield f"One pool of single-use machines is assumed, with {limit}. It takes every job."
        if not is_named:
            yield "Give -c for your own pool and caps, or --pool for its name in the config lines."
        return
    fitting = len(study.estimator().jobs)
    share = "all" if fitting == len(study.jobs) else f"{fitting:,} of the {len(study.jobs):,}"
    yield (
        f'The pool is "{study.pool}" of {config.source}, with {cap}. '
        f"It serves {share} jobs of the trace."
    )
    if others := [name for name in study.fleet.spec.pools if name != study.pool]:
        yield f"To tune another pool, give --pool with one of: {', '.join(others)}."


def _delays(study: Study) -> str:
    poll, start = study.timing.poll, study.timing.start
    seen = f"at a poll every {poll:g} s" if poll else "at once"
    return (
        f"Jobs are taken to be seen {seen}, and runners to start in {start:g} s. "
        "--poll and --start-time change that."
        + " Later stages are queued when their parents end."
        * study.timing.closed_loop
    )
