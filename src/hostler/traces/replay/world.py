"""Replay a trace: queue its jobs in a faultless world, and record each wait and each machine."""

import gc
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, inf

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.engine import Step
from hostler.core.reports import Demand, JobState, Power, RunnerRef
from hostler.core.spec import Labels
from hostler.traces.replay import needs, quiet_weeks
from hostler.traces.replay.ledger import JobEntry, Ledger, MachineEntry
from hostler.traces.replay.specs import FORGE, Fleet, Timing
from hostler.traces.trace_file import TraceJob
from hostler.virtual.records import Job, Machine, Runner
from hostler.virtual.world import Events, FaultlessWorld

GIVE_UP_AFTER = 2 * 86400.0  # with jobs queued and none running: longer than a budget's pause
STUCK_AFTER = 3600.0  # with jobs queued and none running, as at a cap of 0 or a spent budget
RUNNERS_SETTLE = 3600.0  # after the last call about one. No poll then shows anything new

Watch = Callable[[Step], object]


def replay(
    jobs: Sequence[TraceJob], fleet: Fleet, timing: Timing, watch: Watch | None = None
) -> Ledger:
    """Run the jobs, given oldest first, through the core. Call `watch` with each step.

    The pools start empty when the first job is queued, and stop when the last job ends.
    """
    collecting = gc.isenabled()
    gc.disable()  # a replay makes almost no cycles, and the search for them grows with its length
    try:
        return _Replay(jobs, fleet, timing, watch).run()
    finally:
        if collecting:
            gc.enable()


