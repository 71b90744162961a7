"""Leases that programs hold."""

import pytest

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.model.records import Ending, LeaseState, MachineState
from hostler.core.reports import Power
from hostler.core.spec import ProviderSpec, Rate
from hostler.errors import LeaseNotFound, LeaseSuspended, NoCapacity, Refused
from tests.core.world import World, fault, pool

TTL = 86400.0
SUSPENDING = [ProviderSpec("box", can_suspend=True)]


def fleet(providers=(), **settings):
    return World(pool(forges=(), **{"max_uses": 0, **settings}), providers=providers)


def reserve(world, *keys):
    world.tell(*(e.Reserve("small", key, TTL) for key in keys))


def ask(world, *keys, timeout=None):
    world.tell(*(e.Acquire("small", key, TTL, timeout) for key in keys))


def hold(world, *keys):
    ask(world, *keys)
    world.wait(world.boot + 1)
    assert all(world.lease(key).granted for key in keys)
    return [world.lease(key).machine for key in keys]


def report(world, machine, healthy, times=1):
    world.tell(*[e.HealthReported(machine, "small", healthy)] * times)


def test_a_reservation_holds_capacity_and_starts_nothing():
    world = fleet(max_machines=2)
    reserve(world, "a", "b")
    world.wait(600)
    assert world.created == []
    with pytest.raises(NoCapacity):
        reserve(world, "c")
    ask(world, "stranger")
    assert world.created == []
    hold(world, "a")
    assert len(world.created) == 1 and not world.lease("stranger").granted


def test_reserved_capacity_is_not_scaled_away_and_spends_no_use():
    world = fleet(idle_time=60, max_uses=2)
    (machine,) = hold(world, "a")
    world.tell(e.Release("small", "a"))
    reserve(world, "b")
    world.wait(600)
    assert world.deleted == [] and world.state.machines[machine].uses == 1
    world.tell(e.Unreserve("small", "b"))
    assert world.deleted == [machine]


def test_throttled_reservations_leave_room_for_callers_who_wait():
    world = fleet(max_machines=4, reservation_throttling=True)
    reserve(world, "a", "b")
    with pytest.raises(NoCapacity):
        reserve(world, "c")
    hold(world, "d", "e")


def test_slots_are_packed_so_that_machines_can_drain():
    world = fleet(slots=3, idle_time=60)
    hold(world, *"abcdef")
    fuller, emptier = world.lease("a").machine, world.lease("f").machine
    world.tell(*(e.Release("small", key) for key in "cef"))
    assert hold(world, "g") == [fuller]
    world.tell(e.Release("small", "d"))
    world.wait(61)
    assert world.deleted == [emptier]


def test_a_lease_that_is_not_renewed_ends_after_its_time_to_live():
    world = fleet()
    world.tell(e.Acquire("small", "a", 60), e.Acquire("small", "b", 60))
    world.wait(59)
    world.tell(e.Renew("small", "a"))
    world.wait(2)
    assert world.lease("a").granted and world.lease("b") is None


def test_callers_keep_their_slots_and_their_order_through_a_restart():
    world = fleet(max_machines=1)
    (machine,) = hold(world, "a")
    ask(world, "b", "c")
    world.restart()
    assert world.lease("a").machine == machine
    world.tell(e.Release("small", "a"))
    assert world.lease("b").granted and not world.lease("c").granted


def test_a_machine_that_misses_its_heartbeat_is_not_handed_out():
    world = fleet(heartbeat=True, max_machines=2)
    (dead,) = hold(world, "a")
    world.tell(e.Release("small", "a"))
    world.machines[dead].reachable = False
    ask(world, "b")
    assert not world.lease("b").granted
    world.wait(world.boot + 11)
    assert world.lease("b").granted and world.lease("b").machine != dead


def test_two_idle_machines_die_unseen_and_the_lease_lands_on_a_third():
    world = fleet(heartbeat=True, max_machines=3)
    dead = hold(world, "a", "b")
    world.tell(e.Release("small", "a"), e.Release("small", "b"))
    for machine in dead:
        world.machines[machine].reachable = False
    world.wait(5)
    ask(world, "c")
    world.wait(55)
    assert world.lease("c").granted and world.lease("c").machine not in dead
    for machine in dead:
        world.power_off(machine)
    world.wait(120)
    assert list(world.machines) == [world.lease("c").machine]


