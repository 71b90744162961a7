"""What an event costs the core at a shared cap, with many pools, and with many sets of labels.

The real core runs in virtual time, against a forge and a provider that never fail. Each pool has
jobs waiting throughout. Every second one job ends and another arrives, the forge gives each new
runner the oldest job that it fits, and machines take some seconds to boot and to go. The CPU time
is that of handling each event and planning after it. The worlds take turns, and each figure is the
median ratio of their rounds: for all events together, and for the kind of event that fares worst.
"""

from itertools import cycle
from math import inf
from random import Random

from benchmarks import Result
from benchmarks._timed_core import ANY, TimedWorld, by_turns, compare
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import PoolSpec, ProviderSpec, Source

TARGET = 3
POOLS = (100, 200, 1000)
RUNNING, QUEUED = 2, 3  # jobs for each pool
SHARED_JOBS, CPUS = 3, (1, 2, 3)
FULL, SHARED = "every pool at its own cap", f"{SHARED_JOBS} jobs fit every pool"
FORGE_CAP = "at the forge's max_runners"
MACHINE_CAP, CPU_CAP = "at the provider's max_machines", "at the provider's max_cpus"
CASES = (FULL, SHARED, FORGE_CAP, MACHINE_CAP, CPU_CAP)
EVERY_POOL = frozenset(["linux"])
FEW_SETS, MANY_SETS, SET_MACHINES = 10, 1000, 100
SETTLED = 600  # the first machines are made together, so their timers all run out in one step


def pool(name, labels, max_machines):
    offers = {"main": frozenset(labels)}
    return PoolSpec(name, (Source("box"),), offers, max_machines, boot_timeout=20.61)


class World(TimedWorld):
    # Odd times keep timers from running out in the step of an event.
    boot, delete_time, jobs_in_round = 2.37, 1.13, 40

    def fill(self, label_sets):
        self.announce(*map(self.new_job, label_sets))
        self.wait(SETTLED)

    def oldest(self, label_sets):
        queues = filter(None, map(self.queued.get, label_sets))
        queue = min(queues, key=lambda queue: int(queue[0].id), default=None)
        return queue.popleft() if queue else None


class ManyPools(World):
    """Pools that each have a label of their own, and one in common."""

    def __init__(self, count, case):
        names, running = [f"p{number}" for number in range(count)], RUNNING * count
        own_cap = RUNNING if case in (FULL, SHARED) else 100
        caps = {"max_machines": running} if case == MACHINE_CAP else {}
        if case == CPU_CAP:
            sizes = (Catalog(Size(cpu=cpus, ram=4)) for cpus in cycle(CPUS))
            catalogs = dict(zip(names, sizes, strict=False))
            caps = {"max_cpus": running * sum(CPUS) / len(CPUS), "catalogs": catalogs}
        super().__init__(
            ProviderSpec("box", list_interval=inf, **caps),
            [pool(name, ("linux", name), own_cap) for name in names],
            running if case == FORGE_CAP else None,
        )
        self.shared, self.turns = SHARED_JOBS * (case == SHARED), cycle([True] + [False] * 9)
        label_sets = [[name] for name in names] * (RUNNING + QUEUED)
        Random(0).shuffle(waiting := label_sets[running:])
        self.fill(label_sets[:running])
        self.fill([EVERY_POOL] * self.shared + waiting)

    def next_labels(self, ended):
        if len(self.queued[EVERY_POOL]) < self.shared:
            return EVERY_POOL
        return [self.runners[ended.runner].pool]

    def job_for(self, runner):
        """One runner in ten gets a job that fits every pool, whatever its age."""
        own = [] if next(self.turns) and self.queued[EVERY_POOL] else [frozenset([runner.pool])]
        return self.oldest([EVERY_POOL, *own])


class ManyLabelSets(World):
    """Pools that have ten labels, and twice as many queued jobs as `MANY_SETS`."""

    def __init__(self, pools, count):
        labels = [f"l{bit}" for bit in range(10)]
        super().__init__(
            ProviderSpec("box", list_interval=inf),
            [pool(f"p{number}", labels, SET_MACHINES // pools) for number in range(pools)],
        )
        sets = [[x for bit, x in enumerate(labels) if n + 1 >> bit & 1] for n in range(count)]
        self.fill(sets * (2 * MANY_SETS // count))

    def job_for(self, runner):
        return self.oldest(self.queued)


def compared(what, rounds, against):
    ratio, measured = compare(rounds, against)
    yield Result(what, measured, f"at most {TARGET}", ratio <= TARGET)
    kinds = {kind for each in rounds for kind in each if kind != ANY}
    ratio, measured, kind = max((*compare(rounds, against, kind), kind) for kind in kinds)
    yield Result(f"  at worst, when {kind}", measured, f"at most {TARGET}", ratio <= TARGET)


def run(options):
    for case in CASES:
        worlds = {(n, each): ManyPools(n, each) for n in POOLS for each in {FULL: 0, case: 0}}
        rounds, few, many = by_turns(worlds), POOLS[0], POOLS[-1]
        what = f"{many:,} pools against {few}, {case}"
        yield from compared(what, rounds[many, case], rounds[few, case])
        for count in POOLS if case != FULL else ():
            what = f"{count:,} pools, {case}, against their own caps alone"
            yield from compared(what, rounds[count, case], rounds[count, FULL])
    for pools in (1, 20):
        rounds = by_turns({count: ManyLabelSets(pools, count) for count in (FEW_SETS, MANY_SETS)})
        what = f"{MANY_SETS:,} sets of labels against {FEW_SETS}, in {pools} of the pools"
        yield from compared(what, rounds[MANY_SETS], rounds[FEW_SETS])
