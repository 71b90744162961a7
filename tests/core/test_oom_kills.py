"""What a job used, and what follows when the kernel kills something for lack of memory."""

from dataclasses import replace

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import JobState, Power, Shortage, Usage
from hostler.store import codec
from tests.core.test_endings import exits, sighted
from tests.core.world import World, pool

KILLED = Usage(30.0, 12.0, 500 << 20, 0, oom_kills=1, memory_limit=512 << 20, cpu_limit=2.0)
SOUND = KILLED._replace(oom_kills=0)


def running(**keys):
    world = World(pool(**keys))
    (job,) = world.running()
    record = world.core.queries.runners[job.runner]
    return world, job, record


def ends(world, job, usage, conclusion):
    """The runner exits in order, and the forge tells of the job's end a moment later."""
    runner = world.runners[job.runner]
    exits(world, runner, 0, usage=usage)
    world.wait(1)
    job.state, job.conclusion, runner.registered = JobState.DONE, conclusion, False
    world.tell(e.JobsHinted(job.forge, (replace(job.report(), conclusion=conclusion),)))
    world.wait(30)


def test_what_a_job_used_is_stored_and_its_machine_is_used_again():
    world, job, record = running(max_uses=5, idle_time=600)
    ends(world, job, SOUND, "failure")
    stored = codec.decode("runner", codec.encode(record))
    assert (stored.usage, stored.out_of_memory) == (SOUND, False)
    assert len(world.machines) == 1 and world.warnings == []


@pytest.mark.parametrize(
    ("conclusion", "kept"), [("failure", 1), ("", 1), ("success", 0), ("cancelled", 0)]
)
def test_after_a_step_is_killed_its_machine_is_kept_only_if_the_job_failed(conclusion, kept):
    world, job, record = running(max_uses=5, idle_time=600, keep_failed=3600)
    ends(world, job, KILLED, conclusion)
    assert record.out_of_memory and not world.did(a.FailJob)
    assert world.warnings == [
        "the kernel killed a process of its job for lack of memory, at a limit of 512 MB"
    ]
    assert len(world.machines) == kept == sum(d.kind == "machine.kept" for d in world.decisions)


def test_a_machine_that_waits_for_its_jobs_conclusion_survives_a_restart():
    world, job, _ = running(keep_failed=3600)
    exits(world, world.runners[job.runner], 0, usage=KILLED)
    world.restart()
    ends(world, job, KILLED, "failure")
    assert [d.message.detail for d in world.decisions if d.kind == "machine.kept"] == [
        "its job ran out of memory, at a limit of 512 MB"
    ]


DEATHS = {
    "step": lambda world, runner: exits(world, runner, 0, usage=KILLED),
    "runner": lambda world, runner: exits(world, runner, 137, shortage=Shortage.MEMORY),
    "container": lambda world, runner: sighted(
        world, runner.machine, Power.STOPPED, shortage=Shortage.MEMORY
    ),
}


@pytest.mark.parametrize("victim", DEATHS)
def test_a_runner_is_marked_before_it_is_finished(victim):
    world, job, record = running()
    DEATHS[victim](world, world.runners[job.runner])
    kinds = [decision.kind for decision in world.decisions]
    assert record.out_of_memory
    assert kinds.index("runner.out_of_memory") < kinds.index("runner.finished")


@pytest.mark.parametrize("told_by", ["guest", "provider"])
def test_exit_code_137_alone_is_not_blamed_on_memory(told_by):
    world, job, record = running()
    if told_by == "guest":
        exits(world, world.runners[job.runner], 137, usage=SOUND)
    else:
        sighted(world, world.machine_of(job), Power.STOPPED, exit_code=137)
    assert record.lost and not record.out_of_memory and "memory" not in record.cause


def test_a_console_gives_the_usage_of_a_runner_that_is_already_deregistered():
    world, job, record = running(calls_home=False)
    world.unanswered = (a.DeleteMachine,)
    world.finish(job)
    world.wait(120)
    assert not record.live
    world.tell(e.ConsoleRead(record.machine, 0, usage=KILLED))
    assert record.usage == KILLED and record.out_of_memory
