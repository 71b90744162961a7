"""Machines that wait for room, as pods do for a node autoscaler."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core.reports import JobState, Power
from hostler.core.spec import ProviderSpec
from tests.core.world import World, pool


class Clusters(World):
    """The providers in `growing` find room for a machine only once it has waited `WAIT`."""

    WAIT = 500.0

    def __init__(self, *pools, growing=("a",), waiting=Power.NO_CAPACITY, **keys):
        self.growing, self.waiting, self.placed_at = growing, waiting, {}
        super().__init__(*pools, **keys)

    def create(self, action):
        wait = self.WAIT * (action.provider in self.growing)
        self.placed_at[action.machine.id], self.boot = self.now + wait, wait + 20
        return super().create(action)

    def read_machine(self, machine_id):
        seen = super().read_machine(machine_id)
        if seen and self.now < self.placed_at[machine_id]:
            return replace(seen, power=self.waiting, unplaced=True)
        return seen

    def providers_used_for_a_job(self):
        (job,) = self.add_jobs()
        self.wait(2 * self.WAIT)
        assert job.state is JobState.RUNNING
        return [create.provider for create in self.did(a.CreateMachine)]


@pytest.mark.parametrize("calls_home", [True, False])
def test_the_wait_for_room_does_not_count_towards_boot_timeout(calls_home):
    world = Clusters(pool(providers=("a",), boot_timeout=120, calls_home=calls_home))
    assert world.providers_used_for_a_job() == ["a"]


def test_a_job_does_not_wait_while_another_provider_has_room():
    assert Clusters(pool(providers=("a", "b"))).providers_used_for_a_job() == ["a", "b"]


def test_it_waits_if_the_other_provider_is_at_its_cap():
    world = Clusters(pool(providers=("a", "b")), providers=[ProviderSpec("b", max_machines=0)])
    assert world.providers_used_for_a_job() == ["a"]


def test_it_waits_if_its_provider_insists():
    world = Clusters(pool(providers=("a", "b"), boot_timeout=120), waiting=Power.STARTING)
    assert world.providers_used_for_a_job() == ["a"]


def test_two_full_clusters_do_not_pass_a_job_back_and_forth():
    world = Clusters(pool(providers=("a", "b")), growing=("a", "b"))
    assert world.providers_used_for_a_job() == ["a", "b"]
