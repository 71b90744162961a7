"""Collects a failed machine's last runner output and its console, before it is deleted."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any

from hostler.config import Setup
from hostler.core.engine import Core, Step
from hostler.core.events import ConsoleRead, Event, Noted
from hostler.core.model.reasons import NO_MESSAGE, Message, Reason
from hostler.core.model.records import Machine, MachineState, Runner
from hostler.guest import usage
from hostler.guest.protocol import plain, shortage
from hostler.runtime.failures.failure_store import (
    FailureReport,
    FailureStore,
    Output,
    cause_of,
    stated_cause,
)
from hostler.runtime.logs.logger import Logger, describe

CONSOLE_TIMEOUT = 8.0  # the machine's deletion waits for its console, and so may a command
MAX_CONSOLE_READS = 8  # of one provider
MAX_CONSOLE = 64 * 1024  # characters
MAX_OUTPUTS = 20  # of one machine

# What an agentless machine's boot script prints on the console.
_EXIT = re.compile(r"hostler: the (runner|preparation) exited with code (\d{1,3})")
_NO_JOB = "hostler: the runner had no job"
_USAGE = re.compile(r"hostler: usage (.*)")
_OOM_KILL = Reason.JOB_OUT_OF_MEMORY(limit="")
_WARNING = re.compile(r"hostler: warning: (.{1,500})")
_DIED = (Reason.STOPPED, Reason.DELETED_FROM_OUTSIDE, Reason.NOT_AT_PROVIDER)
_RUNNER_FAILURES = {
    Reason.EXITED_BEFORE_JOB: "its runner exited with {code} before any job",
    Reason.EXITED_IN_JOB: "its runner exited with {code} during its job",
    Reason.UNDELIVERED: "its runner never received the job that the forge gave it",
}
MAX_WARNINGS = 1000


class FailureCollector:
    """Builds failure reports from committed steps, and saves them in the background."""

    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        outputs: Callable[[str], Mapping[str, str]],
        post: Callable[[Event], None],
        logger: Logger,
    ) -> None:
        self._core = core
        self._setup = setup
        self._outputs = outputs
        self._post = post
        self._logger = logger
        self._store = FailureStore(setup().config.server.data_dir)
        self._writing = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._final_reads: dict[str, asyncio.Task[None]] = {}  # by machine, until it is gone
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_CONSOLE_READS)
        )
        self._failed: set[str] = set()
        self._in_doubt: dict[str, Machine] = {}  # by runner, until the forge says how its job ended
        self._warned: set[tuple[str, str]] = set()

    def observe(self, step: Step) -> None:
        """Start a report for each failure in the step.

        Call this before the guest hub forgets the step's machines, since the hub holds their
        output.
        """
        machines = {r.id: r for r in step.records if isinstance(r, Machine)}
        runners = {r.id: r for r in step.records if isinstance(r, Runner)}
        for decision in step.decisions:
            if decision.kind == "runner.finished" and (runner := runners.get(decision.runner)):
                machine = machines.get(runner.machine) or self._live(runner.machine)
                # Where no guest reports, a runner that has done its job counts as lost too.
                lost = runner.lost and runner.calls_home and not runner.may_have_failed
                if machine and lost and machine.halted_in_order:
                    self._in_doubt[runner.id] = machine
                elif machine and (decision.warning or lost):
                    self._runner_failed(machine, runner, decision.message)
            elif decision.kind == "job.lost" and decision.runner in self._in_doubt:
                if runner := runners.get(decision.runner):
                    self._runner_failed(self._in_doubt.pop(runner.id), runner, runner.reason)
            elif decision.kind == "runner.deregistered":
                self._in_doubt.pop(decision.runner, None)
            elif decision.kind == "machine.failed" and (machine := machines.get(decision.machine)):
                output = Output(decision.runner, decision.job, None, "")
                report = replace(self._report(machine, decision.message), outputs=(output,))
                self._spawn(self._save(report))
        reasons = {d.machine: d.message for d in step.decisions if d.kind == "machine.draining"}
        for machine in machines.values():
            self._machine_changed(machine, reasons.get(machine.id, machine.reason))

    @property
    def idle(self) -> bool:
        return not self._tasks

    def before_delete(self, machine_id: str, delete: Callable[[], None]) -> None:
        """Call `delete` once the machine's console has been read, or at once if none is wanted."""
        if machine := self._live(machine_id):
            self._machine_changed(machine, machine.reason)  # for after a restart
        read = self._final_reads.get(machine_id)
        if read is None or read.done():
            delete()
            return

        async def after_the_read() -> None:
            await asyncio.wait([read], timeout=CONSOLE_TIMEOUT + 5)
            delete()

        self._spawn(after_the_read())

    def keep(self, machine: Machine, reason: Message) -> None:
        """Report a failure that the core may not count as one, as on a machine that is draining."""
        self._spawn(self._read_and_save(self._report(machine, reason), machine, reason, True))

    def warn(self, machine: Machine, text: str) -> None:
        """Log the warnings that a bootstrap script printed, once for each pool."""
        for line in _WARNING.findall(text):
            if (machine.pool, line) not in self._warned and len(self._warned) < MAX_WARNINGS:
                self._warned.add((machine.pool, line))
                self._logger.warn("pool.warning", f"pool {machine.pool}: {line}")

    async def reports(self) -> list[FailureReport]:
        """Return every saved report, newest first."""
        return await asyncio.to_thread(self._store.all)

    async def find(self, name: str) -> FailureReport | None:
        """Return the report for a machine, runner or job. A live machine's is read afresh."""
        async with self._writing:  # so that what is being kept is found
            report = await asyncio.to_thread(self._store.find, name)
        runner = self._core.queries.runners.get(name)
        machine = self._live(report.machine if report else runner.machine if runner else name)
        if machine is None:
            return report
        fresh = await self._with_console(self._report(machine, NO_MESSAGE), machine)
        return report.merged(fresh) if report else fresh

    async def lines(self, machine_id: str) -> list[str]:
        """Return all that is kept of a machine's console and runner output, live or deleted."""
        try:
            report = await self.find(machine_id)
        except OSError:
            return []
        return report.lines() if report else []

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def prune(self) -> None:
        async with self._writing:
            await asyncio.to_thread(self._store.prune, self._setup().config.server.history)

    def _live(self, machine_id: str) -> Machine | None:
        return self._core.queries.machines.get(machine_id)

    def _runner_failed(self, machine: Machine, runner: Runner, reason: Message) -> None:
        said = self._outputs(machine.id).get(runner.id, "")
        if runner.exit_code is not None:
            said, reason = reason.detail, runner.stop_reason or _as_of_the_machine(runner, reason)
        output = Output(runner.id, runner.job, runner.exit_code, self._clean(said))
        report = replace(self._report(machine, reason), outputs=(output,))
        self._spawn(self._save(report))

    def _machine_changed(self, machine: Machine, reason: Message) -> None:
        """Report a machine when it first fails, and read its console when it is deleted.

        An agentless machine's console is always read, since nothing else shows how it ended.
        """
        leaving = machine.state in (MachineState.DELETING, MachineState.GONE)
        if machine.confirmed_at is None or not machine.pool:
            return
        if machine.failed and machine.id not in self._failed:
            self._failed.add(machine.id)
            if machine.state is not MachineState.READY:
                report = self._report(machine, reason)
                self._spawn(
                    self._save(report) if leaving else self._read_and_save(report, machine, reason)
                )
        suspect = machine.failed or not machine.calls_home
        if leaving and suspect and machine.id not in self._final_reads:
            report = self._report(machine, reason)
            self._final_reads[machine.id] = self._spawn(
                self._read_and_save(report, machine, reason)
            )
        if machine.state is MachineState.GONE:
            self._failed.discard(machine.id)
            self._final_reads.pop(machine.id, None)

    def _report(self, machine: Machine, reason: Message) -> FailureReport:
        said = dict(self._outputs(machine.id))
        first_line, _, rest = self._clean(reason).partition("\n")
        if rest and reason.code is Reason.BOOTSTRAP_FAILED:
            said[""] = rest
        outputs = tuple(Output(name, "", None, self._clean(text)) for name, text in said.items())
        where = machine.id, machine.pool, machine.provider
        return FailureReport(*where, time.time(), first_line, stated_cause(reason), outputs)

    async def _read_and_save(
        self, report: FailureReport, machine: Machine, reason: Message, failed: bool = False
    ) -> None:
        """Add the console to the report, and save the report if the machine failed."""
        failed = failed or machine.failed
        report = await self._with_console(report, machine)
        if not machine.calls_home:
            self.warn(machine, report.console)
            exits = list(_EXIT.finditer(report.console))
            if exits:
                code, before = int(exits[-1][2]), report.console[: exits[-1].start()]
                readings = _USAGE.findall(before)
                used = usage.parse(readings[-1]) if readings else None
                if code or used:
                    short = shortage(before) if code else None
                    self._post(ConsoleRead(machine.id, code, short, used))
                if used and used.oom_kills:  # whether its job has failed is not known here
                    report, failed = replace(report, reason=_OOM_KILL), True
            if verdict := _agentless_failure(report, reason, machine.exit_code):
                report, failed = replace(report, reason=verdict), True
        if failed:
            await self._save(report)

    async def _with_console(self, report: FailureReport, machine: Machine) -> FailureReport:
        try:
            async with asyncio.timeout(CONSOLE_TIMEOUT), self._turns[machine.provider]:
                text = await self._setup().providers[machine.provider].console(machine.as_ref())
        except TimeoutError:
            return replace(report, console_problem=f"no answer in {CONSOLE_TIMEOUT:g}s")
        except Exception as error:  # anybody's code, which must not keep a machine alive
            return replace(report, console_problem=self._clean(describe(error))[:500])
        return replace(report, console=self._clean(text[-4 * MAX_CONSOLE :])[-MAX_CONSOLE:])

    async def _save(self, report: FailureReport) -> None:
        """Merge the report into the machine's file, and tell the core when the file is new."""

        def write() -> tuple[bool, FailureReport]:
            earlier = self._store.read(report.machine)
            whole = earlier.merged(report) if earlier else report
            whole = replace(whole, outputs=whole.outputs[-MAX_OUTPUTS:], cause=cause_of(whole))
            self._store.write(whole)
            self._store.prune(self._setup().config.server.history)
            return earlier is None, whole

        try:
            async with self._writing:
                first, kept = await asyncio.to_thread(write)
        except OSError as error:
            self._logger.warn_once("evidence", "evidence.lost", f"cannot keep evidence: {error}")
            return
        self._logger.resolved("evidence")
        if first:
            cause = f" ({kept.cause})" if kept.cause else ""
            message = f"{kept.reason}{cause}; see: hostler logs {kept.machine}"
            self._post(Noted("evidence.kept", message, kept.pool, kept.machine))

    def _clean(self, text: str) -> str:
        return self._logger.redact(plain(text))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _as_of_the_machine(runner: Runner, reason: Message) -> Message:
    """Return why a runner has finished, worded for a report on its machine, without its output."""
    text = _RUNNER_FAILURES.get(reason.code)
    return Message(reason.code, text.format(code=runner.exit_code) if text else reason.summary)


def _agentless_failure(report: FailureReport, reason: Message, exit_code: int | None) -> str:
    """Return what went wrong on a machine with no guest, or nothing if it halted in order."""
    if exits := list(_EXIT.finditer(report.console)):
        if exits[-1][2] != "0":
            return f"its {exits[-1][1]} exited with code {exits[-1][2]}"
        return "its runner exited before any job" if _NO_JOB in report.console else ""
    # A cloud may have no console to show, and then a halt looks like any other stop.
    died = reason.code in _DIED and exit_code != 0
    has_evidence = report.console.strip() or cause_of(report) or exit_code
    return report.reason if died and has_evidence else ""
