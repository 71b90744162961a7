"""Bugs in shapes, in their caps and in growth."""

from dataclasses import replace

from hostler.core import shapes
from hostler.core.accounting import caps, memory_floors, routing, subpools
from hostler.core.handlers import lease_api
from hostler.core.lifecycle import growth, runner_cleanup, unused_subpools
from hostler.core.queries import stalls
from hostler.core.scaling import advertising, yielding
from hostler.core.spec import Source
from hostler.sim.actors.provider import Provider
from hostler.sim.model.forge_profiles import SCALE_SET
from tests.sim.mutation import Mutant, plain, simple


def mutant(*arguments, **settings):
    return Mutant(*arguments, shaped=True, **{"pools": plain, "edit": simple, **settings})


def without_faults(scenario):
    return replace(simple(scenario, reruns=0), faults={})


def with_recurring_jobs(scenario):
    """Every job has the same labels and repository, and they come far apart."""
    first = replace(scenario.jobs[0], duration=2)
    jobs = [replace(first, at=100 * number) for number in range(30)]
    return replace(without_faults(scenario), jobs=jobs)


def with_callers(scenario):
    callers = [(second, pool) for pool in scenario.spec.pools for second in range(12)]
    return replace(without_faults(scenario), callers=callers)


SHAPES = [
    mutant(
        "a machine is counted at its first choice, and its provider falls back to a larger",
        (3,),
        caps.sizes_to_try,
        "if cap is None or not cap.weighs:",
        "if True:",
        first_seed=2,
    ),
    mutant(
        "each shape has its pool's cap to itself",
        (3,),
        caps.add_for_pool,
        "pool.spec.max_machines",
        "1000",
    ),
    mutant(
        "a shape's machines cost nothing",
        (3,),
        Source.price_of,
        "    if size is None:",
        "    if shaped:\n        return 0.0\n    if size is None:",
        pools=lambda pool: plain(pool, daily_budget=0.1),
    ),
    mutant(
        "there is no limit to the shapes in use",
        (3,),
        subpools.is_full,
        ">= rules.max_in_use",
        ">= 256",
    ),
    mutant(
        "each scale set of a menu advertises all of its pool's room",
        (3,),
        advertising._FreeCapacity.take,
        "self._slots.take(advert.pool, count)",
        "self._slots._slots[advert.pool] += count",
        profile=SCALE_SET,
    ),
    mutant(
        "a key that the pool lists may have any value",
        (4,),
        shapes.ShapeRules.refusal,
        "if value not in allowed:",
        "if False:",
    ),
    mutant(
        "the dearest type that fits is tried first",
        (4,),
        shapes.sizes_for,
        "key=_cost)",
        "key=_cost, reverse=True)",
        first_seed=2,
    ),
    mutant(
        "a caller's shape is ignored",
        (4,),
        lease_api._open_pool,
        "if request.shape else pool",
        "if False else pool",
        edit=with_callers,
    ),
    mutant(
        "a shape's runners have their pool's labels too",
        (4,),
        subpools._add,
        "offers=offers if sizes else {},",
        "offers={forge: own.offers[forge] | labels for forge, labels in offers.items()},",
    ),
    mutant(
        "a provider makes a plain machine, whatever it is asked for",
        (4,),
        Provider._choose_size,
        "in machine.choices:",
        "in [self.world.scenario.catalog(self.name).default]:",
    ),
    mutant(
        "a reservation takes no room from other shapes",
        (5,),
        caps.promise,
        "cap.promised = cap.promised.plus(need, change)",
        "pass",
        edit=with_callers,
    ),
    mutant(
        "no room is held for a large job",
        (13,),
        yielding.FreedCapacity._wait,
        "if cap.keeps_holds and",
        "if False and",
        edit=without_faults,
        first_seed=2,
    ),
    mutant(
        "shapes in use keep their places for as long as their jobs keep coming",
        (13,),
        routing._is_behind,
        "other.times[0] < since",
        "False",
        edit=without_faults,
        first_seed=4,
    ),
    mutant(
        "a shape that waits for a place is not let in",
        (9, 11),
        routing.let_in,
        "route(state, pool.deferred[queue], queue)",
        "pass",
        edit=without_faults,
        first_seed=1,
    ),
    mutant(
        "the stall alarm takes no account of held room",
        (15,),
        stalls._Recount._growth,
        "if any(other is not own for cap in own.capped for other in cap.holds):",
        "if False:",
        edit=without_faults,
    ),
    mutant(
        "what a pull request needed holds for every run",
        (4,),
        memory_floors.record,
        "job.origin is Origin.REPOSITORY",
        "True",
        edit=with_recurring_jobs,
        first_seed=6,
    ),
    mutant(
        "a job grows fourfold",
        (4,),
        memory_floors.more_than,
        "had * factor",
        "had * 2 * factor",
        edit=without_faults,
    ),
    mutant(
        "a job is run again at its pool's limit",
        (10,),
        growth.grow,
        "if not ram:",
        "if False:",
        edit=without_faults,
        first_seed=7,
    ),
    mutant(
        "a job that runs out of memory is run again any number of times",
        (10,),
        runner_cleanup.deregistered,
        "growth.MAX_RERUNS",
        "100",
        edit=without_faults,
        first_seed=12,
    ),
    mutant(
        "a job that has grown is not run again",
        (11,),
        runner_cleanup.deregistered,
        "growth.MAX_RERUNS",
        "0",
        edit=without_faults,
    ),
    Mutant(
        "idle machines go for a place, though another comes free in the same step",
        (7,),
        unused_subpools.frees_a_place,
        "return True",
        "return False",
        first_seed=30001505,
        fenced=True,
        shaped=True,
    ),
]
