"""Add shapes to a scenario: catalogues, caps, rules, and the jobs and callers that ask for them."""

from dataclasses import replace

from hostler.core.reports import Origin
from hostler.core.shapes import Amounts, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import Labels, PoolSpec, ProviderSpec, Spec
from hostler.sim.model.faults import SHAPE_FAULTS, Dice
from hostler.sim.model.scenario import MAX_FAULT_RATE, Arrival, Scenario, Work
from hostler.sim.model.shape_facts import MALFORMED, SHAPES, scale_sets

TYPES = (
    Size("small", 1, 2, 100, "x64", price=1.0),
    Size("medium", 2, 4, 100, "x64", price=1.8),
    Size("highmem", 2, 16, 100, "x64", price=3.0),
    Size("large", 4, 8, 100, "x64", price=3.5),
    Size("xlarge", 8, 32, 100, "x64", price=7.0),
    Size("arm", 2, 4, 100, "arm64", price=1.5),
    Size("gpu", 4, 16, 100, "x64", gpu=1, price=9.0),
    Size("small", 1, 2, 100, "x64", spot=True, price=0.3),
    Size("medium", 2, 4, 100, "x64", spot=True, price=0.6),
)
CLOUD = Catalog(TYPES[0], TYPES)
CLUSTER = Catalog(Size("", 1, 1, arch="x64"), limits=(Size("", 16, 64, 100, "x64", gpu=1),))
HOST = Catalog(CLUSTER.default, limits=(Size("", 8, 16, arch="x64"),), host_cpu=8, host_ram=16)
COMMON = ("cpu=1", "cpu=2", "cpu=4", "cpu=8", "cpu=2/ram=4", "ram=2", "ram=8")
MENUS = (("cpu=2",), ("cpu=4", "cpu=1"), ("cpu=2/ram=4", "cpu=4", "ram=8"))
ORIGINS = (Origin.REPOSITORY, Origin.REPOSITORY, Origin.PULL_REQUEST, Origin.UNKNOWN)


def has_shapes(seed: int) -> bool:
    return seed % 4 == 1


def with_shapes(scenario: Scenario, dice: Dice, faults: float) -> Scenario:
    """Give the first pool shapes, and most others. `dice` is not the one that drew the scenario."""
    spec = scenario.spec
    providers = {name: _provider(dice, each, spec) for name, each in spec.providers.items()}
    spec = replace(spec, providers=providers)
    pools = {
        name: _pool(dice, pool, spec) if not number or dice.chance(0.6) else pool
        for number, (name, pool) in enumerate(spec.pools.items())
    }
    spec = replace(spec, pools=pools)
    usual = [dice.pick(COMMON if dice.chance(0.6) else list(SHAPES)) for _ in range(4)]
    rates = {
        fault: min(MAX_FAULT_RATE, faults * rate)
        for fault, rate in SHAPE_FAULTS.items()
        if scenario.faults and dice.chance(0.5)
    }
    return replace(
        scenario,
        spec=spec,
        jobs=_workload(dice, scenario, spec, usual),
        faults=scenario.faults | rates,
        caller_shapes={
            number: f"{pools[pool].labels[0]}/{_text(dice, usual)}"
            for number, (_, pool) in enumerate(scenario.callers)
            if pools[pool].shapes and dice.chance(0.6)
        },
        shaped=True,
    )


def _provider(dice: Dice, provider: ProviderSpec, spec: Spec) -> ProviderSpec:
    if provider.name != next(iter(spec.providers)) and dice.chance(0.2):
        return provider  # it makes no shapes
    catalog = dice.pick((CLOUD, CLOUD, CLUSTER, HOST))
    keys = tuple(key for key in Shape._fields if key != "image" or dice.chance(0.8))
    users = (p for p in spec.pools.values() if any(s.provider == provider.name for s in p.sources))
    return replace(
        provider,
        shape_keys=keys,
        catalogs={pool.name: catalog for pool in users},
        max_cpus=dice.pick((None, None, 6, 8, 16)),
        max_ram=dice.pick((None, None, None, 16, 32)),
    )


