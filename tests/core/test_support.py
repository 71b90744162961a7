"""What the core keeps for those who ask afterwards: failed jobs' machines, and other runners."""

from dataclasses import replace

import pytest

from hostler.core import events as e
from hostler.core.reports import JobReport, JobState, Power, Presence, RunnerReport, Sighting
from tests.core.test_oom_kills import SOUND, ends, running
from tests.core.world import World, pool

WINDOWS = JobReport("w", JobState.QUEUED, frozenset({"windows"}))


@pytest.mark.parametrize("max_uses", [1, 5])
@pytest.mark.parametrize("conclusion", ["failure", "failed", "success", "cancelled", ""])
def test_keep_failed_keeps_a_machine_only_if_the_forge_says_that_its_job_failed(
    conclusion, max_uses
):
    world, job, _ = running(max_uses=max_uses, idle_time=600, keep_failed=3600)
    ends(world, job, SOUND, conclusion)
    queries, failed = world.core.queries, conclusion.startswith("fail")
    assert sum(map(queries.is_kept, queries.machines.values())) == failed
    assert len(world.machines) == (failed or max_uses > 1)
    world.wait(3600)
    assert not world.machines


def test_a_failed_job_does_not_close_the_other_slots_of_a_machine_that_is_in_use():
    world = World(pool(slots=3, max_uses=0, max_machines=1, keep_failed=3600))
    failing, _ = world.running(2)
    ends(world, failing, SOUND, "failure")
    (later,) = world.queue(1)
    world.wait(60)
    assert later.state is JobState.RUNNING


def test_a_kept_machine_gives_way_to_a_job_at_the_cap():
    world, job, _ = running(max_machines=1, keep_failed=3600)
    ends(world, job, SOUND, "failure")
    assert any(map(world.core.queries.is_kept, world.core.queries.machines.values()))
    (later,) = world.queue(1)
    world.wait(60)
    assert later.state is JobState.RUNNING


def unfit_and_elsewhere(world):
    world.tell(e.JobsHinted("main", (WINDOWS,)))
    (forge,) = world.core.queries.overview().forges
    assert sum(waiting for _, waiting in world.core.queries.forge("main").unfit()) == forge.unfit
    return forge.unfit, forge.elsewhere


@pytest.mark.parametrize(("name", "counts"), [("static", (0, 1)), ("hostler-abc123-r1", (1, 0))])
def test_a_label_that_a_listed_runner_of_someone_else_has_is_no_problem(name, counts):
    world = World()
    listed = RunnerReport(name, Presence.IDLE, labels=frozenset({"windows", "x64"}))
    world.tell(e.RunnersListed("main", world.now, (listed,)))
    assert unfit_and_elsewhere(world) == counts
    world.tell(e.RunnersListed("main", world.now, ()))
    assert unfit_and_elsewhere(world) == (1, 0)


def test_a_label_whose_job_another_runner_has_run_is_no_problem_after_a_restart_too():
    world = World()
    ran = replace(WINDOWS, id="earlier", state=JobState.DONE, runner="static")
    world.tell(e.JobsHinted("main", (ran,)))
    world.restart()
    assert unfit_and_elsewhere(world) == (0, 1)


@pytest.mark.parametrize(("code", "failed"), [(0, False), (137, True)])
def test_a_machine_that_halted_in_order_while_hostler_was_away_has_not_failed(code, failed):
    world, _, runner = running()
    world.machines[runner.machine].power = Power.SUSPENDED  # so that its guest does not call
    world.restart(after=3600)
    machine = world.core.queries.machines[runner.machine]
    halted = Sighting(machine.id, Power.STOPPED, exit_code=code)
    world.tell(e.MachineRead(machine.id, world.now, halted))
    assert machine.state != "ready" and machine.failed == failed
