"""What an event costs the core with 200 shapes in use, against the same jobs with none.

The real core runs in virtual time, against a forge and a provider that never fail. Jobs come and
go one at a time, so that 400 are always running or queued. The CPU time is that of handling each
event and planning after it, which is all of the work that shapes change. The two sides take turns,
and the figure is the median ratio of their rounds.
"""

from itertools import count, repeat
from math import inf

from benchmarks import Result
from benchmarks._timed_core import TimedWorld, by_turns, compare
from hostler.core.shapes import Amounts, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import PoolSpec, ProviderSpec, Source
from hostler.virtual.records import Job

SHAPES, JOBS, REFUSED = 200, 400, 1000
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


class World(TimedWorld):
    def __init__(self, shaped, max_machines, provider_machines, provider_cpus, refused=0):
        provider = ProviderSpec("box", provider_machines, list_interval=inf)
        if shaped:
            keys = {"shape_keys": Shape._fields, "catalogs": {"small": CATALOG}}
            provider = ProviderSpec("box", list_interval=inf, max_cpus=provider_cpus, **keys)
        offers, rules = {"main": frozenset(["linux"])}, RULES if shaped else None
        pool = PoolSpec("small", (Source("box"),), offers, max_machines, shapes=rules)
        super().__init__(provider, [pool])
        self.labels = map(label, count()) if shaped else repeat("linux")
        for number in range(refused):
            self.announce(Job(f"refused-{number}", frozenset([f"linux/cpu={number}0"])))
        for _ in range(JOBS):
            self.announce(self.new_job(self.next_labels(None)))

    def next_labels(self, ended):
        return [next(self.labels)]


def compared(what, plain, other):
    rounds = by_turns({"plain": plain, "other": other})
    ratio, measured = compare(rounds["other"], rounds["plain"])
    return Result(what, measured, "at most 2", ratio <= 2)


def run(options):
    for case, caps in CASES.items():
        shaped = World(True, *caps)
        yield compared(f"An event with {SHAPES} shapes, {case}", World(False, *caps), shaped)
        assert len(shaped.core.queries.overview().pools[0].shapes) == SHAPES
    caps = CASES["room for all"]
    beside = World(True, *caps, refused=REFUSED)
    yield compared(f"The same beside {REFUSED:,} refused labels", World(False, *caps), beside)
