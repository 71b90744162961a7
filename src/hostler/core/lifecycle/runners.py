"""A runner's next step from registration to the end of its job."""

from math import inf

from hostler.core.accounting import backoff, claims, fences, indexes, mutations
from hostler.core.actions import CloseDoor, RegisterRunner, StartRunner, StopRunner
from hostler.core.lifecycle import (
    draining,
    job_states,
    job_stops,
    runner_cleanup,
    runner_retirement,
    undelivered_jobs,
)
from hostler.core.lifecycle.runner_calls import before, call, may_call, read_every
from hostler.core.model import job_messages
from hostler.core.model.records import Cleanup, Machine, MachineState, Runner, RunnerState
from hostler.core.model.state import State
from hostler.core.reports import UNREGISTERED, JobState, Presence
from hostler.core.spec import LONGEST_JOB, ForgeSpec
from hostler.core.warm.forecast import learning

MAX_DOOR_TRIES = 5  # each failure delays the reads of that runner too


def review(state: State, runner: Runner) -> None:
    stage = runner.state
    if stage is RunnerState.FINISHED:
        runner_cleanup.review(state, runner)
        return
    machine = state.machines[runner.machine]
    if runner.stop_reason:
        job_stops.review(state, machine, runner)
    elif runner.working_at is not None and _past_time_limit(state, runner, runner.working_at):
        limit = _time_limit(state, runner)
        reason = f"its job passed max_job_time ({limit:.10g} s)"
        machine.failed = True
        if not job_stops.begin(state, machine, runner, reason, job_messages.time_limit(limit)):
            runner_retirement.abandon(state, machine, runner, reason)
    elif stage is RunnerState.WORKING:
        _working(state, machine, runner)
    elif stage is RunnerState.RETIRING:
        runner_retirement.retiring(state, machine, runner)
    elif not draining.was_started(machine, runner):
        _unstarted(state, machine, runner)
    elif reason := _useless(state, machine, runner):
        if runner.presence in UNREGISTERED:
            draining.hold_pinned(state, runner)
        mutations.move_runner(state, runner, RunnerState.RETIRING, reason)
    elif stage is RunnerState.STARTING:
        _starting(state, machine, runner)
    else:
        runner_retirement.listening(state, machine, runner)


def mark_ready(state: State, machine: Machine, reason: str) -> None:
    learning.machine_ready(state, machine)
    if machine.ready_at is None:
        machine.ready_at = state.now
    machine.idle_since = state.now
    mutations.move_machine(state, machine, MachineState.READY, reason)
    state.due_pools[state.pools[machine.pool]] = None
    if state.problems:
        backoff.clear(state, f"boot/{machine.pool}/{machine.provider}")


def mark_online(state: State, runner: Runner) -> None:
    """Where no guest reports, a runner that the forge has heard from is how we know of a boot."""
    machine, pool = state.machines[runner.machine], state.pools[runner.pool]
    if pool.fallbacks:
        state.due_pools[pool] = None
    if machine.calls_home:
        return
    if machine.landed_at is None:
        backoff.create_landed(state, machine)
        machine.landed_at, machine.missing = state.now, False
        state.save(machine)
        mutations.touch_machine(state, machine)
    if machine.state is MachineState.CREATING or machine.state is MachineState.BOOTING:
        mark_ready(state, machine, "the forge has heard from its runner")


def mark_working(state: State, runner: Runner, reason: str) -> None:
    if runner.state is RunnerState.WORKING or runner.state is RunnerState.FINISHED:
        return
    if not draining.was_started(state.machines[runner.machine], runner):
        return
    if not runner.was_busy and not runner.pin:
        claims.claim(state, runner)
    runner.job = runner.job or runner.pin
    runner.working_at, runner.uncounted = state.now, 0.0
    runner.stop_sent_at = runner.spare_since = None
    pinned = state.jobs.get(runner.pin)
    if pinned is not None and pinned.state is JobState.QUEUED:
        pinned.runner, pinned.seen_at = runner.id, state.now
        job_states.move(state, state.forges[runner.forge], pinned, JobState.RUNNING)
    elif pinned is not None and not pinned.runner and pinned.handle == runner.handle:
        pinned.runner = runner.id  # so that the job's end, as by a cancel, leads back to it
        state.save(pinned)
        indexes.file_job(state, pinned)
    mutations.move_runner(state, runner, RunnerState.WORKING, reason)
    mark_online(state, runner)
    state.forges[runner.forge].jobless.pop(runner.pool, None)
    if state.problems:
        backoff.clear(state, f"start/{runner.forge}/{runner.pool}")


def _past_time_limit(state: State, runner: Runner, since: float) -> bool:
    return not before(state, runner, since + runner.uncounted + _time_limit(state, runner))


def _time_limit(state: State, runner: Runner) -> float:
    """With no limit in the config, the forge ends a job at the time-out that the job asked for.

    It will never end one that it shows no sign of, so that one keeps the default limit.
    """
    if not runner.own_timeout:
        return runner.max_job_time
    job = state.jobs.get(runner.job)
    shown = job is not None and job.disputed_at is None and job.runner in ("", runner.id)
    return runner.max_job_time if runner.presence is Presence.GONE and not shown else LONGEST_JOB


