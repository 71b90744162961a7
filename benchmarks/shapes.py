"""What an event costs the core with 200 shapes in use, against the same jobs with none.

The real core runs in virtual time, against a forge and a provider that never fail. Jobs come and
go one at a time, so that 400 are always running or queued. The CPU time is that of handling each
event and planning after it, which is all of the work that shapes change. The two sides take turns,
and the figure is the median ratio of their rounds.
"""

import time
from collections import deque
from itertools import count
from math import inf
from statistics import median

from benchmarks import Result
from hostler.core import events as e
from hostler.core.reports import Demand, JobState
from hostler.core.shapes import Amounts, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import ForgeSpec, PoolSpec, ProviderSpec, Source, Spec
from hostler.virtual.records import Job
from hostler.virtual.world import FaultlessWorld

SHAPES, JOBS, REFUSED = 200, 400, 1000
ROUNDS, JOBS_IN_ROUND = 21, 100
RULES = ShapeRules(cpu=Amounts(min=1, max=4), ram=Amounts(min=1, max=64))
CATALOG = Catalog(Size(cpu=2, ram=4), limits=(Size(cpu=inf, ram=inf),))
# The caps of the pool and of the provider with no shapes, and the provider's CPUs with them.
CASES = {
    "room for all": (1000, None, None),
    "at the pool's cap": (100, None, None),
    "at the provider's cap": (1000, 100, 250),
}


def label(number):
    return f"linux/cpu={1 + number % 4}/ram={1 + number % SHAPES // 4}"


class World(FaultlessWorld):
    boot = 0.0

    def __init__(self, shaped, max_machines, provider_machines, provider_cpus, refused=0):
        provider = ProviderSpec("box", provider_machines, list_interval=inf)
        if shaped:
            keys = {"shape_keys": Shape._fields, "catalogs": {"small": CATALOG}}
            provider = ProviderSpec("box", list_interval=inf, max_cpus=provider_cpus, **keys)
        offers, rules = {"main": frozenset(["linux"])}, RULES if shaped else None
        pool = PoolSpec("small", (Source("box"),), offers, max_machines, shapes=rules)
        forge = ForgeSpec("main", poll=inf, sweep_interval=inf, recheck_after=inf)
        super().__init__(Spec({"main": forge}, {"box": provider}, {"small": pool}), "bench", 0.0)
        self.shaped, self.numbers = shaped, count()
        self.queued, self.running, self.listening = {}, deque(), []
        self.seconds, self.events = 0.0, 0
        self.tell()
        for number in range(refused):
            self.announce(Job(f"refused-{number}", frozenset([f"linux/cpu={number}0"])))
        for _ in range(JOBS):
            self.arrive()

    def step(self, *events):
        actions = []
        for event in events or [None]:
            began = time.thread_time()
            actions += super().step(*filter(None, [event]))
            self.seconds += time.thread_time() - began
        self.events += len(events)
        return actions

    def announce(self, job):
        self.tell(e.JobsHinted("main", (job.report(),)))

    def arrive(self):
        number = next(self.numbers)
        job = Job(str(number), frozenset([label(number) if self.shaped else "linux"]))
        self.queued.setdefault(job.labels, deque()).append(job)
        self.announce(job)

    def listen(self, runner):
        self.listening.append(runner)
        return super().listen(runner)

    def assign(self):
        events, listening, self.listening = [], self.listening, []
        for runner in listening:
            self.running.append(job := self.queued[runner.labels].popleft())
            events += self.give(job, runner)
            events.append(e.JobsHinted("main", (job.report(),)))
        return events

    def round(self):
        """Return the seconds that an event takes, while so many jobs end and as many arrive."""
        self.seconds, self.events = 0.0, 0
        for _ in range(JOBS_IN_ROUND):
            self.clock.now += 1
            job = self.running.popleft()
            job.state = JobState.DONE
            self.announce(job)
            self.tell(*self.exit(self.runners[job.runner]))
            self.arrive()
        return self.seconds / self.events

    def read_demand(self, action):
        return [e.DemandRead("main", self.clock.now, Demand())]

    def stepped(self, step):
        pass

    def fail_job(self, action):
        raise AssertionError("no job fails here")


def compared(what, plain, other):
    rounds = [(plain.round(), other.round()) for _ in range(ROUNDS)]
    without, with_them = map(median, zip(*rounds, strict=True))
    ratio = median(second / first for first, second in rounds)
    measured = f"{ratio:.2f} times ({with_them * 1e6:.0f} against {without * 1e6:.0f} µs)"
    return Result(what, measured, "at most 2", ratio <= 2)


def run(options):
    for case, caps in CASES.items():
        shaped = World(True, *caps)
        yield compared(f"An event with {SHAPES} shapes, {case}", World(False, *caps), shaped)
        assert len(shaped.core.queries.overview().pools[0].shapes) == SHAPES
    caps = CASES["room for all"]
    beside = World(True, *caps, refused=REFUSED)
    yield compared(f"The same beside {REFUSED:,} refused labels", World(False, *caps), beside)
