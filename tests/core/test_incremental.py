"""Planning only what has changed gives what planning everything would."""

from random import Random

import pytest

from hostler.core.engine import Core
from hostler.core.reports import JobState
from hostler.core.spec import ForgeSpec, ProviderSpec
from hostler.sim.campaign import run_seed
from tests.core import recount
from tests.core.world import World, pool

LABELS = "abcd"


class CheckedWorld(World):
    def stepped(self, step):
        super().stepped(step)
        recount.check(self.state)
        leases = set(self.state.leases)
        self.state.replan_each(self.state.pools.values())
        assert not self.core.plan(self.now).actions
        assert set(self.state.leases) == leases


def random_world(dice):
    pools = [
        pool(
            f"p{number}",
            labels=(f"p{number}", *dice.sample(LABELS, dice.randint(0, 2))),
            forges=dice.choice([("main",), ("main",), ("main", "other")]),
            providers=(dice.choice(["box", "box", "cloud"]),),
            max_machines=dice.randint(1, 3),
            **dice.choice(
                [{}, {}, {"slots": 2, "max_uses": 0}, {"min_idle": 1, "listening": True}]
            ),
        )
        for number in range(8)
    ]
    return CheckedWorld(
        *pools,
        providers=[ProviderSpec("box", max_machines=dice.choice([None, 3, 8]))],
        forges=[ForgeSpec("main", max_runners=dice.choice([None, 3, 8]))],
        boot=5.0,
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_step_leaves_nothing_to_do_in_the_pools_that_it_left_out(seed):
    dice = Random(seed)
    world = random_world(dice)
    for _ in range(60):
        spec = dice.choice(list(world.spec.pools.values()))
        forge, offer = dice.choice(list(spec.offers.items()))
        world.queue(dice.randint(1, 2), labels=[dice.choice(sorted(offer))], forge=forge)
        job = dice.choice(list(world.jobs.values()))
        if job.state is JobState.QUEUED and dice.random() < 0.3:
            world.cancel(job)
        running = [job for job in world.jobs.values() if job.state is JobState.RUNNING]
        world.finish(*dice.sample(running, min(len(running), dice.randint(0, 2))))
        world.wait(dice.choice([0, 1, 4]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 5, 9, 13, 2, 3])
def test_the_indexes_agree_with_a_recount_among_faults_shapes_and_fences(seed, monkeypatch):
    plan = Core.plan

    def checked(core, now):
        step = plan(core, now)
        recount.check(core.state)
        return step

    monkeypatch.setattr(Core, "plan", checked)
    assert run_seed(seed).failure is None
