"""A forge, a provider and guests that never fail, around the real core."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.engine import Core, Step
from hostler.core.reports import (
    JobReport,
    JobState,
    Power,
    Presence,
    Registration,
    RunnerRef,
    RunnerReport,
    Sighting,
)
from hostler.core.spec import Spec
from hostler.virtual.clock import Clock
from hostler.virtual.records import Job, Machine, Runner

Events = list[e.Event]


class FaultlessWorld(ABC):
    """Steps the core, and carries out each of its actions.

    A method that changes the world returns the events that tell the core about the change. A
    subclass supplies the jobs, and overrides a method to add bookkeeping or a fault.
    """

    # How long things take, in seconds. With None, the answer comes within the same step.
    boot: float = 0.0
    start_time: float | None = None
    resume_time: float | None = None
    delete_time: float | None = None

    def __init__(self, spec: Spec, prefix: str, now: float) -> None:
        self.spec = spec
        self.clock = Clock(now)
        self.core = Core(spec, prefix, now)
        self.wake_at = now  # when the core wants its next step
        self.machines: dict[str, Machine] = {}
        self.runners: dict[str, Runner] = {}
        self._timer_events: Events = []

    @abstractmethod
    def assign(self) -> Events:
        """Give queued jobs to the runners that can take them."""

    @abstractmethod
    def read_demand(self, action: a.ReadDemand) -> Events:
        """Answer a poll for jobs."""

    @abstractmethod
    def stepped(self, step: Step) -> None:
        """Observe a step, before its actions are carried out."""

    # Driving the core.

    def step(self, *events: e.Event) -> Sequence[a.Action]:
        """Hand the events to the core and plan once. Return the actions, not yet carried out."""
        now = self.clock.now
        for event in events:
            self.core.handle(event, now)
        step = self.core.plan(now)
        self.wake_at = step.wake_at
        self.stepped(step)
        return step.actions

    def tell(self, *events: e.Event) -> Sequence[a.Action]:
        """Step until nothing more happens at this instant. Return the first step's actions."""
        first = actions = self.step(*events)
        while answers := [
            *(event for action in actions for event in self.answer(action)),
            *self.run_timers(),
            *self.assign(),
        ]:
            actions = self.step(*answers)
        return first

    def skip_ahead(self, limit: float) -> bool:
        """Move the clock to when something is next due. Return False if `limit` came first."""
        due = min(self.wake_at, self.clock.next_at)
        self.clock.now = max(self.clock.now, min(due, limit))
        return due <= limit

    def after(self, delay: float | None, happen: Callable[..., Events], *args: Any) -> Events:
        """Call `happen` after `delay`, or at once if that is None."""
        if delay is None:
            return happen(*args)
        self.at(self.clock.now + delay, happen, *args)
        return []

    def at(self, when: float, happen: Callable[..., Events], *args: Any) -> None:
        self.clock.at(when, lambda: self._timer_events.extend(happen(*args)))

    def run_timers(self) -> Events:
        self.clock.run_due()
        events, self._timer_events = self._timer_events, []
        return events

    # Answering actions.

    def answer(self, action: a.Action) -> Events:
        """Respond to an action. A subclass may fail or delay it in place of carrying it out."""
        return self.carry_out(action)

    def carry_out(self, action: a.Action) -> Events:
        if isinstance(action, a.ProviderCall):
            return self.provider(action)
        if isinstance(action, a.ForgeCall):
            return self.forge(action)
        if isinstance(action, a.GuestCommand):
            return self.command(action)
        return []

    def provider(self, action: a.ProviderCall) -> Events:
        """Carry out a call to a provider."""
        match action:
            case a.RebuildMachine():
                return self.rebuild(action)
            case a.CreateMachine():
                return self.create(action)
            case a.DeleteMachine(machine=ref):
                if machine := self.machines.get(ref.id):
                    for runner in machine.runners:
                        self.exit(runner)  # the machine's guest does not live to report this
                    self.set_power(machine, Power.DELETING)
                return self.after(self.delete_time, self.finish_delete, ref.id)
            case a.ReadMachine(machine=ref):
                return [e.MachineRead(ref.id, self.clock.now, self.read_machine(ref.id))]
            case a.ListMachines(provider=name):
                seen = tuple(filter(None, map(self.read_machine, self.listed_machines(name))))
                return [e.MachinesListed(name, self.clock.now, seen)]
            case a.SuspendMachine(machine=ref):
                self.set_power(self.machines[ref.id], Power.SUSPENDED)
                return [e.MachineSuspended(ref.id)]
            case a.ResumeMachine(machine=ref):
                self.set_power(self.machines[ref.id], Power.STARTING)
                return self.after(self.resume_time, self._resumed, self.machines[ref.id])
        raise TypeError(f"no answer to {type(action).__name__}")

    def forge(self, action: a.ForgeCall) -> Events:
        """Carry out a call to a forge."""
        match action:
            case a.ReadDemand():
                return self.read_demand(action)
            case a.ListRunners():
                return self.list_runners(action)
            case a.RegisterRunner():
                return self.register(action)
            case a.ReadRunner(runner=ref):
                runner = self.runners[ref.name]
                job = self.shown(runner.job) if runner.job else None
                return [e.RunnerRead(ref.name, self.clock.now, self.presence(runner), job)]
            case a.CordonRunner(runner=ref):
                self.cordon(self.runners[ref.name])
                return [e.CordonAnswered(ref.name, True)]
            case a.DeregisterRunner(runner=ref):
                return self.deregister(ref.name)
            case a.FailJob(runner=ref):
                return [*self.fail_job(action), e.LossHandled(ref.name, True)]
            case a.RerunJobs(runner=ref):
                return [e.LossHandled(ref.name, True)]
        raise TypeError(f"no answer to {type(action).__name__}")

    def command(self, action: a.GuestCommand) -> Events:
        """Carry out a command to a machine's guest."""
        match action:
            case a.StartRunner():
                return self.start(self.machines[action.machine], action.runner)
            case a.StopRunner():
                runner = self.runners[action.runner]
                spared = action.only_if_idle and runner.has_job
                return self.report(runner) if spared else self.exit(runner)
            case a.ClearSlot():
                return [e.SlotCleared(action.machine, action.lease)]
            case a.PingGuest():
                return [e.GuestSeen(action.machine)]
            case a.SendNotice():
                return []
        raise TypeError(f"no answer to {type(action).__name__}")

    # The provider.

    def create(self, action: a.CreateMachine) -> Events:
        name = action.machine.id
        machine = Machine(name, action.provider, calls_home=action.runner is None)
        self.machines[name] = machine
        self.after(self.boot_time(), lambda: self.booted(machine, action))
        return [e.MachineCreated(name, name)]

    def rebuild(self, action: a.RebuildMachine) -> Events:
        ref = action.machine.ref
        del self.machines[self.server(ref).id]
        self.create(action)
        self.machines[action.machine.id].ref = ref
        return [e.MachineCreated(action.machine.id, ref)]

    def server(self, ref: str) -> Machine:
        return next(each for each in self.machines.values() if ref == (each.ref or each.id))

    def boot_time(self) -> float:
        """Return how long the machine that was just created takes to boot."""
        return self.boot

    def booted(self, machine: Machine, action: a.CreateMachine) -> Events:
        if machine.power is not Power.STARTING or not machine.reachable:
            return []
        self.set_power(machine, Power.RUNNING)
        return self.start(machine, action.runner) if action.runner else [e.GuestSeen(machine.id)]

    def _resumed(self, machine: Machine) -> Events:
        self.set_power(machine, Power.RUNNING)
        return [e.MachineResumed(machine.id)]

    def halt(self, machine: Machine) -> Events:
        """Power off an agentless machine whose runner has exited."""
        self.set_power(machine, Power.STOPPED)
        return []

    def finish_delete(self, machine_id: str) -> Events:
        self.machines.pop(machine_id, None)
        return [e.DeleteAccepted(machine_id, gone=True)]

    def set_power(self, machine: Machine, power: Power) -> None:
        machine.power = power

    def read_machine(self, machine_id: str) -> Sighting | None:
        machine = self.machines.get(machine_id)
        return Sighting(machine.id, machine.power, machine.ref or machine.id) if machine else None

    def listed_machines(self, provider: str) -> Iterable[str]:
        return (machine.id for machine in self.machines.values() if machine.provider == provider)

    # The forge.

    def register(self, action: a.RegisterRunner) -> Events:
        ref = action.runner
        assert ref.name not in self.runners, "a name was used twice"
        labels = ref.labels or self.spec.pools[ref.pool].offers[action.forge]
        self.runners[ref.name] = Runner(ref.name, action.forge, ref.pool, labels, ref.repo)
        return [e.RunnerRegistered(ref.name, Registration(ref.name, {"token": "secret"}))]

    def cordon(self, runner: Runner) -> None:
        runner.schedulable = False

    def deregister(self, name: str) -> Events:
        runner = self.runners.get(name)
        unused = bool(runner and runner.registered and not runner.job)
        if runner:
            runner.registered = False
        return [e.RunnerDeregistered(name, unused)]

    @abstractmethod
    def fail_job(self, action: a.FailJob) -> Events:
        """End the job of a runner that the core has given up on."""

    def give(self, job: Job, runner: Runner) -> Events:
        """Assign the job to the runner, which starts it."""
        job.state, job.runner, runner.job = JobState.RUNNING, runner.name, job
        return self.report(runner)

    def list_runners(self, action: a.ListRunners) -> Events:
        listed = self.listed_runners(action.forge)
        reports = tuple(RunnerReport(r.name, self.presence(r), r.name) for r in listed)
        return [e.RunnersListed(action.forge, self.clock.now, reports)]

    def listed_runners(self, forge: str) -> Iterable[Runner]:
        return (runner for runner in self.runners.values() if runner.forge == forge)

    def presence(self, runner: Runner) -> Presence:
        """Return the runner's status as the forge shows it."""
        if not runner.registered:
            return Presence.SPENT
        if runner.job:
            return Presence.UNDELIVERED if runner.job.undelivered else Presence.BUSY
        return Presence.IDLE if runner.alive else Presence.OFFLINE

    def shown(self, job: Job) -> JobReport:
        """Return the job as the forge shows it."""
        return job.report()

    # Runner processes, and the guests that report on them.

    def start(self, machine: Machine, ref: RunnerRef) -> Events:
        """Start a runner's process. If it has been started already, only report on it."""
        runner = self.runners[ref.name]
        if runner.machine:
            return self.report(runner)
        runner.machine, runner.handle = machine.id, ref.handle
        machine.runners.append(runner)
        return self.after(self.start_time, self.listen, runner)

    def listen(self, runner: Runner) -> Events:
        runner.alive = True
        return self.report(runner)

    def exit(self, runner: Runner) -> Events:
        """End a runner's process, which kills a job that it is running."""
        if runner.alive and runner.job and runner.has_job and runner.job.state is JobState.RUNNING:
            runner.job.killed = True
        runner.alive = False
        machine = self.machines.get(runner.machine)
        return self.halt(machine) if machine and not machine.calls_home else self.report(runner)

    def report(self, runner: Runner) -> Events:
        """Return the guest's report on a runner."""
        machine, code = self.machines.get(runner.machine), None if runner.alive else 0
        if machine is None:
            return []
        return self.guest(machine, e.RunnerReported(machine.id, runner.name, runner.has_job, code))

    def guest(self, machine: Machine, event: e.Event) -> Events:
        """Return the event if the machine has a guest that can send it."""
        return [event] if machine.calls_home and machine.reachable else []
