"""Simulate the forges' runner programs, as they run on machines."""

from math import inf

from hostler.core.actions import Action, StopRunner
from hostler.core.events import ConsoleRead
from hostler.core.reports import Usage
from hostler.sim.actors.context import Context
from hostler.sim.model.fences import check_tenant
from hostler.sim.model.truth import TrueJob, TrueMachine, TrueRunner


class Programs:
    def __init__(self, world: Context) -> None:
        self.world, self.clock, self.dice = world, world.clock, world.dice

    def start(self, runner: TrueRunner, machine: TrueMachine, slot: int) -> None:
        self.world.checks.safety.occupying(machine, slot, runner.name)
        runner.machine, runner.slot, runner.alive = machine, slot, True
        machine.runners[slot] = runner
        self.clock.after(self.world.runner_start_time, self._connect, runner)

    def _connect(self, runner: TrueRunner) -> None:
        if not runner.alive:
            return
        if self.dice.injects("runner_fails"):
            self._mark_failed(runner)
            self.exit(runner, self.dice.pick((0, 1)))
        elif runner.registered:
            self.world.forges[runner.forge].listen(runner)
        else:
            self.orphaned(runner)

    def _mark_failed(self, runner: TrueRunner) -> None:
        """Note a runner's bad end. hostler may learn of it only at the deregistration."""
        if runner.machine and not runner.over:
            runner.failed_until = inf
            runner.machine.failed_runners.append(runner)

    def forgotten(self, runner: TrueRunner) -> None:
        """Let a runner run on after the forge has silently taken its job away."""
        runner.jobless_since = self.clock.now
        self._mark_failed(runner)

    def orphaned(self, runner: TrueRunner) -> None:
        """Let a runner that has lost its registration exit, or go on asking for ever."""
        self._mark_failed(runner)
        if self.dice.chance(0.5):
            self.exit(runner, self.dice.pick((0, 1)))

    def receive(self, runner: TrueRunner, job: TrueJob) -> None:
        if runner.running_job is None:
            return
        if self.dice.injects("job_refused"):  # it fails the job before its guest can see one
            self._mark_failed(runner)
            self.world.forges[runner.forge].end(job, runner, "failure")
            self.exit(runner, 0)
            return
        assert runner.machine
        check_tenant(runner.machine, f"{job.repo} on {job.forge}")
        runner.had_job = True
        if job.duration >= runner.pool.max_job_time:
            self._mark_failed(runner)
        self.world.guests.report(runner)
        self.clock.after(job.duration, self._finish, runner, job)
        if self.dice.injects("runner_crashes"):
            self.world.later(self.dice.between(0, job.duration), self._crash, runner, 137)
        if self.dice.injects("runner_quits"):
            self.world.later(self.dice.between(0, job.duration), self._crash, runner, 0)

    def miss(self, runner: TrueRunner) -> None:
        """Let a runner listen on, because the answer that gave it a job was lost."""
        assert runner.machine
        runner.unreached = True
        runner.machine.uses -= 1
        self._mark_failed(runner)

    def _finish(self, runner: TrueRunner, job: TrueJob) -> None:
        if runner.alive and runner.jobless_since == inf:
            size = runner.machine.size if runner.machine else None
            if job.work and size and size.ram < job.work.ram and runner.running_job is job:
                self._run_out_of_memory(runner, job, size.ram)
                return
            self.world.forges[runner.forge].end(job, runner, "success")
            self.exit(runner, 0)

    def _run_out_of_memory(self, runner: TrueRunner, job: TrueJob, had: float) -> None:
        """Have the kernel kill a step. The job fails, and its runner exits in order."""
        assert runner.machine
        runner.out_of_memory = True
        runner.machine.faults["the kernel has killed a process on it"] = inf
        self.world.trail.note(self.clock.now, f"{job.id} runs out of memory with {had:g} GB")
        self.world.checks.growth.killed(runner, job, had)
        self.world.forges[runner.forge].end(job, runner, "failure")
        self.exit(runner, 0)
        if runner.machine.boot_runner:
            self.world.controller.post(ConsoleRead(runner.machine.id, 0, usage=Usage(oom_kills=1)))

    def _crash(self, runner: TrueRunner, code: int) -> None:
        if runner.alive:
            self._mark_failed(runner)
            self.exit(runner, code)

    def job_cancelled(self, runner: TrueRunner) -> None:
        if runner.unreached:
            return
        if runner.machine and not runner.had_job:
            runner.machine.uses -= 1  # it was cancelled in flight, and never touched the machine
        lingers = self.dice.injects("runner_lingers")
        if lingers or not runner.had_job:
            self._mark_failed(runner)
        if not lingers:
            self.clock.after(1, self.exit, runner, 0)

    def stop(self, runner: TrueRunner, command: StopRunner) -> None:
        forge = self.world.forges[runner.forge]
        drains = forge.profile.cordon == "pause" and runner.running_job is not None
        if runner.alive and command.only_if_idle and (runner.had_job or drains):
            if runner.had_job:
                self.world.guests.report(runner)
        elif runner.alive:
            self.world.checks.safety.stopping(runner, command)
            if runner.had_job and runner.job:
                forge.end(runner.job, runner, "failure")
            self.exit(runner, 0)
        else:
            runner.exit_code = runner.exit_code or 0
            self.world.guests.report(runner)

    def kill(self, runner: TrueRunner, cause: Action | None) -> None:
        if runner.alive:
            if cause:
                self.world.checks.safety.ending(runner, cause)
            runner.alive = False
            self.world.forges[runner.forge].abandon(runner)

    def exit(self, runner: TrueRunner, code: int) -> None:
        if not runner.alive:
            return
        self.kill(runner, None)
        runner.exit_code = code
        machine = runner.machine
        if machine and machine.boot_runner:
            self.world.providers[machine.provider].stop(machine)
        else:
            self.world.guests.report(runner)
