"""Record that the kernel killed something for lack of memory, and judge the machine by its job.

The usual victim is a step, whose runner lives and exits in order. The machine is not used again,
since it may have lost a service too. It counts as failed unless the job passed all the same. Only
the forge knows that, and mostly a moment after the runner's exit, so the machine waits for it.
"""

from hostler.core.accounting import mutations
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Machine, Runner
from hostler.core.model.state import State
from hostler.core.reports import CANCELLED, Shortage, Usage
from hostler.core.sizes import spell_bytes

VERDICT_TIMEOUT = 120.0  # the longest that a machine waits for its job's conclusion


def shown_by(shortage: Shortage | None, usage: Usage | None) -> bool:
    """Whether a guest's report shows such a kill. An exit code alone never does."""
    return shortage is Shortage.MEMORY or bool(usage and usage.oom_kills)


def record(state: State, runner: Runner) -> None:
    """Mark a runner as out of memory, once. Call it before the runner is finished, if possible."""
    if not runner.out_of_memory:
        runner.out_of_memory = True
        state.save(runner)
        message = Reason.OOM_KILL(limit=_at_limit(runner))
        mutations.note_runner(state, runner, "runner.out_of_memory", message, warning=True)


def hold(state: State, machine: Machine, runner: Runner) -> None:
    """Keep the machine from being deleted until `judge` is called, if its runner had a job."""
    if runner.working_at is not None and not runner.stop_reason and not machine.judged_by:
        machine.judged_by = runner.id
        state.save(machine)


def judge(state: State, runner: Runner, conclusion: str) -> None:
    """Let a held machine go on. If the forge gives no conclusion, its job counts as failed."""
    machine = state.machines.get(runner.machine)
    if machine is None or machine.judged_by != runner.id:
        return
    machine.judged_by = ""
    if conclusion not in ("success", *CANCELLED) and not machine.failed:
        machine.failed, machine.reason = True, Reason.JOB_OUT_OF_MEMORY(limit=_at_limit(runner))
        mutations.note_runner(state, runner, "machine.failed", machine.reason)
    state.save(machine)
    mutations.touch_machine(state, machine)


def _at_limit(runner: Runner) -> str:
    limit = runner.memory_limit
    return f", at a limit of {spell_bytes(limit)}" if limit else ""