def _rules(dice: Dice, menu: tuple[Shape, ...]) -> ShapeRules:
    return ShapeRules(
        cpu=dice.pick((Amounts((1, 2, 4, 8)), Amounts((1, 2, 4)), Amounts(min=0.5, max=8))),
        ram=dice.pick((Amounts((2, 4, 8)), Amounts(min=0.5, max=6), Amounts(min=0.5, max=32))),
        disk=dice.pick((None, Amounts(max=100))),
        arch=dice.pick(((), ("x64", "arm64"))),
        gpu=dice.pick((None, Amounts((0, 1)))),
        spot=dice.pick(((), (True, False))),
        image=dice.pick(({}, {"node": "node:22"}, {"node": "node:24"})),
        menu=menu,
        max_in_use=dice.pick((1, 2, 3, 256, 256, 256)),
    )


def _pool(dice: Dice, pool: PoolSpec, spec: Spec) -> PoolSpec:
    declaring = [name for name in pool.offers if spec.forges[name].advertises]
    menu = dice.pick(MENUS) if declaring else ()
    labels = [f"{pool.name}/{text}" for text in menu]
    sources = tuple(
        source
        if CLOUD in spec.providers[source.provider].catalogs.values()
        else replace(source, cpu_price=source.price / 2)
        for source in pool.sources
    )
    return replace(
        pool,
        sources=sources,
        shapes=_rules(dice, tuple(SHAPES[text] for text in menu)),
        labels=tuple(sorted(set[str]().union(*pool.offers.values()))),
        menu_offers={label: dict.fromkeys(declaring, frozenset([label])) for label in labels},
        grow_on_oom=dice.chance(0.5),
    )


def _text(dice: Dice, usual: list[str]) -> str:
    return dice.pick(usual if dice.chance(0.9) else dice.pick((MALFORMED, list(SHAPES))))


def _workload(dice: Dice, scenario: Scenario, spec: Spec, usual: list[str]) -> list[Arrival]:
    """Give most jobs a shape and some a need for memory. In some worlds they come as a stream."""
    span, streams = max(job.at for job in scenario.jobs), dice.chance(0.4)
    hungry = dice.pick((0.0, 0.1, 0.3))
    needs = {name: dice.pick((1.5, 3, 7, 100)) for name in ("build", "link")}
    jobs = []
    for number, job in enumerate(scenario.jobs):
        at = dice.between(0, span) if streams else job.at
        job = replace(job, at=at, labels=_labels(dice, job, spec, usual))
        if dice.chance(hungry):
            name = dice.pick(list(needs))
            job = replace(job, work=Work(name, f"run{number}", dice.pick(ORIGINS), needs[name]))
        jobs.append(job)
    return jobs


def _labels(dice: Dice, job: Arrival, spec: Spec, usual: list[str]) -> Labels:
    if dice.chance(0.3):
        return job.labels
    first, *others = sorted(job.labels)
    if spec.forges[job.forge].advertises:
        return dice.pick(list(scale_sets(spec.pools[first], job.forge).values()))
    if dice.chance(0.02):
        others.append(f"{first}/ram=2")  # a second shape
    return frozenset([f"{first}/{_text(dice, usual)}", *others])


def reshaped(dice: Dice, spec: Spec, first: Spec) -> Spec:
    """Return the config after an edit to do with shapes, or with a catalogue lost or read."""
    pools, providers = dict(spec.pools), dict(spec.providers)
    name = dice.pick([name for name, pool in first.pools.items() if pool.shapes])
    provider = providers[dice.pick(first.pools[name].sources).provider]
    edit = dice.pick(("rules", "rules", "growth", "none", "cap", "catalog"))
    if edit == "catalog":
        catalogs = {} if provider.catalogs else first.providers[provider.name].catalogs
        providers[provider.name] = replace(provider, catalogs=catalogs)
    elif edit == "cap" and provider.shape_keys:
        cpus, ram = dice.pick((None, 2, 4, 12)), dice.pick((None, 8, 32))
        providers[provider.name] = replace(provider, max_cpus=cpus, max_ram=ram)
    elif pool := pools.get(name):
        if edit == "none":
            pools[name] = replace(pool, shapes=None, menu_offers={}, grow_on_oom=False)
        elif edit == "growth" and pool.shapes:
            pools[name] = replace(pool, grow_on_oom=not pool.grow_on_oom)
        else:
            pools[name] = replace(
                pool, shapes=_rules(dice, pool.shapes.menu if pool.shapes else ())
            )
    return replace(spec, providers=providers, pools=pools)
