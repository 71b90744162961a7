"""Run seeds, on several cores if asked, and sum up their outcomes."""

import gc
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from math import inf

from hostler.core.sizes import Catalog
from hostler.sim.checks.coverage import Coverage
from hostler.sim.model.faults import Dice
from hostler.sim.model.fences import with_fences
from hostler.sim.model.invariants import INVARIANTS, Violation
from hostler.sim.model.scenario import Scenario, draw
from hostler.sim.model.shapes import has_shapes, with_shapes
from hostler.sim.model.stages import has_stages, with_stages
from hostler.sim.run import World

TIMELINE = 40
SEEDS_AT_A_TIME = 20
BATCH = 2000  # seeds handed to the workers at once, which bounds memory
FORGE_OPTIONS = (
    "max_runners", "reruns", "allow", "deny", "max_per_owner", "max_per_repo", "exit_allowance",
    "deaf_after", "quick_poll",
)  # fmt: skip
PROVIDER_OPTIONS = (
    "can_suspend",
    "billing_period",
    "can_rebuild",
    "create_rate",
    "max_cpus",
    "max_ram",
)
WARM_OPTIONS = ("min_suspended", "wait_cost", "next_stage")
POOL_OPTIONS = ("max_age", "daily_budget", "keep_failed", "heartbeat", "create_rate", "grow_on_oom")


@dataclass(frozen=True, slots=True)
class Failure:
    seed: int
    digest: str
    invariant: int
    rule: str
    message: str
    setting: list[str]
    timeline: list[str]


@dataclass(frozen=True, slots=True)
class Outcome:
    digest: str
    jobs: int
    callers: int
    machines: int
    steps: int
    seconds: float
    faults: Counter[str]
    coverage: Coverage
    failure: Failure | None


@dataclass(slots=True)
class Summary:
    seeds: int = 0
    jobs: int = 0
    callers: int = 0
    machines: int = 0
    steps: int = 0
    simulated_s: float = 0.0
    faults: Counter[str] = field(default_factory=Counter)
    coverage: Coverage = field(default_factory=Coverage.empty)
    digest: str = ""
    failure: Failure | None = None  # the first
    failed: list[tuple[int, int, str]] = field(default_factory=list)  # seed, invariant, message

    def add(self, outcome: Outcome) -> None:
        self.seeds += 1
        self.jobs += outcome.jobs
        self.callers += outcome.callers
        self.machines += outcome.machines
        self.steps += outcome.steps
        self.simulated_s += outcome.seconds
        self.faults.update(outcome.faults)
        self.coverage.add(outcome.coverage)
        self.digest = _chained(self.digest, outcome.digest)
        if failure := outcome.failure:
            self.failure = self.failure or failure
            self.failed.append((failure.seed, failure.invariant, failure.message.splitlines()[-1]))


def _chained(so_far: str, digest: str) -> str:
    return blake2b(f"{so_far}{digest}".encode(), digest_size=16).hexdigest()


@contextmanager
def _collecting_once() -> Iterator[None]:
    """Turn off garbage collection for a run, which keeps nearly all that it allocates."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collecting_once()
def run_seed(seed: int, faults: float = 1, timeline: int = TIMELINE) -> Outcome:
    """Run one seed. An exception from the core counts as a violation of invariant 0."""
    dice = Dice(seed)
    scenario = with_fences(draw(dice, faults), Dice(2 * seed + 1))
    if has_shapes(seed):
        scenario = with_shapes(scenario, Dice(3 * seed + 2), faults)
    if has_stages(seed):
        scenario = with_stages(scenario, Dice(5 * seed + 3))
    world = World(scenario, dice)
    failure = None
    try:
        world.run()
    except Exception as error:
        broken = error if isinstance(error, Violation) else Violation(0, traceback.format_exc())
        lines = world.trail.timeline(timeline, broken.about)
        rule, setting = INVARIANTS[broken.invariant], _describe(world.scenario)
        digest = _chained("", world.trail.digest())
        failure = Failure(seed, digest, broken.invariant, rule, str(broken), setting, lines)
    return Outcome(
        world.trail.digest(),
        sum(len(forge.jobs) for forge in world.forges.values()),
        len(world.scenario.callers),
        sum(machine.sent for machine in world.machines.values()),
        world.controller.steps,
        world.clock.now - world.began_at,
        dice.injected,
        world.coverage,
        failure,
    )


def outcomes(
    seeds: range, faults: float = 1, workers: int = 1, timeline: int = TIMELINE
) -> Iterator[Outcome]:
    """Yield the outcomes in the order of the seeds, however many workers there are."""
    run = partial(run_seed, faults=faults, timeline=timeline)
    workers = min(workers, len(seeds) // SEEDS_AT_A_TIME)
    if workers <= 1:
        yield from map(run, seeds)
        return
    pool = ProcessPoolExecutor(workers)
    try:
        for first in range(0, len(seeds), BATCH):
            yield from pool.map(run, seeds[first : first + BATCH], chunksize=SEEDS_AT_A_TIME)
    finally:
        pool.shutdown(cancel_futures=True)


def summarize(results: Iterator[Outcome], keep_going: bool = False) -> Summary:
    summary = Summary()
    for outcome in results:
        summary.add(outcome)
        if outcome.failure and not keep_going:
            break
    return summary


def _unusual(spec: object, names: tuple[str, ...]) -> str:
    values = ((name, getattr(spec, name)) for name in names)
    return "".join(f", {name} {value}" for name, value in values if value and value != inf)


def _makes(catalog: Catalog | None) -> str:
    if catalog is None:
        return ""
    sizes = ", fixed types" if catalog.types else ", any size"
    return sizes + _unusual(catalog, ("host_cpu", "host_ram"))


def _describe(scenario: Scenario) -> list[str]:
    spec = scenario.spec
    return [
        *(
            f"forge {f.name}: like {scenario.profiles[f.name].name}, poll {f.poll} s, "
            f"settle {f.settle} s{_unusual(f, FORGE_OPTIONS)}"
            for f in spec.forges.values()
        ),
        *(
            f"provider {p.name}: cap {p.max_machines}, horizon {p.horizon} s"
            f"{_unusual(p, PROVIDER_OPTIONS)}{_makes(scenario.catalog(p.name))}"
            for p in spec.providers.values()
        ),
        *(
            f"pool {p.name}: on {'+'.join(s.provider for s in p.sources)} for "
            f"{' '.join(f + '=' + '+'.join(sorted(labels)) for f, labels in p.offers.items())}, "
            f"cap {p.max_machines}, {p.slots} slots, {p.max_uses} uses, "
            f"{'calls' if p.calls_home else 'cannot call'} home, min_idle {p.warm.rule.min_idle}"
            f"{' listening' * p.warm.listening}{' with shifts' * bool(p.warm.timetable)}, "
            f"idle_time {p.warm.rule.idle_time} s, boot_timeout {p.boot_timeout} s, "
            f"max_job_time {p.max_job_time} s, grace {p.grace} s, "
            f"confirmation {p.idle_confirmation} s or {p.agentless_confirmation} s"
            f"{_unusual(p.warm, WARM_OPTIONS)}{_unusual(p, POOL_OPTIONS)}"
            f"{f', {p.shapes.max_in_use} shapes of {p.shapes}' if p.shapes else ''}"
            for p in spec.pools.values()
        ),
        f"faults: {', '.join(scenario.faults) or 'none'}",
    ]
