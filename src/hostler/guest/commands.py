"""Track the lease API's commands on one machine.

Nothing here is stored. After a restart, the guest's reports and the returning callers restore it.
"""

import asyncio

from cachetools import FIFOCache

from hostler.errors import MachineLost, StateError
from hostler.guest.execution import Execution, Progress
from hostler.guest.link import Link, Timing
from hostler.guest.protocol import COMMAND, RESUMABLE, Report, resumable_task

MAX_ENDINGS = 256
ABANDONED = "the command was ended, since its caller was away for too long"


class Commands:
    """One machine's commands. A resumable command keeps running while its caller is away."""

    def __init__(self, link: Link, timing: Timing) -> None:
        self.executions: dict[str, Execution] = {}
        self.reported: set[str] = set()  # those in the last report
        self._codes: dict[str, int | None] = {}  # and their exit codes
        self._link = link
        self._timing = timing
        self._orphans: set[str] = set()  # those with no caller, already told to stop
        self._detached: dict[str, asyncio.TimerHandle] = {}  # those that wait for their callers
        # The exit codes of resumable commands. None for one that was abandoned.
        self._endings: FIFOCache[str, int | None] = FIFOCache(MAX_ENDINGS)
        self._cleared: list[str] = []  # how the names of those in released leases begin

    def start(self, task: tuple[str, ...], progress: Progress | None = None) -> Execution:
        """Start a command. With `progress`, attach to the one of that name, or start it if new."""
        name = task[0]
        detach = self._detach if progress else None
        execution = Execution(name, task[1], self._link.order, progress, detach)
        if name in self._endings:
            code = self._endings[name]
            execution.end(MachineLost(ABANDONED) if code is None else code)
            return execution
        if earlier := self.executions.get(name):
            earlier.end(StateError("its caller has connected again"))
        if timer := self._detached.pop(name, None):
            timer.cancel()
        self.executions[name] = execution
        if (code := self._codes.get(name)) is not None:  # the guest has nothing new to say of it
            execution.end(code)
            return execution
        if progress in (None, Progress()):  # the guest starts nothing twice
            self._link.order_once("start", *task)
        return execution

    @property
    def resumable(self) -> set[str]:
        return {name for name, each in self.executions.items() if each.progress}

    def in_directory(self, directory: str) -> list[Execution]:
        return [each for each in self.executions.values() if each.directory == directory]

    def awaits_caller(self, name: str) -> bool:
        """Return whether the guest should keep a command's streams while no caller is attached."""
        over = name in self._endings or name.startswith(tuple(self._cleared))
        return name.startswith(RESUMABLE) and not over

    def give_up_in(self, directory: str) -> None:
        """Stop waiting for the callers of a released lease, so its directory can be cleared."""
        self._cleared = [*self._cleared[-MAX_ENDINGS:], resumable_task(directory, "")]
        for name in [name for name in self._detached if not self.awaits_caller(name)]:
            self._abandon(name)

    def is_moot(self, order: tuple[str, ...], report: Report) -> bool:
        """Return whether an order only cleans up a task that the guest does not report any more."""
        tidies = order[0] == "drop" or (order[0] == "stop" and order[1] in self._orphans)
        return tidies and order[1] not in report.tasks

    def handle_report(self, report: Report) -> None:
        """End the commands that have exited or vanished, and stop those that have no caller."""
        self.reported = {name for name in report.tasks if name.startswith(COMMAND)}
        self._codes = {name: report.tasks[name].exit_code for name in self.reported}
        for name, each in list(self.executions.items()):
            if name not in self.reported and each.progress not in (None, Progress()):
                self.executions.pop(name).end(MachineLost(ABANDONED))
        for name in self._detached.keys() - self.reported:
            self._detached.pop(name).cancel()
        for task in (task for task in report.tasks.values() if task.id in self.reported):
            name, execution = task.id, self.executions.get(task.id)
            if execution is None and self.awaits_caller(name):
                self._wait_for_caller(name, self._timing.return_after_restart)
            elif task.exit_code is not None:
                if execution:
                    execution.end(task.exit_code)
                if not (execution and execution.progress) or execution.abandoned:
                    self._drop(name, task.exit_code)  # else its caller must be told first
            elif execution is None and name not in self._orphans:
                self._link.order("stop", name, "now")  # its caller went with a restart or a loss
        self._orphans = self.reported - self.executions.keys() - self._detached.keys()

    def fail(self, why: str) -> None:
        """End every command with `MachineLost`."""
        failed = list(self.executions)
        self._link.withdraw(lambda words: len(words) > 1 and words[1] in failed)
        for name in failed:
            execution = self.executions.pop(name)
            execution.end(MachineLost(why))
            if execution.progress:
                self._endings[name] = execution.exit_code

    def hand_over(self) -> None:
        """Detach from resumable commands as hostler stops. They run on, for the next hostler."""
        for name in self.resumable:
            self.executions.pop(name).end(StateError("hostler is stopping"))
        while self._detached:
            self._detached.popitem()[1].cancel()

    def _detach(self, execution: Execution) -> None:
        name = execution.task
        if self.executions.get(name) is not execution:
            return
        del self.executions[name]
        if not execution.abandoned:
            execution.end(StateError("its caller has gone"))
            self._wait_for_caller(name, self._timing.reattach)
        elif execution.exit_code is None:
            self._endings[name] = None
        else:
            self._drop(name, execution.exit_code)

    def _drop(self, name: str, code: int) -> None:
        self.executions.pop(name, None)
        self._link.order_once("drop", name)
        if name.startswith(RESUMABLE) and name not in self._endings:
            self._endings[name] = code

    def _wait_for_caller(self, name: str, seconds: float) -> None:
        if name not in self._detached:
            loop = asyncio.get_running_loop()
            self._detached[name] = loop.call_later(seconds, self._abandon, name)

    def _abandon(self, name: str) -> None:
        self._detached.pop(name).cancel()
        self._endings[name] = self._codes.get(name)
        self._link.order("stop", name, "now")
