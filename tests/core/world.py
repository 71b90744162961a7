"""A small, obliging world around the real core. Tests make it misbehave by setting fields."""

from dataclasses import replace
from types import SimpleNamespace

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.engine import Core
from hostler.core.reports import (
    Demand,
    Fault,
    FaultKind,
    JobState,
    Power,
    Presence,
    Registration,
    RunnerReport,
    Sighting,
)
from hostler.core.spec import ForgeSpec, PoolSpec, ProviderSpec, Source, Spec, WarmRule, WarmSpec
from hostler.store import codec
from tests.core.truth import Job, Machine, Runner

START = 1_800_000_000.0


def pool(name="small", labels=("linux",), forges=("main",), providers=("box",), **settings):
    rule = {key: settings.pop(key) for key in WarmRule.__slots__ if key in settings}
    warm = {key: settings.pop(key) for key in WarmSpec.__slots__ if key in settings}
    if not settings.get("calls_home", True):
        settings.setdefault("idle_confirmation", 900.0)
    return PoolSpec(
        name,
        tuple(source if isinstance(source, Source) else Source(source) for source in providers),
        {forge: frozenset(labels) for forge in forges},
        warm=WarmSpec(WarmRule(**rule), **warm),
        **settings,
    )


def fault(kind, retry_after=0.0):
    return Fault(FaultKind(kind), f"it says {kind}", retry_after)


