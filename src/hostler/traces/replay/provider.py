"""A provider with no faults, which notes what each machine did."""

from collections.abc import Callable
from dataclasses import dataclass

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import Power, Sighting
from hostler.core.spec import Spec
from hostler.traces.replay.agenda import Agenda
from hostler.traces.replay.ledger import JobEntry, MachineEntry
from hostler.traces.replay.specs import Timing


@dataclass(slots=True, eq=False)
class Machine:
    id: str
    provider: str
    entry: MachineEntry
    runner: str  # the one that it boots with, if it cannot call home
    power: Power = Power.STARTING
    since: float = 0.0  # when it last became idle, or fell asleep
    jobs: int = 0


class Provider:
    def __init__(
        self, spec: Spec, timing: Timing, agenda: Agenda, start: Callable[[Machine, str], None]
    ) -> None:
        self.spec, self.timing, self.agenda, self.start_runner = spec, timing, agenda, start
        self.machines: dict[str, Machine] = {}
        self.entries: list[MachineEntry] = []

    def create(self, call: a.CreateMachine) -> None:
        pool, name = self.spec.pools[call.machine.pool], call.machine.id
        price = next(source.price for source in pool.sources if source.provider == call.provider)
        period = self.spec.providers[call.provider].billing_period
        self.entries.append(MachineEntry(pool.name, price, period, self.agenda.now))
        machine = Machine(
            name, call.provider, self.entries[-1], call.runner.name if call.runner else ""
        )
        self.machines[name] = machine
        self.agenda.news.append(e.MachineCreated(name, name))
        self.agenda.after(self.timing.boot, self._booted, machine)

    def _booted(self, machine: Machine) -> None:
        if machine.power is Power.STARTING:
            self._switch(machine, Power.RUNNING)
            machine.entry.ready = self.agenda.now
            if machine.runner:
                self.start_runner(machine, machine.runner)
            else:
                self.agenda.news.append(e.GuestSeen(machine.id))

    def read(self, call: a.ReadMachine) -> None:
        machine = self.machines.get(call.machine.id)
        sighting = Sighting(machine.id, machine.power, machine.id) if machine else None
        self.agenda.news.append(e.MachineRead(call.machine.id, self.agenda.now, sighting))

    def list_all(self, call: a.ListMachines) -> None:
        here = (machine for machine in self.machines.values() if machine.provider == call.provider)
        sightings = tuple(Sighting(machine.id, machine.power, machine.id) for machine in here)
        self.agenda.news.append(e.MachinesListed(call.provider, self.agenda.now, sightings))

    def delete(self, call: a.DeleteMachine) -> None:
        machine = self.machines[call.machine.id]
        self._switch(machine, Power.DELETING)
        machine.entry.deleted = self.agenda.now + self.timing.delete
        self.agenda.after(self.timing.delete, self._deleted, machine)

    def _deleted(self, machine: Machine) -> None:
        del self.machines[machine.id]
        self.agenda.news.append(e.DeleteAccepted(machine.id, gone=True))

    def suspend(self, call: a.SuspendMachine) -> None:
        self._switch(self.machines[call.machine.id], Power.SUSPENDED)
        self.agenda.news.append(e.MachineSuspended(call.machine.id))

    def resume(self, call: a.ResumeMachine) -> None:
        machine = self.machines[call.machine.id]
        self._switch(machine, Power.STARTING)
        self.agenda.after(self.timing.resume, self._resumed, machine)

    def _resumed(self, machine: Machine) -> None:
        self._switch(machine, Power.RUNNING)
        self.agenda.news.append(e.MachineResumed(machine.id))

    def ping(self, call: a.PingGuest) -> None:
        self.agenda.news.append(e.GuestSeen(call.machine))

    def halt(self, machine: Machine) -> None:
        self._switch(machine, Power.STOPPED)
        self.agenda.news.append(e.MachineChanged(machine.id))

    def job_started(self, machine: Machine, job: JobEntry) -> None:
        self._switch(machine, machine.power)
        machine.entry.first_job = machine.entry.first_job or job
        machine.jobs += 1

    def job_ended(self, machine: Machine) -> None:
        machine.jobs, machine.since = machine.jobs - 1, self.agenda.now

    def close(self) -> None:
        for machine in self.machines.values():
            if machine.power is not Power.DELETING:
                self._switch(machine, Power.DELETING)
                machine.entry.deleted = self.agenda.now + self.timing.delete

    def _switch(self, machine: Machine, power: Power) -> None:
        now = self.agenda.now
        if now > machine.since:
            if machine.power is Power.SUSPENDED:
                machine.entry.asleep.append((machine.since, now))
            elif machine.power is Power.RUNNING and not machine.jobs:
                machine.entry.idle.append((machine.since, now))
        machine.power, machine.since = power, now
