"""Answer the core's forge calls as an adapter would, with every way in which a call goes wrong."""

from dataclasses import replace

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import (
    Demand,
    Fault,
    FaultKind,
    JobReport,
    JobState,
    Presence,
    Registration,
    RunnerReport,
)
from hostler.sim.actors.context import Context
from hostler.sim.actors.forge import Forge
from hostler.sim.model.invariants import Violation
from hostler.sim.model.scenario import REPOS
from hostler.sim.model.truth import TrueRunner

UNAVAILABLE = Fault(FaultKind.UNAVAILABLE, "502 Bad Gateway")
TIMED_OUT = Fault(FaultKind.OUTCOME_UNKNOWN, "timed out")
LISTED = (JobState.QUEUED, JobState.RUNNING)
STILL_BUSY = Fault(FaultKind.UNAVAILABLE, "422 the runner is running a job")


class ForgeApi:
    def __init__(self, world: Context, forge: Forge, foreign_ids: tuple[str, ...]) -> None:
        self.world, self.forge, self.dice = world, forge, world.dice
        self.name, self.profile = forge.spec.name, forge.profile
        self._foreign = [RunnerReport(name, Presence.OFFLINE, name) for name in foreign_ids]
        self._announced: set[tuple[float, str]] = set()  # runs, each with the start of that hostler

    def answer(self, call: a.ForgeCall, began: float) -> e.Event | Fault:
        dice = self.dice
        if dice.injects("forge_throttled"):
            return Fault(FaultKind.THROTTLED, "429", dice.between(0, 30 * self.world.pace))
        if isinstance(call, a.ReadDemand | a.ListRunners | a.ReadRunner):
            return UNAVAILABLE if dice.injects("forge_read_fails") else self._read(call, began)
        assert isinstance(call, a.RunnerCall)
        if dice.injects("forge_write_fails"):
            return dice.pick((UNAVAILABLE, TIMED_OUT))
        runner = self.world.runners.get(call.runner.name)
        if not dice.injects("forge_reply_lost"):
            return self._write(call, runner)
        late = isinstance(call, a.RegisterRunner) and dice.chance(0.3)
        if late:
            self.world.pending(dice.between(1, 30 * self.world.pace), self._write, call, runner)
        else:
            self._write(call, runner)
        return TIMED_OUT

    def _read(self, call: a.ForgeCall, began: float) -> e.Event:
        if isinstance(call, a.ReadDemand):
            return e.DemandRead(self.name, began, self._demand(call.recheck))
        if not isinstance(call, a.ReadRunner):
            return e.RunnersListed(self.name, began, self._runners())
        runner = self.world.runners.get(call.runner.name)
        presence = self._presence(runner)
        job = self._job(call.job) if call.job else None
        if (
            runner
            and runner.job
            and self.profile.cordon != "deregister"
            and not self.profile.handles
        ):
            shown = runner.job.shown[-1][1]
            if shown.runner == runner.name and presence is Presence.BUSY:
                job = job if runner.job.out_of_sight else shown
            if presence is Presence.BUSY and self.profile.loses_jobs and not runner.had_job:
                presence = Presence.UNDELIVERED
        return e.RunnerRead(call.runner.name, began, presence, job)

    def _job(self, asked: JobReport) -> JobReport | None:
        job = self.forge.jobs.get(asked.id)
        if job is None or self.profile.webhooks == "counts":
            return None
        if job.out_of_sight:  # a 404
            return replace(asked, state=JobState.DONE, conclusion="")
        return self.forge.listed.get(job.id) if self.profile.handles else job.shown[-1][1]

    def _demand(self, recheck: tuple[JobReport, ...]) -> Demand:
        dice, complete = self.dice, self.profile.lists
        jobs = self.forge.listed if complete else {}
        if complete and dice.injects("lagging_list"):
            jobs = self._listed_at(self.world.clock.now - dice.between(1, 15 * self.world.pace))
        problem = ""
        if complete and dice.injects("partial_list"):
            jobs = {id: job for id, job in jobs.items() if dice.chance(0.5)}
            complete, problem = False, dice.pick(("", "page 2: 502 Bad Gateway"))
        unread: tuple[str, ...] = ()
        if complete and dice.injects("repo_unreadable"):
            unread, problem = (dice.pick(REPOS),), "a repository answers 451"
            jobs = {id: job for id, job in jobs.items() if job.repo not in unread}
            recheck = tuple(job for job in recheck if job.repo not in unread)
        by_id = [found for job in recheck if job.id not in jobs and (found := self._job(job))]
        runners = self._runners() if self.profile.handles else ()
        demand = Demand((*jobs.values(), *by_id), complete, complete, runners, problem, unread)
        if self.profile.announces and self.world.scenario.staged:
            return replace(demand, blocked=self._blocked({job.run for job in jobs.values()}))
        return demand

    def _blocked(self, runs: set[str]) -> tuple[JobReport, ...]:
        """Return the blocked jobs of those runs that this hostler process has not seen before."""
        new = {(self.world.controller.started_at, run) for run in runs} - self._announced
        self._announced |= new
        wanted = {run for _, run in new}
        jobs = (job for job in self.forge.jobs.values() if job.run in wanted)
        return tuple(job.shown[-1][1] for job in jobs if job.state is JobState.BLOCKED)

    def _listed_at(self, then: float) -> dict[str, JobReport]:
        listed = {}
        for job in self.forge.jobs.values():
            past = [report for at, report in job.shown if at <= then]
            if past and past[-1].state in LISTED and not job.out_of_sight:
                listed[job.id] = past[-1]
        return listed

    def _runners(self) -> tuple[RunnerReport, ...]:
        ours = self.forge.registered.values()
        reports = [RunnerReport(r.name, self._presence(r), r.ref, r.repo) for r in ours]
        reports += self._foreign
        if self.dice.injects("partial_list"):
            reports = [report for report in reports if self.dice.chance(0.6)]
        return tuple(reports)

    def _presence(self, runner: TrueRunner | None) -> Presence:
        if runner is None or not runner.registered:
            return Presence.SPENT if self.profile.cordon == "label" else Presence.GONE
        if job := runner.job:
            if job.state is not JobState.RUNNING or job.runner is not runner:
                return Presence.SPENT
            begins, ends, shows = runner.stale
            if begins <= self.world.clock.now < ends:
                return shows
            if (runner.alive and not runner.unreached) or not self.profile.handles:
                return Presence.BUSY
        online = runner.contacted and (runner.alive or self.profile.cordon == "pause")
        return Presence.IDLE if online else Presence.OFFLINE

    def _write(self, call: a.RunnerCall, runner: TrueRunner | None) -> e.Event | Fault:
        forge, name = self.forge, call.runner.name
        assert runner is not None, "the checkers let no call about a foreign runner through"
        if isinstance(call, a.RegisterRunner):
            runner.ref, runner.registered, runner.cordoned = f"#{name}", True, False
            forge.registered[name] = runner
            return e.RunnerRegistered(name, Registration(runner.ref, {"token": name}))
        if call.runner.repo != runner.repo:
            raise Violation(11, f"{name} is looked for where it is not registered", name)
        refuses = self.profile.cordon == "deregister" and self._presence(runner) is Presence.BUSY
        if isinstance(call, a.CordonRunner):
            if self.profile.cordon != "deregister":
                forge.cordon(runner)
            elif not refuses:
                forge.deregister(runner)
                # The runner cancels a job that has slipped in, if it hears of this in time.
                if (job := runner.running_job) and self.dice.chance(0.5):
                    forge.cancel(job)
            return e.CordonAnswered(name, not refuses)
        if isinstance(call, a.DeregisterRunner):
            if refuses:
                return STILL_BUSY
            unused = runner.registered and (runner.job is None or self.profile.stale_flags)
            if self.profile.cordon == "label":
                self.world.checks.safety.ending(runner, call)
            forge.deregister(runner)
            return e.RunnerDeregistered(name, unused)
        return e.LossHandled(name, self._handle_loss(call, runner))

    def _handle_loss(self, call: a.RunnerCall, runner: TrueRunner) -> bool:
        if isinstance(call, a.FailJob):
            job = self.forge.jobs.get(call.job.id)
            if job and job.runner is runner and self.profile.cordon != "deregister":
                self.world.checks.safety.ending(runner, call)
                self.forge.end(job, runner, "failure")
            return True
        assert isinstance(call, a.RerunJobs)
        jobs = [self.forge.jobs[job.id] for job in call.jobs if job.id in self.forge.jobs]
        if any(job.state is JobState.RUNNING for job in jobs):
            return False
        for job in jobs:
            self.forge.run_again(job)
        return True