def test_a_machine_back_after_forty_seconds_without_its_key_costs_a_lease_one_heartbeat():
    world = fleet(heartbeat=True, min_idle=1, max_machines=2)
    (preempted,) = world.created
    world.tell(e.GuestEnrolled(preempted, "its key"))
    world.wait(world.boot + 1)
    world.machines[preempted].reachable = False  # the provider shows it running throughout
    world.wait(40)
    with pytest.raises(Refused):
        world.tell(e.GuestEnrolled(preempted, "another key"))
    ask(world, "a")
    assert world.lease("a").machine == preempted and not world.lease("a").granted
    world.wait(120)
    assert world.lease("a").granted and world.deleted == [preempted]
    assert [ping.machine for ping in world.did(a.PingGuest)] == [preempted, world.created[1]]


@pytest.mark.parametrize("age", [1, 60], ids=["booting", "ready"])
@pytest.mark.parametrize("delete", [False, True])
def test_machines_are_deleted_at_shutdown_only_by_choice(delete, age):
    world = fleet(min_idle=2, delete_on_shutdown=delete)
    world.wait(age)
    world.tell(e.ShuttingDown())
    assert len(world.machines) == (0 if delete else 2)


@pytest.mark.parametrize("throttling", [False, True])
def test_no_rival_and_no_throttle_takes_the_capacity_of_a_key_that_replaces(throttling):
    world = fleet(max_machines=1, max_uses=1, reservation_throttling=throttling)
    (old,) = hold(world, "a")
    ask(world, "rival")
    world.slow_deletes = True
    world.tell(e.Replace("small", "a"))
    with pytest.raises(NoCapacity):
        reserve(world, "latecomer")
    world.slow_deletes = False
    del world.machines[old]
    world.wait(120)
    assert world.lease("a").granted and world.lease("a").machine != old
    assert not world.lease("rival").granted


def test_replace_is_demand_and_lands_on_another_machine():
    world = fleet(max_machines=2, slots=4)
    (old,) = hold(world, "a")
    world.tell(e.Replace("small", "a"))
    assert len(world.created) == 2 and not world.lease("a").granted
    world.wait(world.boot + 1)
    assert world.lease("a").machine == world.created[1] != old


@pytest.mark.parametrize("others", ["", "r"])
def test_replace_falls_back_at_once_when_there_is_no_other_room_and_no_growth(others):
    world = fleet(max_machines=2, slots=2)
    hold(world, *"abc")
    alone = world.lease("c").machine
    reserve(world, *others)
    world.tell(e.Replace("small", "c"))
    assert world.lease("c").granted and world.lease("c").machine == alone
    for key in others:
        hold(world, key)


def test_replace_takes_room_on_another_machine_before_it_falls_back():
    world = fleet(max_machines=2, slots=2)
    hold(world, *"abc")
    world.tell(e.Replace("small", "a"))
    assert world.lease("a").machine == world.lease("c").machine


def test_replace_does_not_fall_back_while_only_a_rate_limit_delays_growth():
    world = fleet(max_machines=2, create_rate=Rate(1 / 300, 1))
    (old,) = hold(world, "a")
    world.tell(e.Replace("small", "a"))
    world.wait(200)
    assert not world.lease("a").granted
    world.wait(200)
    assert world.lease("a").granted and world.lease("a").machine != old


def test_replace_does_not_fall_back_onto_a_machine_that_is_gone():
    world = fleet(max_machines=1, slots=2)
    (old,) = hold(world, "a")
    world.power_off(old)
    world.wait(60)
    assert world.lease("a").ending is Ending.LOST
    world.tell(e.Replace("small", "a"))
    world.wait(world.boot + 1)
    assert world.lease("a").granted and world.lease("a").machine != old


def test_replace_refuses_an_unknown_key_and_a_suspended_slot():
    world = fleet(SUSPENDING)
    (machine,) = hold(world, "a")
    with pytest.raises(LeaseNotFound):
        world.tell(e.Replace("small", "nobody"))
    world.tell(e.Suspend("small", "a"))
    with pytest.raises(LeaseSuspended):
        world.tell(e.Replace("small", "a"))
    assert (world.lease("a").state, world.lease("a").machine) == (LeaseState.SUSPENDED, machine)


@pytest.mark.parametrize("how", ["cancelled", "timed out"])
def test_an_unfinished_replace_leaves_neither_a_slot_nor_a_reservation(how):
    world = fleet(max_machines=2)
    hold(world, "a")
    world.tell(e.Replace("small", "a", 5))
    world.tell(e.Release("small", "a")) if how == "cancelled" else world.wait(6)
    assert world.state.leases == {}
    reserve(world, "b", "c")


