"""Simulate a forge's own behaviour: jobs come, are assigned to runners, and end."""

from math import inf

from hostler.core.reports import JobReport, JobState, Origin, Presence
from hostler.core.spec import ForgeSpec, Labels
from hostler.sim.actors.context import Context
from hostler.sim.actors.webhooks import Webhooks
from hostler.sim.model.fences import admits
from hostler.sim.model.forge_profiles import ForgeProfile
from hostler.sim.model.scenario import Arrival, Work
from hostler.sim.model.shape_facts import fits
from hostler.sim.model.truth import TrueForge, TrueJob, TrueRunner

ZOMBIE_TIMEOUT = 150  # until a job whose runner has gone silent is failed


class Forge(TrueForge):
    def __init__(self, world: Context, spec: ForgeSpec, profile: ForgeProfile) -> None:
        super().__init__(spec, profile)
        self.world, self.clock, self.dice = world, world.clock, world.dice
        self.webhooks = Webhooks(world, self)

    def arrive(self, arrival: Arrival) -> None:
        """Begin a run. Its later stages are blocked."""
        job = self._add(arrival.labels, arrival.duration, arrival.repo, "", arrival.work)
        if arrival.then:
            job.run = f"run of {job.id}"
            self._block(arrival, job)
        self._submit(job)

    def _block(self, arrival: Arrival, needed: TrueJob) -> None:
        for later in arrival.then:
            job = self._add(later.labels, later.duration, needed.repo, "", None)
            job.run, job.needs = needed.run, needed
            self.show(job)
            self._block(later, job)

    def _unblock(self, needed: TrueJob) -> None:
        """Queue the jobs that waited for one which has ended, or skip them if it has failed."""
        for job in [job for job in self.jobs.values() if job.needs is needed]:
            job.needs = None
            if needed.conclusion == "success" and self.dice.chance(0.85):
                self.clock.after(self.dice.pick((0, 1, 1, 20)), self._submit, job)
            else:
                self.end(job, None, "skipped")

    def _add(
        self, labels: Labels, duration: float, repo: str, name: str, work: Work | None
    ) -> TrueJob:
        id = f"j{len(self.jobs) + 1}"
        self.jobs[id] = TrueJob(
            id, work.name if work else name or id, self.spec.name, labels, duration, repo, work
        )
        return self.jobs[id]

    def _submit(self, job: TrueJob) -> None:
        world, dice, pace = self.world, self.dice, self.world.pace
        if dice.injects("job_hangs"):
            job.duration = 700.0 * pace
        if dice.injects("job_never_given"):
            job.withheld = True
            self.clock.after(dice.pick((60, 200, 200, 1500)) * pace, self._give_after_all, job)
        elif len(pools := self._pools_for(job)) > 1 and dice.injects("runner_group"):
            job.only_in = dice.pick(pools)
        if dice.injects("job_cancelled"):
            world.later(dice.between(0, dice.pick((5, 20, 90)) * pace), self.cancel, job)
        if dice.injects("rival_runner"):
            world.later(dice.between(0, 20 * pace), self._give_to_rival, job)
        if dice.injects("job_gated"):
            if dice.chance(0.5):
                self.webhooks.send(job, self._report(job, JobState.QUEUED))
            self.show(job)
            self.clock.after(dice.between(1, 60 * pace), self._approve, job)
        else:
            self._enqueue(job)

    def _pools_for(self, job: TrueJob) -> list[str]:
        spec = self.world.scenario.spec
        fit = (pool for pool in spec.pools.values() if fits(spec, pool, job.forge, job.labels))
        return [pool.name for pool in fit if admits(pool, job.repo)]

    def run_again(self, job: TrueJob) -> None:
        if not self.profile.reuses_ids:
            duration = min(job.duration, 60 * self.world.pace)
            self._submit(self._add(job.labels, duration, job.repo, job.name, job.work))
        elif job.state is JobState.DONE:
            self._queue_again(job)

    def _queue_again(self, job: TrueJob) -> None:
        job.former, job.runner, job.conclusion = job.runner or job.former, None, ""
        job.misled_at, job.hidden_until, job.told_running = self.clock.now, -inf, False
        job.out_of_sight = job.unnamed = False
        self._enqueue(job)

    def _use_id_again(self, job: TrueJob, runner: TrueRunner) -> None:
        """Queue a running job again under its id, as a quick re-run or a restore does."""
        if runner.running_job is job and runner.had_job and not job.out_of_sight:
            self.world.trail.note(self.clock.now, f"{job.forge} queues {job.id} again")
            self.deregister(runner)
            self.world.programs.forgotten(runner)
            self._queue_again(job)

    def _lose_sight(self, job: TrueJob, runner: TrueRunner) -> None:
        if runner.running_job is job and job.shown[-1][1].state is JobState.RUNNING:
            self.world.trail.note(self.clock.now, f"{job.id} leaves the token's sight")
            job.out_of_sight = True
            self.listed.pop(job.id, None)

    def _approve(self, job: TrueJob) -> None:
        if job.state is JobState.BLOCKED:
            self._enqueue(job)

    def _enqueue(self, job: TrueJob) -> None:
        job.state, job.since, job.told_at = JobState.QUEUED, self.clock.now, inf
        self.queue.append(job)
        self.show(job)
        self._offer(job)

    def _give_after_all(self, job: TrueJob) -> None:
        job.withheld = False
        if job.state is JobState.QUEUED:
            job.since = self.clock.now
            self._offer(job)

    def _offer(self, job: TrueJob) -> None:
        if takers := [runner for runner in self.listening.values() if _takes(runner, job)]:
            self._assign(job, self.dice.pick(takers))

    def listen(self, runner: TrueRunner) -> None:
        runner.contacted = True
        if self.profile.cordon == "label":
            runner.cordoned = False  # a runner that starts declares its own labels
        if runner.cordoned:
            return
        self.listening[runner.name] = runner
        if jobs := [job for job in self.queue if _takes(runner, job)]:
            self._assign(jobs[0] if self.profile.oldest_first else self.dice.pick(jobs), runner)
        if self.profile.cordon == "deregister" and self.dice.injects("registration_vanishes"):
            self.world.later(self.dice.between(1, 30 * self.world.pace), self._vanish, runner)

    def _assign(self, job: TrueJob, runner: TrueRunner) -> None:
        dice, now = self.dice, self.clock.now
        del self.listening[runner.name]
        self._start(job)
        job.runner, runner.job = runner, job
        self.world.trail.note(now, f"{job.forge} gives {job.id} to {runner.name}")
        self.world.checks.safety.job_given(runner)
        self.world.checks.sizes.job_given(runner)
        if self.profile.lists and not self.profile.handles:
            job.unnamed = dice.injects("runner_unnamed")
            if dice.injects("job_out_of_sight"):
                self.world.later(dice.between(0, job.duration), self._lose_sight, job, runner)
            if dice.injects("id_used_again"):
                self.world.later(dice.between(0, job.duration), self._use_id_again, job, runner)
        flight = dice.up_to(self.spec.settle) if dice.injects("slow_assignment") else 0
        hidden = flight if flight and dice.chance(0.6) else 0
        runner.stale = (now, now + hidden, Presence.IDLE)
        if self.profile.stale_flags and dice.injects("stale_busy_flag"):
            hidden = self._go_stale(job, runner, hidden)
        if hidden:
            job.hidden_until = now + hidden
            self.clock.after(hidden, self.show, job)
        else:
            self.show(job)
        if self.profile.loses_jobs and dice.injects("delivery_lost"):
            self.world.programs.miss(runner)
            self.clock.after(ZOMBIE_TIMEOUT * self.world.pace, self._time_out, job, runner)
        elif dice.injects("cancelled_at_pick_up"):
            self.clock.after(flight, self.cancel, job)
        else:
            self.clock.after(flight, self.world.programs.receive, runner, job)

    def _go_stale(self, job: TrueJob, runner: TrueRunner, hidden: float) -> float:
        """Start a spell in which a busy runner reads as idle. Return how long its job is hidden."""
        dice, pool = self.dice, runner.pool
        has_guest = pool.calls_home and "network_lost" not in self.world.scenario.faults
        length = dice.up_to(pool.agentless_confirmation * (5 if has_guest else 1) - 1)
        if runner.dismissed and not pool.calls_home:
            length //= 2  # its boot may have been late by a part of the same window
        delay = 0 if hidden or dice.chance(0.7) else dice.between(1, job.duration)
        begins = self.clock.now + delay
        shows = Presence.IDLE if dice.chance(0.8) else Presence.OFFLINE
        runner.stale = (begins, begins + length, shows)
        if dice.chance(0.3):
            job.duration = max(job.duration, min(2.5 * length // 1, pool.max_job_time // 2))
        return length if not delay and dice.chance(0.6) else hidden

    def _start(self, job: TrueJob) -> None:
        self.queue.remove(job)
        job.state, job.since = JobState.RUNNING, self.clock.now

    def _give_to_rival(self, job: TrueJob) -> None:
        if job.state is JobState.QUEUED:
            self._start(job)
            self.show(job)
            self.clock.after(
                min(job.duration, 30 * self.world.pace), self.end, job, None, "success"
            )

    def cancel(self, job: TrueJob) -> None:
        runner = job.runner
        if self.end(job, runner, "cancelled") and runner:
            self.world.programs.job_cancelled(runner)

    def abandon(self, runner: TrueRunner) -> None:
        """Note that a runner program has gone without telling the forge."""
        self.listening.pop(runner.name, None)
        if runner.job and runner.job.state is JobState.RUNNING:
            self.clock.after(ZOMBIE_TIMEOUT * self.world.pace, self._time_out, runner.job, runner)

    def _time_out(self, job: TrueJob, runner: TrueRunner) -> None:
        if self.end(job, runner, "failure"):
            self.world.checks.progress.timed_out(job, runner)

    def advertise(self, pool: str, capacity: int) -> None:
        self.advertised[pool] = capacity
        self.webhooks.reconnect()

    def end(self, job: TrueJob, runner: TrueRunner | None, conclusion: str) -> bool:
        if job.state is JobState.DONE or job.runner is not runner:
            return False
        if job.state is JobState.QUEUED:
            self.queue.remove(job)
        job.state, job.conclusion, job.hidden_until = JobState.DONE, conclusion, -inf
        self.world.trail.note(self.clock.now, f"{job.forge} ends {job.id}: {conclusion}")
        if runner and self.profile.ephemeral:
            self.deregister(runner)
        self.show(job)
        if job.run:
            self._unblock(job)
        if self.dice.injects("job_rerun"):
            self.world.later(self.dice.between(1, 40 * self.world.pace), self.run_again, job)
        return True

    def _vanish(self, runner: TrueRunner) -> None:
        if runner.name in self.listening:
            self.world.trail.note(self.clock.now, f"{runner.name} vanishes from {runner.forge}")
            self.deregister(runner)
            self.world.programs.orphaned(runner)

    def cordon(self, runner: TrueRunner) -> None:
        runner.cordoned = True
        self.listening.pop(runner.name, None)

    def deregister(self, runner: TrueRunner) -> None:
        self.cordon(runner)
        runner.registered = False
        self.registered.pop(runner.name, None)

    def show(self, job: TrueJob) -> None:
        """Let the API and the webhooks catch up with the job's true state."""
        if self.clock.now < job.hidden_until or (job.shown and job.shown[-1][1].state is job.state):
            return
        report = self._report(job, job.state)
        job.shown.append((self.clock.now, report))
        if job.state is JobState.QUEUED or job.state is JobState.RUNNING:
            self.listed[job.id] = report
        else:
            self.listed.pop(job.id, None)
        if not job.out_of_sight:
            self.webhooks.send(job, report)

    def _report(self, job: TrueJob, state: JobState) -> JobReport:
        handle = runner = ""
        if self.profile.handles:
            handle = job.id
        elif job.runner:
            runner = "" if job.unnamed else job.runner.name
        elif state is JobState.RUNNING:
            runner = "rival"
        run, origin = (job.work.run, job.work.origin) if job.work else (job.id[:2], Origin.UNKNOWN)
        return JobReport(
            job.id, state, job.labels, runner, handle, repo=job.repo, run=job.run or run,
            origin=origin, name=job.name, conclusion=job.conclusion,
            counted=self.profile.webhooks == "counts",
        )  # fmt: skip


def _takes(runner: TrueRunner, job: TrueJob) -> bool:
    if runner.repo not in ("", job.repo) or job.only_in not in ("", runner.pool.name):
        return False
    return job.labels <= runner.labels and not job.withheld and runner.handle in ("", job.id)
