"""Keeps what a machine that ended badly leaves: its runners' last output, and its console."""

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
from hostler.core.model.records import Machine, MachineState, Runner
from hostler.guest.protocol import plain, shortage
from hostler.runtime.failures.failure_store import Case, Casebook, Output, cause_of
from hostler.runtime.logs.logger import Journal, describe

CONSOLE_TIMEOUT = 8.0  # the machine's deletion waits for its console, and so may a command
CONSOLES_AT_ONCE = 8  # of one provider
MAX_CONSOLE = 64 * 1024  # characters
MAX_OUTPUTS = 20  # of one machine

# What a guest that does not call home prints on the console.
_EXIT = re.compile(r"hostler: the (?:runner|preparation) exited with code (\d{1,3})")
_NO_JOB = "hostler: the runner had no job"
_WARNING = re.compile(r"hostler: warning: (.{1,500})")
_DIED = ("it has stopped", "it is being deleted from outside", "the provider no longer has it")
_KILLED = re.compile(r"exit code [1-9]|killed")
_MAX_WARNINGS = 1000


class Evidence:
    def __init__(
        self,
        core: Core,
        setup: Callable[[], Setup],
        outputs: Callable[[str], Mapping[str, str]],
        post: Callable[[Event], None],
        journal: Journal,
    ) -> None:
        self._core = core
        self._setup = setup
        self._outputs = outputs
        self._post = post
        self._journal = journal
        self._book = Casebook(setup().config.server.data_dir)
        self._writing = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._last_looks: dict[str, asyncio.Task[None]] = {}  # by machine, until it is gone
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(CONSOLES_AT_ONCE)
        )
        self._failed: set[str] = set()
        self._warned: set[tuple[str, str]] = set()

    def observe(self, step: Step) -> None:
        """Call it before the hub forgets the step's machines."""
        machines = {r.id: r for r in step.records if isinstance(r, Machine)}
        runners = {r.id: r for r in step.records if isinstance(r, Runner)}
        for decision in step.decisions:
            if decision.kind == "runner.finished" and (runner := runners.get(decision.runner)):
                machine = machines.get(runner.machine) or self._live(runner.machine)
                # Where no guest reports, a runner that has done its job counts as lost too.
                lost = runner.lost and runner.calls_home and not runner.suspected
                if machine and (decision.warning or lost):
                    self._runner_failed(machine, runner, decision.message)
        reasons = {d.machine: d.message for d in step.decisions if d.kind == "machine.draining"}
        for machine in machines.values():
            self._machine_changed(machine, reasons.get(machine.id, machine.reason))

    @property
    def idle(self) -> bool:
        return not self._tasks

    def before(self, machine_id: str, delete: Callable[[], None]) -> None:
        """Call `delete` once the machine's console is safe, or at once if that is not wanted."""
        if machine := self._live(machine_id):
            self._machine_changed(machine, machine.reason)  # for after a restart
        look = self._last_looks.get(machine_id)
        if look is None or look.done():
            delete()
            return

        async def after_the_look() -> None:
            await asyncio.wait([look], timeout=CONSOLE_TIMEOUT + 5)
            delete()

        self._spawn(after_the_look())

    def warn(self, machine: Machine, text: str) -> None:
        """Say what a preparation warns of, once for each pool."""
        for line in _WARNING.findall(text):
            if (machine.pool, line) not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.add((machine.pool, line))
                self._journal.warn("pool.warning", f"pool {machine.pool}: {line}")

    async def cases(self) -> list[Case]:
        """The newest first."""
        return await asyncio.to_thread(self._book.all)

    async def find(self, name: str) -> Case | None:
        """By a machine, a runner or a job. For a machine that exists, it is as of now."""
        async with self._writing:  # so that what is being kept is found
            case = await asyncio.to_thread(self._book.find, name)
        runner = self._core.state.runners.get(name)
        machine = self._live(case.machine if case else runner.machine if runner else name)
        if machine is None:
            return case
        fresh = await self._with_console(self._case(machine, ""), machine)
        return case.merged(fresh) if case else fresh

    async def last_lines(self, machine_id: str, count: int = 10) -> list[str]:
        """Of a live or gone machine's console, or else of its runner's output."""
        try:
            case = await self.find(machine_id)
        except OSError:
            return []
        return case.last_lines(count) if case else []

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def prune(self) -> None:
        async with self._writing:
            await asyncio.to_thread(self._book.prune, self._setup().config.server.history)

    def _live(self, machine_id: str) -> Machine | None:
        return self._core.state.machines.get(machine_id)

    def _runner_failed(self, machine: Machine, runner: Runner, reason: str) -> None:
        said = self._outputs(machine.id).get(runner.id, "")
        if runner.exit_code is not None:  # the core has put its last output after the reason
            reason, _, said = reason.partition(": ")
            reason = runner.stop_reason or f"its runner {reason.removeprefix('it ')}"
        output = Output(runner.id, runner.job, runner.exit_code, self._clean(said))
        case = replace(self._case(machine, reason), outputs=(output,))
        self._spawn(self._keep(case))

    def _machine_changed(self, machine: Machine, reason: str) -> None:
        leaving = machine.state in (MachineState.DELETING, MachineState.GONE)
        if machine.landed_at is None or not machine.pool:
            return
        if machine.failed and machine.id not in self._failed:
            self._failed.add(machine.id)
            if machine.state is not MachineState.READY:
                case = self._case(machine, reason)
                self._spawn(self._keep(case) if leaving else self._look(case, machine))
        suspect = machine.failed or not machine.calls_home
        if leaving and suspect and machine.id not in self._last_looks:
            case = self._case(machine, reason)
            self._last_looks[machine.id] = self._spawn(self._look(case, machine))
        if machine.state is MachineState.GONE:
            self._failed.discard(machine.id)
            self._last_looks.pop(machine.id, None)

    def _case(self, machine: Machine, reason: str) -> Case:
        said = dict(self._outputs(machine.id))
        reason, _, rest = self._clean(reason).partition("\n")
        if rest and reason.startswith("it could not be made ready"):
            said[""] = rest
        outputs = tuple(Output(name, "", None, self._clean(text)) for name, text in said.items())
        where = machine.id, machine.pool, machine.provider
        return Case(*where, time.time(), reason, outputs=outputs)

    async def _look(self, case: Case, machine: Machine) -> None:
        failed = machine.failed
        case = await self._with_console(case, machine)
        if not machine.calls_home:
            self.warn(machine, case.console)
            exits = list(_EXIT.finditer(case.console))
            if exits and (code := int(exits[-1][1])):
                before = case.console[: exits[-1].start()]
                self._post(ConsoleRead(machine.id, code, shortage(before)))
            if verdict := _verdict(case):
                case, failed = replace(case, reason=verdict), True
        if failed:
            await self._keep(case)

    async def _with_console(self, case: Case, machine: Machine) -> Case:
        try:
            async with asyncio.timeout(CONSOLE_TIMEOUT), self._turns[machine.provider]:
                text = await self._setup().providers[machine.provider].console(machine.as_ref())
        except TimeoutError:
            return replace(case, console_problem=f"no answer in {CONSOLE_TIMEOUT:g}s")
        except Exception as error:  # anybody's code, which must not keep a machine alive
            return replace(case, console_problem=self._clean(describe(error))[:500])
        return replace(case, console=self._clean(text[-4 * MAX_CONSOLE :])[-MAX_CONSOLE:])

    async def _keep(self, case: Case) -> None:
        def write() -> tuple[bool, Case]:
            earlier = self._book.read(case.machine)
            whole = earlier.merged(case) if earlier else case
            whole = replace(whole, outputs=whole.outputs[-MAX_OUTPUTS:], cause=cause_of(whole))
            self._book.write(whole)
            self._book.prune(self._setup().config.server.history)
            return earlier is None, whole

        try:
            async with self._writing:
                first, kept = await asyncio.to_thread(write)
        except OSError as error:
            self._journal.complain("evidence", "evidence.lost", f"cannot keep evidence: {error}")
            return
        self._journal.mended("evidence")
        if first:
            cause = f" ({kept.cause})" if kept.cause else ""
            message = f"{kept.reason}{cause}; see: hostler logs {kept.machine}"
            self._post(Noted("evidence.kept", message, kept.pool, kept.machine))

    def _clean(self, text: str) -> str:
        return self._journal.scrub(plain(text))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _verdict(case: Case) -> str:
    """What went wrong on a machine that does not call home, if anything did."""
    if exits := list(_EXIT.finditer(case.console)):
        if exits[-1][1] != "0":
            return exits[-1][0].replace("hostler: the", "its")
        return "its runner exited before any job" if _NO_JOB in case.console else ""
    # A cloud may have no console to show, and then a halt looks like any other stop.
    died = case.reason.startswith(_DIED) and not case.reason.endswith("exit code 0")
    return (
        case.reason
        if died and (case.console.strip() or cause_of(case) or _KILLED.search(case.reason))
        else ""
    )