def _useless(state: State, machine: Machine, runner: Runner) -> str:
    """Why the runner can no longer be counted on to take a job, if that is so."""
    if machine.state is MachineState.DRAINING:
        return "its machine is draining"
    if machine.silent or machine.missing or (machine.denied_at and not machine.calls_home):
        return "its machine is out of touch"
    if runner.presence in UNREGISTERED:
        return "the forge no longer has it"
    if state.pools[runner.pool].spec.offers.get(runner.forge) != runner.offer:
        return "its pool's labels or forges have changed"
    pool, forge = state.pools[runner.pool].spec, state.forges[runner.forge].spec
    if (pool.fenced or runner.repo) and not fences.may_register(pool, forge, runner.repo):
        return "its pool's repositories have changed"
    if runner.pin:
        job = state.jobs.get(runner.pin)
        if job is None or job.state is not JobState.QUEUED or job.handle != runner.handle:
            return "the one job that it could take is no longer queued"
    return ""


def _unstarted(state: State, machine: Machine, runner: Runner) -> None:
    """Its credentials are still with us, so it can be dropped with no ceremony."""
    if runner.calling:
        return
    reason = _useless(state, machine, runner) or ("shutting down" if state.stopping else "")
    if runner.filed is indexes.Shelf.SPARE:
        reason = "no job needs it any more"
    if reason:
        left = Cleanup.DEREGISTER if runner.ref else Cleanup.DONE
        mutations.finish_runner(state, runner, reason, left, used=False)
    elif runner.state is RunnerState.STARTING:
        state.due_machines[machine] = None
    elif runner.ref:
        mutations.move_runner(state, runner, RunnerState.STARTING, "registered")
    else:
        call(state, runner, RegisterRunner(runner.reason, runner.forge, runner.as_ref()))


def _starting(state: State, machine: Machine, runner: Runner) -> None:
    if machine.calls_home:
        if not runner.commanded:
            runner.commanded = True
            slot = state.leases[runner.lease].slot
            state.act(StartRunner("registered", machine.id, slot, runner.forge, runner.as_ref()))
        if not before(state, runner, state.deadline(runner.since, runner_retirement.START_TIMEOUT)):
            draining.drain(state, machine, "its guest did not start a runner", warning=True)
        return
    timeout = state.pools[runner.pool].spec.boot_timeout
    deadline = state.deadline(runner.since, timeout)
    if runner.read_at >= deadline:
        reason = f"its runner did not come online within {timeout:g} s"
        message = f"machines of pool {machine.pool} on {machine.provider} fail: {reason}"
        key = f"boot/{machine.pool}/{machine.provider}"
        backoff.fail(state, key, message, machine.created_at, of=machine)
        draining.drain(state, machine, reason, warning=True)
    else:
        read_every(state, runner, min(deadline, _next_look(state, runner)), "is it online?")


def _next_look(state: State, runner: Runner) -> float:
    """A runner may never get the job that would show it online, and its grace starts only then."""
    last = max(runner.spare_since or runner.since, runner.read_at)
    window = state.pools[runner.pool].spec.idle_confirmation
    gap = max(1.0, window / 4, (last - runner.since) / 4)
    # Beyond that, the list of runners tells us as soon, for one request.
    return last + gap if gap < state.forges[runner.forge].spec.sweep_interval else inf


def _working(state: State, machine: Machine, runner: Runner) -> None:
    forge = state.forges[runner.forge].spec
    if runner.spent_at is None:
        job_stops.pass_on_notice(state, machine, runner)
        if undelivered_jobs.in_doubt(state, runner):
            undelivered_jobs.review(state, machine, runner)
            if runner.state is RunnerState.FINISHED:
                return
        job = state.jobs.get(runner.job)
        its_own = job and job.state is JobState.RUNNING and job.runner in ("", runner.id)
        if job and its_own and job.disputed_at is not None:
            read_every(state, runner, _next_word(runner, job.disputed_at, forge), "has it its job?")
        elif runner.suspect or not its_own:
            last = max(runner.since, runner.read_at, state.started_at)
            if runner.presence is Presence.BUSY:
                last = max(last, runner.presence_at)
            read_every(state, runner, last + forge.recheck_after, "has its job ended?")
        if forge.closes_when_busy and job is not None and job.state is JobState.RUNNING:
            _close_behind_its_job(state, runner)
        return
    # The forge has ended its job. Most runners now exit by themselves; some run on for ever.
    if before(state, runner, runner.spent_at + min(forge.settle, forge.exit_allowance)):
        return
    if not draining.has_witness(machine):
        runner_retirement.abandon(
            state, machine, runner, "the forge has ended its job", warning=False
        )
        return
    if not runner.commanded:
        runner.commanded, runner.stop_sent_at = True, state.now
        state.save(runner)
        slot = state.leases[runner.lease].slot
        state.act(StopRunner("the forge has ended its job", machine.id, slot, runner.id, False))
    if not before(
        state, runner, (runner.stop_sent_at or state.now) + runner_retirement.STOP_TIMEOUT
    ):
        runner_retirement.abandon(state, machine, runner, "it did not stop after its job had ended")


def _next_word(runner: Runner, disputed_at: float, forge: ForgeSpec) -> float:
    """When to ask about a runner whose job is disputed: soon, and then less and less often."""
    if runner.read_at < disputed_at:
        return disputed_at + job_states.exit_allowance(forge)
    gap = max(forge.poll, runner.read_at - disputed_at)
    return runner.read_at + min(gap, forge.recheck_after)


def _close_behind_its_job(state: State, runner: Runner) -> None:
    """Keep a second job from its credentials, which the first job may have been able to read."""
    if runner.door_closed_at is not None or runner.door_tries > MAX_DOOR_TRIES:
        return
    if may_call(state, runner):
        runner.door_tries += 1
        if runner.door_tries > MAX_DOOR_TRIES:
            message = "its door could not be closed, so its token is good until its job ends"
            mutations.note_runner(state, runner, "runner.door_open", message, warning=True)
        else:
            call(state, runner, CloseDoor("it has its one job", runner.forge, runner.as_ref()))
