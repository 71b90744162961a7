"""A forge that queues a trace's jobs, and gives each to the first runner that fits it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import Demand, JobReport, JobState, Presence, Registration, RunnerReport
from hostler.core.spec import Labels
from hostler.traces.replay.agenda import Agenda
from hostler.traces.replay.ledger import JobEntry
from hostler.traces.replay.provider import Machine, Provider
from hostler.traces.replay.specs import FORGE, Fleet, Timing


@dataclass(slots=True, eq=False)
class Job:
    number: int
    entry: JobEntry
    labels: Labels
    state: JobState = JobState.QUEUED
    runner: str = ""

    def report(self) -> JobReport:
        job = self.entry.job
        return JobReport(
            str(self.number), self.state, self.labels, self.runner,
            run=job.run, workflow=job.workflow, name=job.name,
        )  # fmt: skip


@dataclass(slots=True, eq=False)
class Runner:
    name: str
    pool: str
    presence: Presence = Presence.OFFLINE
    door_open: bool = True
    machine: Machine | None = None
    job: Job | None = None


class Forge:
    def __init__(self, jobs: list[JobEntry], fleet: Fleet, timing: Timing, agenda: Agenda) -> None:
        self.entries, self.fleet, self.timing, self.agenda = jobs, fleet, timing, agenda
        self.provider = Provider(fleet.spec, timing, agenda, self._launch)
        self.to_come, self.running, self.moved_at = len(jobs), 0, agenda.now
        self.live: dict[Job, None] = {}
        self._changed: dict[Job, None] = {}  # since the core last heard
        self._queues: dict[Labels, deque[Job]] = {}
        self._runners: dict[str, Runner] = {}
        self._offers = {name: pool.offers[FORGE] for name, pool in fleet.spec.pools.items()}
        self._listening: dict[str, dict[Runner, None]] = {name: {} for name in self._offers}
        self._held: dict[Callable[[], None], tuple[float, float]] = {}  # when asked, how often
        agenda.at(jobs[0].job.queued_at, self._queue, 0)

    def _queue(self, number: int) -> None:
        self._end_quiet()
        entry = self.entries[number]
        labels = self.fleet.labels(entry.job)
        job = Job(number, entry, labels)
        self.live[job] = self._changed[job] = None
        self.to_come, self.moved_at = self.to_come - 1, self.agenda.now
        if any(labels <= offer for offer in self._offers.values()):
            self._queues.setdefault(labels, deque()).append(job)
        else:
            self._run(job)  # on someone else's runner, at once
        if self.to_come:
            self.agenda.at(self.entries[number + 1].job.queued_at, self._queue, number + 1)

    def assign(self) -> None:
        """Give out the jobs that can start, and send the webhooks."""
        for pool, runners in self._listening.items():
            while runners and self._queues:
                fitting = [q for labels, q in self._queues.items() if labels <= self._offers[pool]]
                if not fitting:
                    break
                job = min(fitting, key=lambda queue: queue[0].number).popleft()
                if not self._queues[job.labels]:
                    del self._queues[job.labels]
                self._give(job, next(iter(runners)))
        if self._changed and not self.timing.poll:
            self.agenda.news.append(e.JobsHinted(FORGE, tuple(map(Job.report, self._changed))))
            self._changed = {}

    def _give(self, job: Job, runner: Runner) -> None:
        assert runner.machine is not None
        del self._listening[runner.pool][runner]
        runner.job, runner.presence = job, Presence.BUSY
        job.runner, job.entry.pool = runner.name, runner.pool
        self.provider.job_started(runner.machine, job.entry)
        self._report(runner, None)
        self._run(job)

    def _run(self, job: Job) -> None:
        job.state, job.entry.started = JobState.RUNNING, self.agenda.now
        self.running += 1
        self._changed[job] = None
        self.agenda.after(job.entry.job.duration, self._end, job)

    def _end(self, job: Job) -> None:
        if job.state is JobState.DONE:
            return
        job.state, self._changed[job] = JobState.DONE, None
        self.running, self.moved_at = self.running - 1, self.agenda.now
        del self.live[job]
        if (runner := self._runners.get(job.runner)) and runner.machine:
            self.provider.job_ended(runner.machine)
            self._exit(runner)

    def _exit(self, runner: Runner) -> None:
        self._listening[runner.pool].pop(runner, None)
        runner.presence = Presence.SPENT
        self._report(runner, 0)
        if runner.machine and runner.machine.runner:
            self.provider.halt(runner.machine)

    def _report(self, runner: Runner, exit_code: int | None) -> None:
        if runner.machine and not runner.machine.runner:
            had_job = runner.job is not None
            report = e.RunnerReported(runner.machine.id, runner.name, had_job, exit_code)
            self.agenda.news.append(report)

    def _launch(self, machine: Machine, name: str) -> None:
        if runner := self._runners.get(name):
            runner.machine = machine
            self.agenda.after(self.timing.start, self._listen, runner)

    def _listen(self, runner: Runner) -> None:
        if runner.presence is Presence.OFFLINE:
            runner.presence = Presence.IDLE
            if runner.door_open:
                self._listening[runner.pool][runner] = None
            self._report(runner, None)

    def start(self, call: a.StartRunner) -> None:
        self._launch(self.provider.machines[call.machine], call.runner.name)

    def stop(self, call: a.StopRunner) -> None:
        runner = self._runners[call.runner]
        if runner.job and call.only_if_idle:
            self._report(runner, None)
        else:
            self._kill(runner)

    def _kill(self, runner: Runner) -> None:
        if runner.job is None:
            self._exit(runner)
        elif runner.job.state is JobState.RUNNING:
            runner.job.entry.killed = True
            self._end(runner.job)

    def delete_machine(self, call: a.DeleteMachine) -> None:
        if runner := self._runners.get(self.provider.machines[call.machine.id].runner):
            self._kill(runner)
        self.provider.delete(call)

    def read_demand(self, _: a.ReadDemand) -> None:
        self._answer(self._tell_demand, self.timing.poll)

    def list_runners(self, _: a.ListRunners) -> None:
        self._answer(self._tell_runners, self.fleet.spec.forges[FORGE].sweep_interval)

    def _answer(self, tell: Callable[[], None], interval: float) -> None:
        """With nothing to tell, it waits until there may be. A quiet year is then one read."""
        if interval and self.to_come and not (self.live or self._changed or self._runners):
            self._held[tell] = self.agenda.now, interval
        else:
            tell()

    def _end_quiet(self) -> None:
        """Each held read is answered when the next one would have been made."""
        for tell, (asked_at, interval) in self._held.items():
            at = asked_at + ceil((self.agenda.now - asked_at) / interval) * interval
            self.agenda.at(at, lambda answer: answer(), tell)
        self._held = {}

    def _tell_demand(self) -> None:
        jobs = tuple(map(Job.report, {**self._changed, **self.live}))
        self._changed = {}
        self.agenda.news.append(e.DemandRead(FORGE, self.agenda.now, Demand(jobs, True, True)))

    def _tell_runners(self) -> None:
        reports = tuple(RunnerReport(r.name, r.presence, r.name) for r in self._runners.values())
        self.agenda.news.append(e.RunnersListed(FORGE, self.agenda.now, reports))

    def register(self, call: a.RegisterRunner) -> None:
        self._end_quiet()
        name = call.runner.name
        self._runners[name] = Runner(name, call.runner.pool)
        self.agenda.news.append(e.RunnerRegistered(name, Registration(name)))

    def read_runner(self, call: a.ReadRunner) -> None:
        runner = self._runners[call.runner.name]
        job = runner.job.report() if runner.job else None
        self.agenda.news.append(e.RunnerRead(runner.name, self.agenda.now, runner.presence, job))

    def close_door(self, call: a.CloseDoor) -> None:
        runner = self._runners[call.runner.name]
        runner.door_open = False
        self._listening[runner.pool].pop(runner, None)
        self.agenda.news.append(e.DoorAnswered(runner.name, True))

    def fail_job(self, call: a.FailJob) -> None:
        self._kill(self._runners[call.runner.name])
        self.agenda.news.append(e.LossHandled(call.runner.name, True))

    def deregister(self, call: a.DeregisterRunner) -> None:
        runner = self._runners[call.runner.name]
        if runner.presence is not Presence.SPENT:
            self._kill(runner)
        del self._runners[runner.name]
        self.agenda.news.append(e.RunnerDeregistered(runner.name, runner.job is None))
