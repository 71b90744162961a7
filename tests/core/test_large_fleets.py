"""Work follows what changed, and a long read holds up nobody."""

from hostler.core import events as e
from hostler.core.accounting import backlog
from hostler.core.actions import CreateMachine, ReadDemand
from hostler.core.reports import Demand, JobState
from hostler.core.scaling.bipartite import Matching
from hostler.core.spec import ProviderSpec
from tests.core.world import World, fault, pool


def test_an_event_rematches_only_the_pools_that_share_jobs_with_its_own(monkeypatch):
    both = pool("both", labels=("a", "b"), max_machines=1)
    world = World(both, *(pool(name, labels=(name,), max_machines=1) for name in "abcd"))
    for label in "abcd":
        world.queue(5, labels=(label,))
    tried, push = set(), Matching.push

    def noting(matching, queue, *rest):
        tried.update(*queue.by_labels)
        return push(matching, queue, *rest)

    monkeypatch.setattr(Matching, "push", noting)
    world.queue(labels=("a",))
    assert tried == {"a", "b"}
    assert [backlog.total(world.state.pools[name]) for name in "cd"] == [4, 4]


def test_sets_of_labels_that_the_same_pools_have_share_a_queue_and_are_counted_apart():
    world = World(pool(labels=("a", "b")), pool("other", labels=("a", "c")))
    for labels in ("b", "ab", "b", "a"):
        world.queue(labels=labels)
    assert [len(queue.jobs) for queue in world.state.forges["main"].queues.values()] == [3, 1]
    assert [each.message for each in world.decisions if each.kind == "lease.waiting"] == [
        "1 queued on main for [b]",
        "1 queued on main for [a, b]",
        "2 queued on main for [b]",
        "1 queued on main for [a]",
    ]


def test_jobs_sent_ahead_of_their_read_count_as_shown_by_it():
    world = World(pool(max_machines=0))
    ahead, last, missing = world.queue(3)
    world.now += 1
    world.step(e.JobsRead("main", world.now, (ahead.report(),)))
    assert len(world.state.jobs) == 3
    world.step(e.DemandRead("main", world.now, Demand((last.report(),), True, True)))
    assert set(world.state.jobs) == {f"main/{ahead.id}", f"main/{last.id}"}
    assert world.state.forges["main"].done[f"main/{missing.id}"].state is JobState.DONE


def test_after_a_restart_only_pools_with_stored_jobs_wait_for_the_first_read():
    old, new = pool("old", labels=("old",), max_machines=0), pool("new", labels=("new",))
    world = World(old, new)
    (stored,) = world.queue(labels=("old",))
    world.spec = world.spec_of([pool("old", labels=("old",)), new])
    stored.state, world.unanswered = JobState.DONE, (ReadDemand,)
    world.restart()
    world.queue(labels=("new",))
    assert [create.machine.pool for create in world.did(CreateMachine)] == ["new"]
    world.release_pending()
    assert len(world.created) == 1


def test_the_end_of_a_providers_backoff_reaches_its_pools_beside_an_orphans_nameless_pool():
    world = World(pool(), providers=[ProviderSpec("box", max_machines=5)])
    world.state.pool("")
    world.faults[CreateMachine] = fault("throttled", retry_after=30)
    (job,) = world.queue()
    world.faults.clear()
    world.wait(35 + world.boot)
    assert job.state is JobState.RUNNING
