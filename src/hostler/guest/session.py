"""Turn one guest's reports into events for the core.

Nothing here is stored. After a restart, the guest's next report restores it.
"""

import asyncio
import secrets
from contextlib import suppress
from functools import partial
from typing import Protocol

from hostler.core.events import (
    Event,
    GuestFailed,
    GuestLost,
    GuestSeen,
    RunnerReported,
    SlotCleared,
)
from hostler.core.model.records import Machine
from hostler.errors import MachineLost, Refused, Unavailable
from hostler.guest import protocol, scripts
from hostler.guest.commands import Commands
from hostler.guest.execution import Execution, Progress
from hostler.guest.launch import Preparation
from hostler.guest.link import LaterReply, Link, Timing
from hostler.guest.protocol import ACCESS, COMMAND, PREPARATION, RUNNER, SHELL, Report, TaskReport
from hostler.guest.shells import MAX_SHELLS, Shell, is_of_a_shell
from hostler.util.rate_limits import RateLimiter

POLLS_A_SECOND = 30  # for each slot; each change in a runner's state counts as one more
_REVOKE = "[ ! -e revoke ] || sh revoke >/dev/null 2>&1"


class HubRuntime(Protocol):
    """What the hub needs of the runtime."""

    def post(self, event: Event) -> None: ...

    async def submit(self, event: Event) -> None:
        """Queue an event, and return once it is committed. Raises `Refused`."""

    def machine(self, machine_id: str, /) -> Machine | None:
        """Return the core's record of a machine, if it has one."""

    def preparation(self, machine: Machine, /) -> Preparation: ...

    def warned(self, machine: Machine, text: str, /) -> None:
        """Report the warnings of a bootstrap script that has succeeded."""

    def reached_step(self, machine: Machine, step: str, /) -> None:
        """Report that a bootstrap script has come to one of `protocol.STEPS`."""

    def gave_up(self, machine_id: str, /) -> None:
        """Keep the evidence of a machine whose commands have failed because it is silent."""


