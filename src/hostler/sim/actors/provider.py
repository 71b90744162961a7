"""Answer the core's provider calls as an adapter would, and decide what becomes of each machine."""

from math import inf

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import Fault, FaultKind, JobState, Power, Sighting
from hostler.core.spec import ProviderSpec
from hostler.sim.actors.context import Context
from hostler.sim.actors.forge_api import TIMED_OUT, UNAVAILABLE
from hostler.sim.model.scenario import BAD_IMAGE
from hostler.sim.model.shape_facts import price
from hostler.sim.model.truth import TrueMachine


class Provider:
    def __init__(self, world: Context, spec: ProviderSpec, foreign_ids: tuple[str, ...]) -> None:
        self.world, self.clock, self.dice = world, world.clock, world.dice
        self.name, self.horizon, self.reads_lag = spec.name, spec.horizon, spec.reads_lag
        self.boot_time = self.dice.pick((1, 5, 15)) * world.pace
        self.watches = self.dice.chance(0.3)
        self.deletes_at_once = self.dice.chance(0.7)
        self.shows_suspended = self.dice.chance(0.5)
        self.listed: dict[str, TrueMachine] = {}
        self._foreign = [Sighting(id, Power.STOPPED, id) for id in foreign_ids]

    def answer(self, call: a.ProviderCall, began: float) -> e.Event | Fault:
        dice = self.dice
        if dice.injects("provider_throttled"):
            if isinstance(call, a.SuspendMachine | a.ResumeMachine):
                stuck = self.world.machines[call.machine.id]
                if not stuck.tenants:
                    self._stuck(stuck)
            return Fault(FaultKind.THROTTLED, "429", dice.between(0, 30 * self.world.pace))
        reads = isinstance(call, a.ListMachines | a.ReadMachine)
        if reads and dice.injects("provider_read_fails"):
            return UNAVAILABLE
        if not isinstance(call, a.MachineCall):
            return e.MachinesListed(self.name, began, self._list())
        machine = self.world.machines[call.machine.id]
        if isinstance(call, a.RebuildMachine):
            return self._rebuild(machine)
        if isinstance(call, a.CreateMachine):
            return self._create(machine)
        while machine.rebuilt_as:
            machine = machine.rebuilt_as  # a ref names the server, whichever machine it has become
        if isinstance(call, a.DeleteMachine):
            return self._delete(machine, call)
        if reads:
            readable = self.clock.now >= machine.readable_at and not self._denies(machine)
            return e.MachineRead(call.machine.id, began, machine.sighting if readable else None)
        return self._suspend_or_resume(machine, call)

    def _list(self) -> tuple[Sighting, ...]:
        dice, now = self.dice, self.clock.now
        if dice.injects("lagging_list"):
            then = now - dice.between(1, 15 * self.world.pace)
            ours = [m for m in self.world.machines.values() if m.provider == self.name]
            pasts = ([seen for at, seen in machine.shown if at <= then] for machine in ours)
            shown = [past[-1] for past in pasts if past]
        else:
            shown = [
                m.sighting
                for m in self.listed.values()
                if now >= m.readable_at and not self._denies(m)
            ]
        if dice.injects("partial_list"):
            shown = [sighting for sighting in shown if dice.chance(0.6)]
        return (*filter(None, shown), *self._foreign)

    def _show(self, machine: TrueMachine, power: Power | None) -> None:
        if power is None:
            self.listed.pop(machine.id, None)
            machine.shown.append((self.clock.now, None))
        elif machine.exists:
            self.listed[machine.id] = machine
            sighting = Sighting(machine.id, power, machine.ref, doomed=machine.doomed)
            machine.shown.append((self.clock.now, sighting))

    def _create(self, machine: TrueMachine) -> e.Event | Fault:
        dice, now = self.dice, self.clock.now
        left = machine.ordered_at + self.horizon - now
        if dice.injects("create_fails"):
            return Fault(dice.pick((FaultKind.MISCONFIGURED, FaultKind.UNAVAILABLE)), "refused")
        unplaced = dice.injects("no_capacity")
        if unplaced and dice.chance(0.8):
            return Fault(FaultKind.NO_CAPACITY, "sold out")
        if machine.choices and not self._choose_size(machine):
            return Fault(FaultKind.NO_CAPACITY, "every type is sold out")
        if dice.injects("create_never_lands"):
            return TIMED_OUT
        if dice.injects("create_lands_late"):
            self.world.pending(dice.up_to(left), self._land, machine, unplaced)
            return TIMED_OUT
        self._land(machine, unplaced)
        if self.reads_lag and dice.injects("lagging_list"):
            machine.readable_at = now + dice.up_to(left)
        return e.MachineCreated(machine.id, machine.ref, machine.size)

    def _choose_size(self, machine: TrueMachine) -> bool:
        """Give the machine the first of its choices that is not sold out, at that one's price."""
        for size in machine.choices:
            if not (size.name and self.dice.injects("type_sold_out")):
                source = next(s for s in machine.pool.sources if s.provider == self.name)
                machine.size, machine.price = size, price(source, size, shaped=bool(machine.shape))
                return True
        return False

    def _rebuild(self, machine: TrueMachine) -> e.Event | Fault:
        dice = self.dice
        if not machine.exists or machine.deleting or dice.injects("create_fails"):
            return Fault(dice.pick((FaultKind.MISCONFIGURED, FaultKind.UNAVAILABLE)), "refused")
        if dice.injects("create_never_lands"):
            return TIMED_OUT
        self._end_last_machine(machine)
        self._land(machine, unplaced=False)
        lost = dice.injects("create_lands_late")
        return TIMED_OUT if lost else e.MachineCreated(machine.id, machine.ref)

    def _end_last_machine(self, machine: TrueMachine) -> None:
        """End what a server was before its rebuild. Until then it runs, and is listed, as that."""
        if (old := machine.rebuilt_from) and old.id in self.listed:
            self.world.guests.power_off(old, None)
            self._show(old, None)

    def _land(self, machine: TrueMachine, unplaced: bool) -> None:
        world, dice, pace = self.world, self.dice, self.world.pace
        machine.exists, machine.readable_at = True, self.clock.now
        if unplaced:
            self._show(machine, Power.NO_CAPACITY)
            return
        machine.running, machine.powered_at = True, self.clock.now
        self._show(machine, Power.RUNNING)
        if machine.template.endswith(BAD_IMAGE) or dice.injects("never_boots"):
            if dice.chance(0.3):
                self.clock.after(self.boot_time, self.stop, machine, Power.BROKEN)
        elif dice.injects("slow_boot"):
            # With no guest, invariant 1 assumes that lateness and staleness fit in one window.
            pool = machine.pool
            latest = 60 * pace if pool.calls_home else pool.agentless_confirmation / 3
            delay = pool.boot_timeout + dice.between(-5, dice.pick((5, latest)))
            self.clock.after(delay, world.guests.boot, machine)
        else:
            self.clock.after(self.boot_time, world.guests.boot, machine)
        if dice.injects("machine_dies"):
            world.later(dice.between(0, 70 * pace), self._die, machine)
        if dice.injects("machine_preempted"):
            world.later(dice.between(0, 70 * pace), self._give_notice, machine)
        if machine.pool.calls_home and dice.injects("network_lost"):
            world.later(dice.between(0, 70 * pace), world.guests.cut_off, machine)
        if dice.injects("machine_denied"):
            lengths = (8, 100, 400 * pace) if machine.pool.calls_home else (8, 100)
            world.later(dice.between(0, 70 * pace), self._deny, machine, dice.pick(lengths))

    def _deny(self, machine: TrueMachine, length: float) -> None:
        self.world.trail.note(self.clock.now, f"{self.name} denies {machine.id} for {length} s")
        machine.denied_until = self.clock.now + length

    def _denies(self, machine: TrueMachine) -> bool:
        """Whether to deny a machine now. That happens only while other evidence shows it."""
        if self.clock.now >= machine.denied_until or machine.dismissed or machine.parked:
            return False
        if runner := machine.boot_runner:
            shown = runner.known_used or runner.shown_online_at < inf
            spent = runner.job and runner.job.state is not JobState.RUNNING  # as its forge shows
            return (
                self.reads_lag
                and shown
                and not spent
                and runner.alive
                and runner.registered
                and not machine.doomed
            )
        return machine.reachable and machine.known_ready

    def _stuck(self, machine: TrueMachine) -> None:
        until = self.clock.now + machine.pool.boot_timeout + 60 * self.world.pace
        machine.faults["it could not be suspended or resumed"] = until

    def _give_notice(self, machine: TrueMachine) -> None:
        if machine.running and not machine.deleting:
            machine.doomed = True
            self._show(machine, Power.RUNNING)
            self._tell(machine)
            self.clock.after(12 * self.world.pace, self._die, machine)

    def _die(self, machine: TrueMachine) -> None:
        if not machine.running or machine.rebuilt_as:
            return
        self.world.trail.note(self.clock.now, f"{machine.id} dies")
        if self.dice.chance(0.5):
            self.stop(machine, Power.STOPPED)
        else:
            self.world.guests.power_off(machine, None)
            machine.exists = False
            self.clock.after(self.dice.between(0, 30 * self.world.pace), self._show, machine, None)

    def stop(self, machine: TrueMachine, power: Power = Power.STOPPED) -> None:
        if machine.running:
            self.world.guests.power_off(machine, None)
            self._show(machine, power)
            self._tell(machine)

    def _tell(self, machine: TrueMachine) -> None:
        if self.watches:
            self.world.controller.post(e.MachineChanged(machine.id))

    def _delete(self, machine: TrueMachine, call: a.DeleteMachine) -> e.Event | Fault:
        dice = self.dice
        fails = dice.injects("delete_fails")
        if fails and dice.chance(0.7):
            return dice.pick((UNAVAILABLE, TIMED_OUT))
        if not machine.exists or (self.clock.now < machine.readable_at and not call.machine.ref):
            return TIMED_OUT if fails else e.DeleteAccepted(call.machine.id, True)
        if not machine.deleting:
            machine.deleting, machine.suspended, machine.readable_at = True, False, self.clock.now
            self._end_last_machine(machine)
            self.world.guests.power_off(machine, call)
            if dice.injects("slow_delete"):
                delay = dice.between(5, 120 * self.world.pace)
            else:
                delay = 0 if self.deletes_at_once else 2 * self.world.pace
            if delay:
                self._show(machine, Power.DELETING)
                self.clock.after(delay, self._destroy, machine)
            else:
                self._destroy(machine)
        return TIMED_OUT if fails else e.DeleteAccepted(call.machine.id, not machine.exists)

    def _destroy(self, machine: TrueMachine) -> None:
        machine.exists = False
        self._show(machine, None)

    def _suspend_or_resume(self, machine: TrueMachine, call: a.MachineCall) -> e.Event | Fault:
        fails = self.dice.injects("suspend_fails")
        if fails:
            self._stuck(machine)
        if not (machine.running or machine.suspended) or (fails and self.dice.chance(0.5)):
            return UNAVAILABLE
        if isinstance(call, a.SuspendMachine):
            if machine.running:
                self.world.guests.freeze(machine, call)
                self._show(machine, Power.SUSPENDED if self.shows_suspended else Power.STOPPED)
            return TIMED_OUT if fails else e.MachineSuspended(machine.id)
        if machine.suspended:
            self.world.guests.thaw(machine)
            self._show(machine, Power.RUNNING)
        return TIMED_OUT if fails else e.MachineResumed(machine.id)
