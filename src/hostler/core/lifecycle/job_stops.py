"""End a running job on purpose, at its time limit or by force, and tell its log why.

On GitHub and GitLab only the machine can write to a job's log. There the machine is kept until the
runner has exited, for at most the forge's `notice_allowance`.
"""

from hostler.core import job_messages
from hostler.core.accounting import mutations
from hostler.core.actions import SendNotice, StopRunner
from hostler.core.lifecycle import draining
from hostler.core.lifecycle.runner_calls import before
from hostler.core.model.reasons import Message
from hostler.core.model.records import Cleanup, Machine, Runner
from hostler.core.model.state import State


def pass_on_notice(state: State, machine: Machine, runner: Runner) -> None:
    """Tell a job that the provider is taking its machine back. It may still finish in time."""
    if machine.doomed and not runner.notified:
        _notify(state, machine, runner, job_messages.RECLAIMED)


def begin(state: State, machine: Machine, runner: Runner, reason: Message, cause: Message) -> bool:
    """Announce a job's end.

    Return True if its runner gets time to log that, and `review` ends it.
    """
    runner.cause = cause
    state.save(runner)
    if not (state.forges[runner.forge].spec.notice_allowance and draining.has_live_guest(machine)):
        _notify(state, machine, runner, cause)
        return False
    runner.stop_reason, runner.stopping_since, runner.command_sent = reason, state.now, False
    mutations.note_runner(state, runner, "runner.stopping", reason)
    draining.forbid_keeping(state, machine)
    draining.drain(state, machine, reason)
    return True


def review(state: State, machine: Machine, runner: Runner) -> None:
    """Stop the runner, and finish it once its guest is silent or its time to log is up."""
    if not runner.command_sent:
        runner.command_sent = True
        _notify(state, machine, runner, runner.cause)
        slot = state.leases[runner.lease].slot
        state.act(StopRunner(runner.stop_reason, machine.id, slot, runner.id, False))
    limit = state.forges[runner.forge].spec.notice_allowance
    if machine.silent or not before(state, runner, state.deadline(runner.stopping_since, limit)):
        finish(state, machine, runner)


def finish(state: State, machine: Machine, runner: Runner, output: str = "") -> None:
    """Finish a stopped runner. Its job is failed if it still runs, but is not run again."""
    reason = runner.stop_reason.with_detail(output)
    mutations.finish_runner(state, runner, reason, Cleanup.VERIFY, warning=machine.failed)


def _notify(state: State, machine: Machine, runner: Runner, text: str) -> None:
    if machine.calls_home:
        runner.notified = True
        state.act(SendNotice("its job is about to end", machine.id, runner.id, text))
