"""A used-up machine whose hour is paid for is rebuilt as a clean one."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.accounting import budget
from hostler.core.reports import JobState, Power, Sighting
from hostler.core.spec import ProviderSpec, Source
from hostler.errors import MachineNotFound
from tests.core.world import World, fault, pool

HOUR = 3600
HOURLY = ProviderSpec("box", billing_period=HOUR, can_rebuild=True)
PRICED = (Source("box", price=1.0),)


class Cloud(World):
    """As at Hetzner, a ref names the server, whichever machine's name it has."""

    def __init__(self, *pools, providers=(HOURLY,), **keys):
        super().__init__(*pools, providers=providers, **keys)

    def provider(self, action):
        if isinstance(action, a.DeleteMachine) and action.machine.id not in self.machines:
            for server in list(self.machines.values()):
                if action.machine.ref == (server.ref or server.id):
                    del self.machines[server.id]
        return super().provider(action)

    @property
    def bought(self):
        return [call.provider for call in self.actions if type(call) is a.CreateMachine]

    def run_job(self, **traits):
        (job,) = self.running(**traits)
        self.finish(job)
        return self.machine_of(job)


def test_jobs_in_a_row_get_a_new_machine_each_and_pay_for_one_hour():
    world = Cloud(pool(providers=PRICED, max_machines=1, daily_budget=5))
    began = world.now
    machines = [world.run_job() for _ in range(5)]
    assert len(set(machines)) == 5 and world.bought == ["box"]
    world.wait(began + HOUR - 130 - world.now)
    assert len(world.machines) == 1
    world.wait(20)
    world.assert_all_ran_and_nothing_is_left()
    assert budget.spent(world.state, world.state.pools["small"]) == pytest.approx(1.0)
    assert (world.most_machines, world.warnings) == (1, [])


def test_the_last_jobs_boot_token_and_key_are_void_once_its_server_is_rebuilt():
    world = Cloud()
    used = world.run_job()
    with pytest.raises(MachineNotFound):
        world.core.handle(e.GuestEnrolled(used, "its key"), world.now)
    (rebuilt,) = world.state.machines.values()
    assert (rebuilt.key_digest, rebuilt.uses, rebuilt.ref) == ("", 0, used)


@pytest.mark.parametrize("boot", [20, 500], ids=["idle", "still booting"])
def test_an_unneeded_one_goes_before_the_next_hour_whatever_its_idle_time(boot):
    world = Cloud(pool(idle_time=HOUR))
    began, (job,) = world.now, world.running()
    world.wait(HOUR - 400)
    world.boot = boot
    world.finish(job)
    assert world.did(a.RebuildMachine)
    world.wait(began + HOUR - 100 - world.now)
    world.assert_all_ran_and_nothing_is_left()


def test_one_that_the_warm_target_needs_stays_past_its_hour():
    world = Cloud(pool(min_idle=1, max_machines=1))
    world.run_job()
    world.wait(3 * HOUR)
    assert (world.bought, world.deleted) == (["box"], [])


def test_a_server_whose_hour_would_end_before_it_has_booted_is_deleted():
    world = Cloud()
    began, (job,) = world.now, world.running()
    world.wait(began + HOUR - 130 - world.now)
    world.finish(job)
    assert not world.did(a.RebuildMachine) and world.deleted == world.created


@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.reconfigure(pool(providers=[Source("box", template="new")])),
        lambda world: world.reconfigure(pool(max_machines=0)),
        lambda world: world.tell(e.SetPoolMode("small", "paused")),
        lambda world: world.tell(e.RemoveMachine(*world.machines, False)),
        lambda world: world.tell(e.ShuttingDown()),
    ],
    ids=["drifted", "over the cap", "paused", "removed", "shutdown"],
)
def test_a_server_that_should_go_is_not_rebuilt(change):
    world = Cloud()
    (job,) = world.running()
    change(world)
    world.finish(job)
    world.wait(10)
    assert not world.did(a.RebuildMachine) and not world.machines


def test_a_shutdown_deletes_a_rebuilt_machine_that_nobody_needs():
    world = Cloud()
    world.run_job()
    world.wait(60)
    world.tell(e.ShuttingDown())
    world.wait(5)
    assert not world.machines


@pytest.mark.parametrize("kind", ["misconfigured", "outcome_unknown", "crash"])
def test_a_server_whose_rebuild_is_in_doubt_is_deleted_and_the_job_gets_a_new_one(kind):
    world = Cloud(pool(max_machines=1, keep_failed=HOUR))
    if kind == "crash":
        world.unanswered = (a.RebuildMachine,)
    else:
        world.faults[a.RebuildMachine] = fault(kind)
    used = world.run_job()
    if kind == "crash":
        world.wait(10)  # under `keep_failed`, a rebuild waits for the job's conclusion
        world.restart()
    world.running()
    assert used not in world.machines and world.most_machines == 1
    assert "could not be rebuilt" in world.warnings[0]


def test_a_stale_list_that_shows_the_old_name_does_not_cost_the_next_job_its_server():
    world = Cloud()
    used = world.run_job()
    (job,) = world.running()
    world.restart()
    for _ in range(3):
        world.wait(1)
        world.tell(e.MachinesListed("box", world.now, (Sighting(used, Power.RUNNING, used),)))
        assert used not in world.state.machines
    assert world.deleted == [] and job.state is JobState.RUNNING


def test_a_full_account_does_not_stop_rebuilds():
    world = Cloud()
    (first,) = world.running()
    world.faults[a.CreateMachine] = fault("no_capacity")
    (second,) = world.queue()
    world.wait(600)
    world.finish(first)
    world.wait(30)
    assert second.state is JobState.RUNNING


def test_a_server_is_given_up_when_another_pool_waits_at_the_providers_cap():
    pools = pool("a", labels=("a",)), pool("b", labels=("b",))
    world = Cloud(*pools, providers=[replace(HOURLY, max_machines=1)])
    (first,) = world.running(labels=("a",))
    (other,) = world.queue(labels=("b",))
    world.wait(1)
    world.queue(labels=("a",))
    world.finish(first)
    world.wait(30)
    assert other.state is JobState.RUNNING and not world.did(a.RebuildMachine)


def test_steady_work_returns_to_the_preferred_provider_after_the_first_hour():
    cellar = ProviderSpec("cellar", max_machines=1)
    world = Cloud(pool(providers=("cellar", "box")), providers=[cellar, HOURLY])
    world.finish(*world.running(2))
    for _ in range(3):
        (job,) = world.running()
        world.wait(2000)
        world.finish(job)
    assert world.bought == ["cellar", "box", "cellar"] and len(world.did(a.RebuildMachine)) == 2