class World:
    def __init__(self, *pools, providers=(), forges=(), boot=20.0, prefix="hostler-abc123"):
        self.forge_specs, self.provider_specs = list(forges), list(providers)
        self.spec = self.spec_of(pools or [pool()])
        self.prefix, self.now, self.boot = prefix, START, boot
        self.jobs, self.runners, self.machines = {}, {}, {}
        self.actions, self.decisions, self.stored, self.agenda = [], [], {}, []
        self.faults = {}  # by action type: a Fault, or a function of the action that may give one
        self.unanswered = ()  # action types that the world sits on
        self.pending = []
        self.assigning = True
        self.running_list_fails = self.slow_deletes = self.webhooks_only = False
        self.hidden = set()  # names that lists leave out
        self.denied = set()  # machines that their provider says it does not have
        self.most_machines = 0
        self.core = Core(self.spec, prefix, self.now)
        self.tell()

    def spec_of(self, pools):
        forges = {name: ForgeSpec(name) for p in pools for name in p.offers}
        providers = {s.provider: ProviderSpec(s.provider) for p in pools for s in p.sources}
        forges.update({spec.name: spec for spec in self.forge_specs})
        providers.update({spec.name: spec for spec in self.provider_specs})
        return Spec(forges, providers, {p.name: p for p in pools})

    @property
    def state(self):
        return self.core.state

    # Driving the core.

    def step(self, *events):
        """One step, whose actions are returned and not carried out."""
        for event in events:
            self.core.absorb(event, self.now)
        step = self.core.plan(self.now)
        for record in step.records:
            self.stored[codec.kind_of(record), record.id] = record.live and codec.encode(record)
        self.decisions += step.decisions
        self.actions += step.actions
        self.wake_at = step.wake_at
        assert all(action.reason for action in step.actions)
        again = self.core.plan(self.now)
        assert (again.actions, again.records) == ([], []), "planning again did something"
        return step.actions

    def tell(self, *events):
        """Steps, until the world has nothing more to say at this instant."""
        first = actions = self.step(*events)
        while (
            news := [event for action in actions for event in self.answer(action)] + self.assign()
        ):
            actions = self.step(*news)
        return first

    def wait(self, seconds):
        end = self.now + seconds
        while (at := min([self.wake_at, *(at for at, _ in self.agenda)])) <= end:
            self.now = max(self.now, at)
            due = [then for at, then in self.agenda if at <= self.now]
            self.agenda = [(at, then) for at, then in self.agenda if at > self.now]
            self.tell(*(event for then in due for event in then()))
        self.now = end

    def stored_records(self):
        return [codec.decode(kind, data) for (kind, _), data in self.stored.items() if data]

    def restart(self, after=1.0):
        records = self.stored_records()
        stopped_at, self.now, self.pending = self.now, self.now + after, []
        self.core = Core(self.spec, self.prefix, self.now, records, stopped_at)
        self.tell()
        for machine in list(self.machines.values()):
            if machine.power is Power.RUNNING:
                reports = [event for runner in machine.runners for event in self.report(runner)]
                self.tell(*reports, *self.guest(machine, e.GuestSeen(machine.id)))

    def reconfigure(self, *pools):
        spec = self.spec_of(pools)
        self.spec = replace(
            spec,
            forges={**self.spec.forges, **spec.forges},
            providers={**self.spec.providers, **spec.providers},
        )
        self.tell(e.Reconfigured(self.spec))

    def release_pending(self):
        pending, self.pending, self.unanswered = self.pending, [], ()
        self.tell(*(event for action in pending for event in self.answer(action)))

    # What happens out there.

    def add_jobs(self, count=1, labels=("linux",), forge="main", handles=False, **traits):
        jobs = []
        for _ in range(count):
            key = str(len(self.jobs) + 1)
            handle = f"h{key}" if handles else ""
            jobs.append(Job(key, frozenset(labels), forge, handle=handle, **traits))
            self.jobs[key] = jobs[-1]
        return jobs

    def queue(self, count=1, **traits):
        """Jobs that are announced by a webhook."""
        jobs = self.add_jobs(count, **traits)
        self.tell(e.JobsHinted(jobs[0].forge, tuple(job.report() for job in jobs)))
        return jobs

    def running(self, count=1, **traits):
        jobs = self.queue(count, **traits)
        self.wait(self.boot + 10)
        assert all(job.state is JobState.RUNNING for job in jobs)
        return jobs

    def idle_runner(self):
        """A listening runner whose job was cancelled."""
        self.assigning = False
        (job,) = self.queue()
        self.wait(self.boot)
        self.cancel(job)
        self.assigning = True
        return list(self.runners.values())[-1]

    def finish(self, *jobs):
        for job in jobs:
            assert job.state is JobState.RUNNING and not job.killed
            job.state, runner = JobState.DONE, self.runners[job.runner]
            runner.registered = False
            self.tell(*self.exit(runner))

    def cancel(self, job):
        """Its runner, if it has one, runs on."""
        job.state, job.conclusion = JobState.DONE, "cancelled"
        if job.runner:
            self.runners[job.runner].registered = False
        self.tell(e.JobsHinted(job.forge, (job.report(),)))

    def drain(self):
        """Finish every job as it runs, then wait for everything to be cleaned up."""
        for _ in range(len(self.jobs) + 2):
            self.wait(self.boot + 15)
            self.finish(*(job for job in self.jobs.values() if job.state is JobState.RUNNING))
        self.wait(2400)

    def power_off(self, machine_id):
        machine = self.machines[machine_id]
        machine.power = Power.STOPPED
        for runner in machine.runners:
            runner.alive = False

    def give(self, job, runner):
        job.state, job.runner, runner.job = JobState.RUNNING, runner.name, job
        return self.report(runner)

    def assign(self):
        news = []
        for runner in self.runners.values() if self.assigning else ():
            if runner.alive and runner.registered and runner.door_open and not runner.job:
                job = next((job for job in self.jobs.values() if self.fits(job, runner)), None)
                news += self.give(job, runner) if job else []
        return news

    @staticmethod
    def fits(job, runner):
        wanted = job.state is JobState.QUEUED and not job.unobtainable
        pinned = runner.handle in ("", job.handle)
        in_scope = runner.forge in job.scopes and runner.repo in ("", job.repo)
        in_group = job.only_in in ("", runner.pool)
        return wanted and pinned and in_scope and in_group and job.labels <= runner.labels

    def guest(self, machine, event):
        return [event] if machine.calls_home and machine.reachable else []

    def report(self, runner):
        code = None if runner.alive else 0
        event = e.RunnerReported(runner.machine, runner.name, runner.has_job, code)
        return self.guest(self.machines[runner.machine], event)

    def exit(self, runner):
        if runner.alive and runner.has_job and runner.job.state is JobState.RUNNING:
            runner.job.killed = True
        runner.alive = False
        if not self.machines[runner.machine].calls_home:
            self.machines[runner.machine].power = Power.STOPPED
        return self.report(runner)

    def start(self, machine, ref):
        runner = self.runners[ref.name]
        if not runner.machine:
            runner.machine, runner.alive, runner.handle = machine.id, True, ref.handle
            machine.runners.append(runner)
        return self.report(runner)

    def shown(self, job):
        if job.hidden:
            return replace(job.report(JobState.DONE), conclusion="")
        stale = job.state is JobState.RUNNING and self.now < job.stale_until
        return job.report(JobState.QUEUED if stale else None)

    def presence(self, runner):
        if not runner.registered:
            return Presence.SPENT
        if runner.job and self.now >= runner.job.stale_until:
            return Presence.UNDELIVERED if runner.job.undelivered else Presence.BUSY
        return Presence.IDLE if runner.alive else Presence.OFFLINE

    # Answers to the core.

    def answer(self, action):
        if isinstance(action, self.unanswered):
            self.pending.append(action)
            return []
        failure = self.faults.get(type(action))
        if failure := failure(action) if callable(failure) else failure:
            return [e.Failed(action, failure)]
        return self.carry_out(action)

    def carry_out(self, action):
        if isinstance(action, a.ProviderCall):
            return self.provider(action)
        if isinstance(action, a.ForgeCall):
            return self.forge(action)
        if isinstance(action, a.Advertise | a.SendNotice):
            return []
        machine = self.machines.get(action.machine)
        if not machine or machine.power is not Power.RUNNING or not machine.reachable:
            if isinstance(action, a.PingGuest):
                self.agenda.append((self.now + 5, lambda: [e.GuestLost(action.machine)]))
            return []
        match action:
            case a.StartRunner():
                return self.start(machine, action.runner)
            case a.StopRunner():
                runner = self.runners[action.runner]
                spared = action.only_if_idle and runner.has_job
                return self.report(runner) if spared else self.exit(runner)
            case a.ClearSlot():
                return [e.SlotCleared(machine.id, action.lease)]
        return [e.GuestSeen(machine.id)]

    def provider(self, action):
        if isinstance(action, a.ListMachines):
            here = [m for m in self.machines.values() if m.provider == action.provider]
            left_out = self.hidden | self.denied
            seen = tuple(Sighting(m.id, m.power) for m in here if m.id not in left_out)
            return [e.MachinesListed(action.provider, self.now, seen)]
        key = action.machine.id
        machine = self.machines.get(key)
        match action:
            case a.CreateMachine():
                machine = self.machines[key] = Machine(key, action.provider)
                machine.calls_home = action.runner is None
                self.most_machines = max(self.most_machines, len(self.machines))
                self.agenda.append((self.now + self.boot, lambda: self.booted(machine, action)))
                return [e.MachineCreated(key, key)]
            case a.ReadMachine() if key in self.denied:
                return [e.MachineRead(key, self.now, None)]
            case a.ReadMachine():
                return [e.MachineRead(key, self.now, machine and Sighting(key, machine.power))]
            case a.SuspendMachine():
                machine.power = Power.SUSPENDED
                return [e.MachineSuspended(key)]
            case a.ResumeMachine():
                machine.power = Power.RUNNING
                return [e.MachineResumed(key)]
        if machine:
            for runner in machine.runners:
                self.exit(runner)
            machine.power = Power.DELETING
        if not self.slow_deletes:
            self.machines.pop(key, None)
        return [e.DeleteAccepted(key, key not in self.machines)]

    def booted(self, machine, action):
        if machine.power is not Power.STARTING or not machine.reachable:
            return []
        machine.power = Power.RUNNING
        return self.start(machine, action.runner) if action.runner else [e.GuestSeen(machine.id)]

    def forge(self, action):
        if isinstance(action, a.ReadDemand):
            states = [JobState.QUEUED] + ([] if self.running_list_fails else [JobState.RUNNING])
            asked = {job.id for job in action.recheck}
            shown = (self.shown(job) for job in self.jobs.values() if action.forge in job.scopes)
            states = [] if self.webhooks_only else states
            jobs = tuple(job for job in shown if job.state in states or job.id in asked)
            demand = Demand(jobs, JobState.QUEUED in states, JobState.RUNNING in states)
            return [e.DemandRead(action.forge, self.now, demand)]
        if isinstance(action, a.ListRunners):
            here = [r for r in self.runners.values() if r.registered and r.forge == action.forge]
            listed = (r for r in here if r.name not in self.hidden)
            reports = tuple(RunnerReport(r.name, self.presence(r), r.name) for r in listed)
            return [e.RunnersListed(action.forge, self.now, reports)]
        name = action.runner.name
        runner = self.runners.get(name)
        match action:
            case a.RegisterRunner():
                labels = self.spec.pools[action.runner.pool].offers[action.forge]
                assert runner is None, "a name was used twice"
                self.runners[name] = Runner(
                    name, action.forge, labels, repo=action.runner.repo, pool=action.runner.pool
                )
                return [e.RunnerRegistered(name, Registration(name, {"token": "secret"}))]
            case a.ReadRunner():
                job = runner.job and self.shown(runner.job)
                return [e.RunnerRead(name, self.now, self.presence(runner), job)]
            case a.CloseDoor():
                runner.door_open = False
                return [e.DoorAnswered(name, True)]
            case a.DeregisterRunner():
                unused = bool(runner and runner.registered and not runner.job)
                if runner:
                    runner.registered = False
                return [e.RunnerDeregistered(name, unused)]
            case a.FailJob():
                self.jobs[action.job.id].state = JobState.DONE
        return [e.LossHandled(name, True)]

    # Looking at the outcome.

    def as_runtime(self):
        """Enough of one for the answers that draw on the core alone."""
        clock = SimpleNamespace(now=lambda: self.now, offset=0.0)
        parts = {"store": SimpleNamespace(history=None), "logger": SimpleNamespace(redact=str)}
        return SimpleNamespace(core=self.core, clock=clock, stalled="", **parts)

    def did(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    @property
    def created(self):
        return [action.machine.id for action in self.did(a.CreateMachine)]

    @property
    def deleted(self):
        return [action.machine.id for action in self.did(a.DeleteMachine)]

    @property
    def warnings(self):
        return [decision.message for decision in self.decisions if decision.warning]

    def machine_of(self, job):
        return self.runners[job.runner].machine

    def lease(self, key, pool="small"):
        return self.state.pools[pool].keys.get(key)

    def assert_all_ran_and_nothing_is_left(self):
        assert all(job.state is JobState.DONE and not job.killed for job in self.jobs.values())
        assert not self.machines
        assert not [runner for runner in self.runners.values() if runner.registered]
        assert not (self.state.machines or self.state.leases or self.state.runners)
