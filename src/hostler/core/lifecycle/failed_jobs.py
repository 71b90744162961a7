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
    if _may_keep(state, machine, runner):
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
    if conclusion in FAILED and not machine.failed and _may_keep(state, machine, runner):
        draining.drain(state, machine, Reason.JOB_FAILED())
        machine.failed, machine.reason = True, Reason.JOB_FAILED()
        mutations.note_runner(state, runner, "machine.failed", machine.reason)
    state.save(machine)
    mutations.touch_machine(state, machine)


def _may_keep(state: State, machine: Machine, runner: Runner) -> bool:
    pool = state.pool_of(machine)
    if not pool.spec.keep_failed or machine.kept_until is not None:
        return False
    # Its free slots would be closed for as long as the other job runs, whoever waits for them.
    if machine.slots > 1 and _has_other_work(state, machine, runner):
        return False
    return sum(len(each.kept) for each in pool.root.with_subpools) < pool.spec.max_kept


def _has_other_work(state: State, machine: Machine, runner: Runner) -> bool:
    """Whether a caller's lease or another runner's job is on the machine."""
    leases = state.leases_on.get(machine.id, {}).values()
    others = (state.runner_of.get(lease.id) for lease in leases if lease.id != runner.lease)
    return any(not lease.forge for lease in leases) or any(
        other and (other.working_at is not None or other.was_busy) for other in others
    )
