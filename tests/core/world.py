"""The faultless virtual world, with faults that tests script by setting its fields."""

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
)
from hostler.core.spec import ForgeSpec, PoolSpec, ProviderSpec, Source, Spec, WarmRule, WarmSpec
from hostler.store import codec
from hostler.virtual.clock import Clock
from hostler.virtual.world import FaultlessWorld
from tests.core.truth import Job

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


class World(FaultlessWorld):
    def __init__(self, *pools, providers=(), forges=(), boot=20.0, prefix="hostler-abc123"):
        self.forge_specs, self.provider_specs = list(forges), list(providers)
        super().__init__(self.spec_of(pools or [pool()]), prefix, START)
        self.prefix, self.boot = prefix, boot
        self.jobs, self.actions, self.decisions, self.stored = {}, [], [], {}
        self.faults = {}  # by action type: a Fault, or a function of the action that may give one
        self.unanswered = ()  # action types that the world sits on
        self.pending = []
        self.assigning = True
        self.running_list_fails = self.slow_deletes = self.webhooks_only = False
        self.hidden = set()  # names that lists leave out
        self.denied = set()  # machines that their provider says it does not have
        self.most_machines = 0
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

    @property
    def now(self):
        return self.clock.now

    @now.setter
    def now(self, now):
        self.clock.now = now

    # Driving the core.

    def stepped(self, step):
        for record in step.records:
            self.stored[codec.kind_of(record), record.id] = record.live and codec.encode(record)
        self.decisions += step.decisions
        self.actions += step.actions
        assert all(action.reason for action in step.actions)
        again = self.core.plan(self.now)
        assert (again.actions, again.records) == ([], []), "planning again did something"

    def wait(self, seconds):
        end = self.now + seconds
        while self.skip_ahead(end):
            self.tell(*self.run_timers())

    def cancel_timers(self):
        self.clock = Clock(self.now)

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

    def assign(self):
        events = []
        for runner in self.runners.values() if self.assigning else ():
            if runner.alive and runner.registered and runner.schedulable and not runner.job:
                job = next((job for job in self.jobs.values() if self.fits(job, runner)), None)
                events += self.give(job, runner) if job else []
        return events

    @staticmethod
    def fits(job, runner):
        wanted = job.state is JobState.QUEUED and not job.unobtainable
        pinned = runner.handle in ("", job.handle)
        in_scope = runner.forge in job.scopes and runner.repo in ("", job.repo)
        in_group = job.only_in in ("", runner.pool)
        return wanted and pinned and in_scope and in_group and job.labels <= runner.labels

    # Scripted faults.

    def shown(self, job):
        if job.hidden:
            return replace(job.report(JobState.DONE), conclusion="")
        stale = job.state is JobState.RUNNING and self.now < job.stale_until
        return job.report(JobState.QUEUED if stale else None)

    def presence(self, runner):
        if runner.registered and runner.job and self.now < runner.job.stale_until:
            return Presence.IDLE if runner.alive else Presence.OFFLINE
        return super().presence(runner)

    def answer(self, action):
        if isinstance(action, self.unanswered):
            self.pending.append(action)
            return []
        failure = self.faults.get(type(action))
        if failure := failure(action) if callable(failure) else failure:
            return [e.Failed(action, failure)]
        return self.carry_out(action)

    def command(self, action):
        machine = self.machines.get(action.machine)
        if machine and machine.power is Power.RUNNING and machine.reachable:
            return super().command(action)
        if isinstance(action, a.PingGuest):
            self.after(5, lambda: [e.GuestLost(action.machine)])
        return []

    def create(self, action):
        events = super().create(action)
        self.most_machines = max(self.most_machines, len(self.machines))
        return events

    def finish_delete(self, machine_id):
        if self.slow_deletes and machine_id in self.machines:
            return [e.DeleteAccepted(machine_id, gone=False)]
        return super().finish_delete(machine_id)

    def read_machine(self, machine_id):
        return None if machine_id in self.denied else super().read_machine(machine_id)

    def listed_machines(self, provider):
        return (name for name in super().listed_machines(provider) if name not in self.hidden)

    def listed_runners(self, forge):
        listed = super().listed_runners(forge)
        return (runner for runner in listed if runner.registered and runner.name not in self.hidden)

    def read_demand(self, action):
        states = [JobState.QUEUED] + ([] if self.running_list_fails else [JobState.RUNNING])
        asked = {job.id for job in action.recheck}
        due = (j for j in self.jobs.values() if j.state is not JobState.DONE or j.id in asked)
        shown = (self.shown(job) for job in due if action.forge in job.scopes)
        states = [] if self.webhooks_only else states
        jobs = tuple(job for job in shown if job.state in states or job.id in asked)
        demand = Demand(jobs, JobState.QUEUED in states, JobState.RUNNING in states)
        return [e.DemandRead(action.forge, self.now, demand)]

    def fail_job(self, action):
        self.jobs[action.job.id].state = JobState.DONE
        return []

    # Looking at the outcome.

    def as_runtime(self):
        """Enough of one for the answers that draw on the core alone."""
        clock = SimpleNamespace(now=lambda: self.now, offset=0.0)
        parts = {"store": SimpleNamespace(history=None), "logger": SimpleNamespace(redact=str)}
        parts["hub"] = SimpleNamespace(step=lambda _: "")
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
