"""Add stages to a scenario: jobs that wait for others, `next_stage`, and quick polls."""

from dataclasses import replace

from hostler.core.spec import PoolSpec
from hostler.sim.model.faults import Dice
from hostler.sim.model.scenario import Arrival, Scenario

FIRST_STAGED = 40_000_000


def has_stages(seed: int) -> bool:
    return seed >= FIRST_STAGED


def with_stages(scenario: Scenario, dice: Dice) -> Scenario:
    """Chain most jobs into runs. `dice` is not the one that drew the scenario."""
    spec = scenario.spec
    forges = {
        name: replace(forge, quick_poll=dice.pick((0.2, 1.0)) * scenario.pace)
        if scenario.profiles[name].cordon == "label"  # Gitea and Forgejo
        else forge
        for name, forge in spec.forges.items()
    }
    pools = {name: _pool(dice, pool) for name, pool in spec.pools.items()}
    spec = replace(spec, forges=forges, pools=pools)
    return replace(scenario, spec=spec, jobs=_runs(dice, scenario), staged=True)


def _pool(dice: Dice, pool: PoolSpec) -> PoolSpec:
    if pool.warm.listening or not pool.calls_home:
        return pool
    return replace(pool, warm=replace(pool.warm, next_stage=dice.pick((0, 1, 4, 4))))


def _runs(dice: Dice, scenario: Scenario) -> list[Arrival]:
    """Return the same jobs, some of which now wait for another. A scale set shows no such job."""
    runs, jobs = [], list(scenario.jobs)
    while jobs:
        first = jobs.pop(dice.between(0, len(jobs) - 1))
        if scenario.profiles[first.forge].webhooks != "counts" and not first.work:
            first = _followed(dice, first, jobs, 0.7)
        runs.append(first)
    return runs


def _followed(dice: Dice, job: Arrival, jobs: list[Arrival], chance: float) -> Arrival:
    """Take a next stage for the job out of `jobs`, and perhaps one more after that."""
    alike = [each for each in jobs if each.forge == job.forge and not each.work]
    if not (alike and dice.chance(chance)):
        return job
    stage = [dice.pick(alike) for _ in range(dice.between(1, 5))]
    stage = [jobs.pop(jobs.index(each)) for each in stage if each in jobs]
    last = _followed(dice, stage.pop(), jobs, chance / 2)
    return replace(job, then=(*stage, last))