def test_an_unhealthy_machine_is_handed_to_nobody_until_a_success_is_reported():
    world = fleet(max_machines=1, slots=3, failure_threshold=2)
    (machine,) = hold(world, "a")
    report(world, machine, False)
    hold(world, "b")
    report(world, machine, False)
    ask(world, "c")
    world.wait(300)
    assert not world.lease("c").granted
    report(world, machine, True)
    assert world.lease("c").machine == machine


def test_an_unhealthy_machine_finishes_its_leases_and_is_then_replaced():
    world = fleet(max_machines=1, slots=3)
    sick, _ = hold(world, "a", "b")
    report(world, sick, False, times=3)
    world.tell(e.Replace("small", "a"))
    world.wait(300)
    assert world.deleted == [] and world.lease("b").granted and not world.lease("a").granted
    world.tell(e.Release("small", "b"))
    world.wait(120)
    assert world.deleted == [sick]
    assert world.lease("a").granted and world.lease("a").machine != sick


def test_a_machine_restored_as_being_removed_but_shown_suspended_is_not_counted():
    world = fleet(SUSPENDING, idle_time=60)
    older, younger = hold(world, "a", "b")
    world.slow_deletes = True
    world.tell(e.Release("small", "a"))
    world.wait(30)
    world.tell(e.Release("small", "b"))
    world.wait(31)
    assert world.deleted == [older]
    world.machines[older].power = Power.SUSPENDED
    world.restart()
    world.wait(30)
    assert world.state.machines[older].state is MachineState.DELETING
    assert younger in world.deleted and world.did(a.ResumeMachine) == []


def test_a_machine_is_suspended_with_its_last_active_slot_and_resumed_for_the_first():
    world = fleet(SUSPENDING, slots=2)
    machine, _ = hold(world, "a", "b")
    world.tell(e.Suspend("small", "a"))
    assert world.machines[machine].power is Power.RUNNING
    world.tell(e.Suspend("small", "b"))
    assert world.machines[machine].power is Power.SUSPENDED
    world.tell(e.Resume("small", "a"))
    world.tell(e.GuestSeen(machine))
    assert world.lease("a").granted and world.lease("a").machine == machine


@pytest.mark.parametrize("call", [a.SuspendMachine, a.ResumeMachine])
@pytest.mark.parametrize(("kind", "survives"), [("throttled", True), ("unavailable", False)])
def test_a_throttled_provider_does_not_cost_a_parked_slot_its_files(call, kind, survives):
    world = fleet(SUSPENDING)
    (machine,) = hold(world, "a")
    world.faults[call] = lambda _: fault(kind) if len(world.did(call)) <= 20 else None
    world.tell(e.Suspend("small", "a"))
    world.tell(e.Resume("small", "a"))
    world.wait(3600)
    assert (machine in world.machines) is survives
    assert (world.lease("a").ending is not Ending.LOST) is survives


def test_a_suspended_key_whose_machine_is_gone_can_be_replaced():
    world = fleet(max_machines=1)
    (old,) = hold(world, "a")
    world.tell(e.Suspend("small", "a"))
    world.power_off(old)
    world.wait(60)
    assert world.lease("a").ending is Ending.LOST
    world.tell(e.Replace("small", "a"))
    world.wait(world.boot + 1)
    assert world.lease("a").granted and world.lease("a").machine != old


def test_a_denial_that_arrives_while_a_machine_is_being_suspended_does_not_lose_its_slot():
    world = fleet([ProviderSpec("box", can_suspend=True, horizon=20)])
    (machine,) = hold(world, "a")
    world.wait(60)
    world.unanswered = (a.SuspendMachine,)
    world.tell(e.Suspend("small", "a"))
    world.tell(e.MachineRead(machine, world.now, None))
    world.release_pending()
    world.wait(600)
    assert world.state.machines[machine].state is MachineState.SUSPENDED


def test_reservations_that_the_callers_machine_covers_keep_no_other_machine():
    world = fleet(slots=2, dedicates=True, min_idle=4, idle_time=10)
    (machine,) = hold(world, "a")
    reserve(world, "b")
    world.reconfigure(pool(forges=(), max_uses=0, slots=2, dedicates=True, idle_time=10))
    world.wait(120)
    assert list(world.machines) == [machine]


@pytest.mark.parametrize(("silence", "kept"), [(30, True), (61, False)])
def test_a_guest_that_is_slow_to_clear_its_slot_keeps_its_machine_for_a_minute(silence, kept):
    world = fleet(max_machines=1)
    (machine,) = hold(world, "a")
    lease, world.machines[machine].reachable = world.lease("a").id, False
    world.tell(e.Release("small", "a"), e.GuestLost(machine))
    world.wait(silence)
    world.tell(e.SlotCleared(machine, lease), e.GuestSeen(machine))
    assert (not world.deleted) is kept