class _Replay(FaultlessWorld):
    """Gives each job to the first listening runner that fits it. A job's id is its index."""

    def __init__(
        self, jobs: Sequence[TraceJob], fleet: Fleet, timing: Timing, watch: Watch | None
    ) -> None:
        super().__init__(fleet.timed(timing), "replay", jobs[0].queued_at)
        self.boot, self.start_time = timing.boot, timing.start
        self.resume_time, self.delete_time = timing.resume, timing.delete
        self._fleet, self._timing, self._watch = fleet, timing, watch
        self._ledger = Ledger(list(map(JobEntry, jobs, needs.infer(jobs))), [])
        self._entries: dict[str, MachineEntry] = {}  # by machine id
        self._on_time = deque[int]()  # the jobs that are yet to be queued at the trace's times
        self._parents_left: dict[int, int] = {}  # of the others
        self._children: dict[int, list[int]] = {}
        self._blocked: dict[int, list[int]] = {}  # by the first job of their run
        for index, entry in enumerate(self._ledger.jobs):
            run, parents, _ = entry.needs
            if parents and timing.blocked_jobs:
                self._blocked.setdefault(run, []).append(index)
            if parents and timing.closed_loop:
                self._parents_left[index] = len(parents)
                for parent in parents:
                    self._children.setdefault(parent, []).append(index)
            else:
                self._on_time.append(index)
        self._to_come, self._running = len(self._on_time), 0
        self._progress_at = self.clock.now  # when a job was last queued or ended
        self._live: dict[Job, None] = {}
        self._changed: dict[Job, None] = {}  # since the core was last told
        self._queues: dict[Labels, deque[Job]] = {}
        # By pool and labels, with each pool's plain runners first, in the config's order.
        self._listening: dict[tuple[str, Labels], dict[Runner, None]] = {
            (name, pool.offers[FORGE]): {} for name, pool in fleet.spec.pools.items()
        }
        # By kind of read: its answer, when the core asked, and how often the core asks.
        self._held: dict[type, tuple[Callable[[], Events], float, float]] = {}
        self._called_at = -inf  # when the core last asked anything else of the forge
        self._may_skip = not timing.every_week and quiet_weeks.repeats_weekly(fleet.spec)
        self.at(self.clock.now, self._queue_next)

    def run(self) -> Ledger:
        while not self._is_over():
            active = self._to_come or self._running
            self.skip_ahead(inf if active else self._progress_at + GIVE_UP_AFTER)
            self.tell(*self.run_timers(), *self.assign())
            if self._may_skip and self._on_time and not self._live:
                self._skip_quiet_weeks()
        for machine in self.machines.values():
            if machine.power is not Power.DELETING:
                self.set_power(machine, Power.DELETING)
        return self._ledger

    def _skip_quiet_weeks(self) -> None:
        next_job_at = self._ledger.jobs[self._on_time[0]].job.queued_at
        if not self.wake_at < self.clock.next_at == next_job_at:
            return  # the core sleeps until that job, or a machine is on its way in or out
        calm = (self.clock.now + self.wake_at) / 2
        if skip := quiet_weeks.skippable(self._progress_at, calm, next_job_at):
            self._ledger.skips.append(skip)
            self.clock.now = skip.ended

    def _is_over(self) -> bool:
        if self._to_come or self._running:
            return False
        return not self._live or self.clock.now >= self._progress_at + GIVE_UP_AFTER

    def step(self, *events: e.Event) -> Sequence[a.Action]:
        # After the last job the core would still buy warm machines, which must not be counted.
        return () if self._is_over() else super().step(*events)

    def stepped(self, step: Step) -> None:
        if self._watch is not None:
            self._watch(step)

    # Jobs.

    def _job(self, index: int, state: JobState) -> Job:
        past = self._ledger.jobs[index].job
        return Job(
            str(index), self._fleet.labels(past),
            state=state, run=past.run, workflow=past.workflow, name=past.name,
        )  # fmt: skip

    def _queue_next(self) -> Events:
        self._queue(self._on_time.popleft())
        if self._on_time:
            self.at(self._ledger.jobs[self._on_time[0]].job.queued_at, self._queue_next)
        return []

    def _queue(self, index: int) -> Events:
        self._release_held_reads()
        job = self._job(index, JobState.QUEUED)
        labels, self._ledger.jobs[index].queued = job.labels, self.clock.now
        self._live[job] = self._changed[job] = None
        for later in self._blocked.pop(index, ()):
            self._changed[self._job(later, JobState.BLOCKED)] = None
        self._to_come, self._progress_at = self._to_come - 1, self.clock.now
        if (forge := self.core.queries.forge(FORGE)) and forge.pools_with(labels):
            self._queues.setdefault(labels, deque()).append(job)
        else:
            self._begin(job)  # on someone else's runner, at once
        return []

    def _turn(self, queue: deque[Job]) -> tuple[float, int]:
        index = int(queue[0].id)
        return self._ledger.jobs[index].queued, index

    def assign(self) -> Events:
        """Start the jobs that can start, oldest first, and send a webhook for what has changed."""
        events: Events = []
        for (_, offer), runners in self._listening.items():
            while runners and self._queues:
                fitting = [q for labels, q in self._queues.items() if labels <= offer]
                if not fitting:
                    break
                job = min(fitting, key=self._turn).popleft()
                if not self._queues[job.labels]:
                    del self._queues[job.labels]
                events += self.give(job, next(iter(runners)))
        if self._changed and not self._timing.poll:
            events.append(e.JobsHinted(FORGE, tuple(map(Job.report, self._changed))))
            self._changed = {}
        return events

    def give(self, job: Job, runner: Runner) -> Events:
        del self._listeners(runner)[runner]
        entry = self._ledger.jobs[int(job.id)]
        entry.pool = runner.pool
        self._entries[runner.machine].job_started(entry, self.clock.now)
        self._begin(job)
        return super().give(job, runner)

    def _begin(self, job: Job) -> None:
        entry = self._ledger.jobs[int(job.id)]
        job.state, entry.started = JobState.RUNNING, self.clock.now
        self._running += 1
        self._changed[job] = None
        self.after(entry.job.duration, self._end, job)

    def _end(self, job: Job) -> Events:
        if job.state is JobState.DONE:
            return []
        job.state, self._changed[job] = JobState.DONE, None
        self._running, self._progress_at = self._running - 1, self.clock.now
        del self._live[job]
        self._ledger.jobs[int(job.id)].ended = self.clock.now
        for child in self._children.pop(int(job.id), ()):
            self._parents_left[child] -= 1
            if not self._parents_left[child]:
                self._to_come += 1
                self.after(self._ledger.jobs[child].needs.gap, self._queue, child)
        if (runner := self.runners.get(job.runner)) is None:
            return []
        self._entries[runner.machine].job_ended(self.clock.now)
        return self.exit(runner)

    def fail_job(self, action: a.FailJob) -> Events:
        return self.exit(self.runners[action.runner.name])

    # Runners.

    def _listeners(self, runner: Runner) -> dict[Runner, None]:
        return self._listening.setdefault((runner.pool, runner.labels), {})

    def start(self, machine: Machine, ref: RunnerRef) -> Events:
        return super().start(machine, ref) if ref.name in self.runners else []

    def listen(self, runner: Runner) -> Events:
        if not runner.registered:
            return []
        if runner.schedulable:
            self._listeners(runner)[runner] = None
        return super().listen(runner)

    def cordon(self, runner: Runner) -> None:
        super().cordon(runner)
        self._listeners(runner).pop(runner, None)

    def exit(self, runner: Runner) -> Events:
        """End the runner's process. The forge notices at once, and ends its job."""
        if not runner.registered:
            return self.report(runner)
        if runner.job and runner.job.state is JobState.RUNNING:
            self._ledger.jobs[int(runner.job.id)].killed = True
            return self._end(runner.job)
        self._listeners(runner).pop(runner, None)
        runner.registered = False
        return super().exit(runner)

    def deregister(self, name: str) -> Events:
        runner = self.runners[name]
        events = self.exit(runner) if runner.registered else []
        del self.runners[name]  # or every list would grow with the trace
        return [*events, e.RunnerDeregistered(name, runner.job is None)]

    # Polls. While nothing changes they are held unanswered, so a quiet year costs one read.

    def forge(self, action: a.ForgeCall) -> Events:
        if not isinstance(action, a.ReadDemand | a.ListRunners):
            self._called_at = self.clock.now
            self._release_held_reads()
        return super().forge(action)

    def read_demand(self, action: a.ReadDemand) -> Events:
        return self._answer_or_hold(action, self._demand, self._timing.poll)

    def list_runners(self, action: a.ListRunners) -> Events:
        interval = self._fleet.spec.forges[FORGE].sweep_interval
        return self._answer_or_hold(action, partial(super().list_runners, action), interval)

    def _demand(self) -> Events:
        jobs = tuple(map(Job.report, {**self._changed, **self._live}))
        self._changed = {}
        return [e.DemandRead(FORGE, self.clock.now, Demand(jobs, True, True))]

    def _answer_or_hold(
        self, read: a.ForgeCall, answer: Callable[[], Events], interval: float
    ) -> Events:
        unsettled = self.runners and self.clock.now < self._called_at + RUNNERS_SETTLE
        stuck = not self._running and self.clock.now >= self._progress_at + STUCK_AFTER
        at_work = self._live and not stuck
        if interval and self._to_come and not (at_work or self._changed or unsettled):
            self._held[type(read)] = answer, self.clock.now, interval
            return []
        return answer()

    def _release_held_reads(self) -> None:
        """Answer each held read at the time when the core would have polled next."""
        for answer, asked_at, interval in self._held.values():
            self.at(asked_at + ceil((self.clock.now - asked_at) / interval) * interval, answer)
        self._held = {}

    # Machines.

    def create(self, action: a.CreateMachine) -> Events:
        pool = self.spec.pools[action.machine.pool]
        price = self.core.queries.machines[action.machine.id].price
        period = self.spec.providers[action.provider].billing_period
        entry = MachineEntry(pool.name, price, period, self.clock.now)
        self._entries[action.machine.id] = entry
        self._ledger.machines.append(entry)
        return super().create(action)

    def rebuild(self, action: a.RebuildMachine) -> Events:
        old = self._entries[self.server(action.machine.ref).id]
        old.switch(Power.DELETING, self.clock.now)
        old.deleted, old.handed_on = self.clock.now, True
        events = super().rebuild(action)
        self._entries[action.machine.id].paid_since = old.paid_since or old.created
        return events

    def halt(self, machine: Machine) -> Events:
        return [*super().halt(machine), e.MachineChanged(machine.id)]

    def set_power(self, machine: Machine, power: Power) -> None:
        super().set_power(machine, power)
        entry = self._entries[machine.id]
        entry.switch(power, self.clock.now)
        if power is Power.DELETING:
            entry.deleted = self.clock.now + self._timing.delete