class Session:
    """What hostler knows of one guest: its runners, its leases, and whether it is reachable."""

    def __init__(self, machine_id: str, runtime: HubRuntime, timing: Timing) -> None:
        self.link = Link(timing, self._lose)
        self.pieces = RateLimiter()
        self.commands = Commands(self.link, timing)
        self.outputs: dict[str, str] = {}  # the latest of each running task but commands
        self.step = ""  # of the bootstrap script, while it runs
        self._machine = machine_id
        self._runtime = runtime
        self._timing = timing
        self._polls = RateLimiter()
        self._closed = False
        self._in_touch: bool | None = None  # what the core was last told
        self._failed = False
        self._ping: tuple[int, asyncio.TimerHandle] | None = None  # its order and its deadline
        self._runners: dict[str, bool] = {}  # the running ones, and whether each has had a job
        self._on_record: set[str] = set()  # runners whose end is committed but still reported
        self._used: set[str] | None = None  # directories of leases; None until the guest has said
        self._clearing: dict[str, tuple[int, str]] = {}  # by directory: the order, and the lease
        self._revoking: dict[str, Execution | None] = {}  # by directory; None once it is done
        self._loss_timer: asyncio.TimerHandle | None = None
        self._given_up = False  # the guest has been silent for the whole grace period

    def stop_runner(self, task: str, only_if_idle: bool) -> None:
        self._on_record.discard(task)  # so that an end is told again
        if only_if_idle and self._runners.get(task):
            self._runtime.post(RunnerReported(self._machine, task.removeprefix(RUNNER), True))
            return
        self.link.withdraw(lambda words: words[:2] == ("start", task))
        self.link.order_once("stop", task, "idle" if only_if_idle else "now")

    def execute(self, task: tuple[str, ...], progress: Progress | None = None) -> Execution:
        directory = task[1]
        if directory.removesuffix(ACCESS) in self._clearing:
            raise Refused("the lease has been released")
        if self._used is not None:
            self._used.add(directory)
        return self.commands.start(task, progress)

    def open_shell(self) -> Shell:
        if self._loss_timer is not None or self._given_up:
            raise MachineLost(f"the guest of {self._machine} has stopped calling")
        running = (each for each in self.commands.executions.values() if not each.abandoned)
        if len({e.directory for e in running if e.directory.startswith(SHELL)}) >= MAX_SHELLS:
            raise Refused(f"a machine is limited to {MAX_SHELLS} shells at once")
        return Shell(self.link, self._start_in_shell)

    def _start_in_shell(self, task: tuple[str, ...]) -> Execution:
        if self._closed:
            raise MachineLost(f"machine {self._machine} is being removed, or hostler is stopping")
        return self.commands.start(task)

    def clear(self, directory: str, lease: str) -> None:
        """Order a released lease's directory to be emptied. `SlotCleared` follows when it is."""
        active = self.commands.in_directory(directory)
        if self._used is not None and not ({directory, directory + ACCESS} & self._used or active):
            self._runtime.post(SlotCleared(self._machine, lease))
            return
        for execution in active:
            execution.abandon()
        self.commands.give_up_in(directory)
        self._clearing[directory] = self.link.order("clear", directory), lease

    def ping(self) -> None:
        """Ask the guest for a fresh call. `GuestSeen` or `GuestLost` follows."""
        loop = asyncio.get_running_loop()
        within = self.link.allowance(self._timing.ping)
        deadline = self._ping[1] if self._ping else loop.call_later(within, self._miss)
        self.link.withdraw(lambda words: words == ("ping",))
        self._ping = self.link.order("ping"), deadline

    def admit_poll(self, machine: Machine) -> None:
        self._polls.spend(POLLS_A_SECOND * machine.slots)

    async def poll(self, machine: Machine, report: Report) -> bytes | LaterReply:
        """Handle a report, and return the reply or what waits for it."""
        self._polls.charge(POLLS_A_SECOND * machine.slots, self._changes_in(report))
        if self.link.is_overtaken(report):
            return protocol.AGAIN
        self.link.poll_arrived()
        self._cancel_loss_timer()
        continuous = self.link.acknowledge(report)
        # A guest that never obeys must not make its orders pile up.
        self.link.withdraw(lambda words: self.commands.is_moot(words, report))
        self.outputs = {
            task.id: task.detail
            for task in report.tasks.values()
            if task.output and task.exit_code is None
        }
        self.commands.handle_report(report)
        self._handle_leases(report, continuous)
        await self._handle_runners(report)
        if self._closed:
            self.link.close()
            raise Unavailable("the guest's session has ended")
        if report.step and report.step != self.step:
            self._runtime.reached_step(machine, report.step)
        self.step = report.step
        preparation = report.tasks.get(PREPARATION)
        if self._prepared(machine, preparation):
            self._greet()
        elif self._in_touch:  # it has rebooted, and is getting ready again
            self._report_loss()
        # After a reboot, what was ordered before it must wait until the machine is ready. An
        # operator may still enter it, to see why it is not.
        unready = preparation is not None and preparation.exit_code != 0
        return partial(self.link.reply, is_of_a_shell if unready else None)

    def output_arrived(self) -> None:
        """Start the grace period again. A machine that sends output is slow, and not dead."""
        if self._loss_timer is not None:
            self._cancel_loss_timer()
            self._start_grace()

    def fail_executions(self, why: str) -> None:
        self.commands.fail(f"machine {self._machine} was lost: {why}")

    def close(self, why: str) -> None:
        self._closed = True
        self._end_ping()
        self._cancel_loss_timer()
        self.fail_executions(why)
        self.commands.hand_over()
        self.link.close()

    def _changes_in(self, report: Report) -> int:
        """Count the runners whose state the report changes, for the rate limit."""
        return sum(
            task.exit_code is not None or self._runners.get(task.id) != task.had_job
            for task in report.tasks.values()
            if task.id.startswith(RUNNER)
        )

    async def _handle_runners(self, report: Report) -> None:
        known, self._runners = self._runners, {}
        self._on_record &= report.tasks.keys()
        ended = []
        for task in report.tasks.values():
            if not task.id.startswith(RUNNER):
                continue
            if task.exit_code is not None:
                ended.append(task)
                continue
            if task.id in self._on_record:  # this report is older than its end
                continue
            had_job = self._runners[task.id] = task.had_job or known.get(task.id, False)
            if known.get(task.id) != had_job:
                self._runtime.post(RunnerReported(self._machine, task.id[len(RUNNER) :], had_job))
        if ended:
            await asyncio.gather(*map(self._record_end, ended))

    async def _record_end(self, task: TaskReport) -> None:
        """Commit a runner's exit, and only then let the guest drop it, so no crash can lose it."""
        if task.id not in self._on_record:
            name = task.id.removeprefix(RUNNER)
            said, code = task.detail, task.exit_code
            shortage = protocol.shortage(said) if code else None
            ending = code, said, shortage, task.usage
            with suppress(Refused):
                await self._runtime.submit(
                    RunnerReported(self._machine, name, task.had_job, *ending)
                )
            self._on_record.add(task.id)
        self.link.order_once("drop", task.id)

    def _handle_leases(self, report: Report, continuous: bool) -> None:
        self._used = {*report.leases, *(e.directory for e in self.commands.executions.values())}
        for directory, (number, lease) in list(self._clearing.items()):
            if number > self.link.obeyed:
                continue
            if directory in self._used:
                if not continuous:  # the guest was restarted half-way through
                    self._clearing[directory] = self.link.order("clear", directory), lease
            elif directory + ACCESS in self._used:
                self._revoke(directory + ACCESS)
            else:
                del self._clearing[directory]
                self._revoking.pop(directory + ACCESS, None)
                self._runtime.post(SlotCleared(self._machine, lease))

    def _revoke(self, access: str) -> None:
        """Run the script that revokes a lease's SSH access.

        If it fails, the slot is never reported as clear, and the machine is replaced.
        """
        if access not in self._revoking:
            if not self.commands.in_directory(access):
                name = protocol.wire_id(COMMAND, secrets.token_hex(8))
                task = scripts.command_task(name, access, 0, _REVOKE, {})
                execution = self._revoking[access] = self.commands.start(task)
                execution.close_input()
        elif (started := self._revoking[access]) and started.exit_code == 0:
            self._revoking[access] = None
            self.link.order("clear", access)

    def _prepared(self, machine: Machine, task: TaskReport | None) -> bool:
        """Return whether the bootstrap script has succeeded, and order it if it has not begun."""
        if task is None:
            # A machine that was once ready is not prepared under its jobs by a newer config.
            was_ready = machine.ready_at is not None or self._in_touch
            preparation = Preparation() if was_ready else self._runtime.preparation(machine)
            if preparation.script:
                self.link.withdraw(lambda words: words[:2] == ("start", PREPARATION))
                self.link.order("start", *scripts.preparation_task(preparation))
            return not preparation.script
        if task.exit_code == 0 and task.output and not self._in_touch:
            self._runtime.warned(machine, task.detail)
        if task.exit_code and not self._failed:
            self._failed = True
            detail = f"its preparation exited with code {task.exit_code}\n{task.detail}"
            self._runtime.post(GuestFailed(self._machine, detail.strip()))
        return task.exit_code == 0

    def _greet(self) -> None:
        """Tell the core that the guest is reachable, if it does not know or has asked."""
        if self._ping:
            if self._ping[0] > self.link.obeyed:  # this call may be older than the ping
                return
            self._end_ping()
        elif self._in_touch:
            return
        self._in_touch = True
        self._runtime.post(GuestSeen(self._machine))

    def _end_ping(self) -> None:
        if self._ping:
            self._ping[1].cancel()
            self._ping = None

    def _miss(self) -> None:
        self._ping = self._in_touch = None
        self._lose()

    def _lose(self) -> None:
        """Tell the core that the guest is silent.

        Its commands, started or not, fail only after a grace period, since it may be just slow. If
        it is dead, its provider mostly says so first: the core asks at once.
        """
        if self._given_up:
            self._give_up()
        elif self._loss_timer is None:
            self._start_grace()
        self._report_loss()

    def _report_loss(self) -> None:
        if self._in_touch is not False:
            self._in_touch = False
            self._runners = {}
            self._runtime.post(GuestLost(self._machine))

    def _start_grace(self) -> None:
        grace = self._timing.loss_grace
        if self._used is None:  # it may still be waiting for an answer from the hostler before us
            grace += self._timing.hold
        self._loss_timer = asyncio.get_running_loop().call_later(grace, self._give_up)

    def _give_up(self) -> None:
        self._loss_timer, self._given_up = None, True
        if self.commands.executions:
            self._runtime.gave_up(self._machine)
            self.fail_executions("its guest stopped calling")

    def _cancel_loss_timer(self) -> None:
        self._given_up = False
        if self._loss_timer is not None:
            self._loss_timer.cancel()
            self._loss_timer = None
