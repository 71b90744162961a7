"""Keep the machine of a job whose own steps failed, under `keep_failed`.

Its runner exits in order all the same. Only the forge knows the job's conclusion, and mostly a
moment after that exit, so the machine waits for it, as it does in `oom_kills.py`.
"""

from hostler.core.accounting import mutations
from hostler.core.lifecycle import draining, oom_kills, polling
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Machine, Runner
from hostler.core.model.state import State
from hostler.core.reports import FAILED


def hold(state: State, machine: Machine, runner: Runner) -> None:
    """Keep the machine from being deleted until `judge` is called, if it might be kept."""
    if _has_room_to_keep(state, machine):
        oom_kills.hold(state, machine, runner)
        polling.read_soon(state, state.forges[runner.forge])


def is_awaited(state: State, runner: Runner) -> bool:
    """Whether the runner's machine waits to learn how its job ended."""
    machine = state.machines.get(runner.machine)
    return machine is not None and machine.judged_by == runner.id and not runner.out_of_memory


def judge(state: State, runner: Runner, conclusion: str) -> None:
    """Let a held machine go on, as a failed one if the forge says that its job failed."""
    if not is_awaited(state, runner):
        return
    machine = state.machines[runner.machine]
    machine.judged_by = ""
    if conclusion in FAILED and not machine.failed and _has_room_to_keep(state, machine):
        draining.drain(state, machine, Reason.JOB_FAILED())
        machine.failed, machine.reason = True, Reason.JOB_FAILED()
        mutations.note_runner(state, runner, "machine.failed", machine.reason)
    state.save(machine)
    mutations.touch_machine(state, machine)


def _has_room_to_keep(state: State, machine: Machine) -> bool:
    pool = state.pool_of(machine)
    kept = sum(len(each.kept) for each in pool.root.with_subpools)
    return bool(pool.spec.keep_failed) and machine.kept_until is None and kept < pool.spec.max_kept
