"""Bugs that would leak a rebuilt server, pay for it in vain, or take it from a job."""

from dataclasses import replace

from hostler.core.lifecycle import rebuilds
from hostler.core.scaling import scale_down
from tests.sim.mutation import Mutant, plain, simple


def rebuilding(scenario):
    scenario, keys = simple(scenario), {"billing_period": 200 * scenario.pace, "can_rebuild": True}
    providers = {name: replace(each, **keys) for name, each in scenario.spec.providers.items()}
    return replace(scenario, spec=replace(scenario.spec, providers=providers))


def mutant(*arguments):
    def idles_long(pool):
        warm = plain(pool).warm
        return plain(pool, warm=replace(warm, rule=replace(warm.rule, idle_time=400)))

    return Mutant(*arguments, pools=idles_long, edit=rebuilding)


REBUILDS = [
    mutant(
        "a rebuilt machine waits out its idle time, into the next period",
        (6,),
        scale_down._remove_rebuilt,
        "list(pool.rebuilt.values())",
        "()",
    ),
    mutant(
        "a rebuild is taken to start a new period",
        (6, 7),
        rebuilds.rebuild,
        "billing.began(old)",
        "state.now",
    ),
    mutant(
        "a server whose rebuild has failed is forgotten",
        (7, 11),
        rebuilds.give_up,
        "draining.drain(state, machine, Reason.REBUILD_FAILED(cause), warning=True)",
        "mutations.move_machine(state, machine, Trigger.NOT_CREATED, Reason.REBUILD_FAILED())",
    ),
]
