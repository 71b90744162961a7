"""An operator's shell on a machine, made of the commands that every guest can run.

A shell is a command in a directory of its own, which belongs to no lease. The guest ends only a
task's own processes, so closing a shell leaves the machine's jobs alone. The guest has no terminal
to give, so `sh/terminal.sh` gets one from a program of the machine's.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from shlex import join

from hostler.errors import MachineLost
from hostler.guest import scripts
from hostler.guest.execution import Execution
from hostler.guest.link import Link
from hostler.guest.protocol import SHELL, SHELL_COMMAND

ANSWER_TIMEOUT = 45.0  # an emulated or busy machine is slow
MAX_SHELLS = 4  # on one machine at once

_HAS_TERMINAL = "command -v script || command -v python3 || telnetd --help 2>&1 | grep -q Inetd"
_ENTER = """\
HOSTLER_WORKSPACES=${HOSTLER_WORKSPACES:-${HOSTLER_DIR:+${PWD%/*}}}
export HOSTLER_WORKSPACES="${HOSTLER_WORKSPACES:-${PWD%/*/*/*}/hostler-work}"
shell=$(command -v bash || command -v sh)
"""


@dataclass(frozen=True, slots=True)
class Window:
    """The caller's terminal."""

    term: str
    rows: int
    columns: int


def is_of_a_shell(order: tuple[str, ...]) -> bool:
    return len(order) > 1 and order[1].startswith((SHELL, SHELL_COMMAND))


class Shell:
    """One visit to a machine. `close` ends what it has started, and removes its directory."""

    def __init__(self, link: Link, start: Callable[[tuple[str, ...]], Execution]) -> None:
        self.directory = SHELL + secrets.token_hex(8)
        self._link = link
        self._start = start
        self._executions: list[Execution] = []

    async def can_have_terminal(self) -> bool:
        """Ask the machine, which also proves that its guest obeys. Raises `MachineLost`."""
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT):
                return await self._call(_HAS_TERMINAL) == 0
        except TimeoutError:
            raise MachineLost(f"its guest gave no answer in {ANSWER_TIMEOUT:g} s") from None

    def run(self, words: Sequence[str], window: Window | None, prompts: bool) -> Execution:
        """Start the command, or else a shell: on a terminal if there is a window."""
        command = join(words) if words else f'"$shell"{" -i" * prompts}'
        if window is None:
            return self._execute(f"{_ENTER}exec {command}\n")
        settings = scripts.assign(
            command=command, size=_size(window.rows, window.columns), TERM=window.term
        )
        return self._execute(_ENTER + settings + scripts.part("terminal"))

    async def resize(self, rows: int, columns: int) -> None:
        """Set the terminal's size. The kernel tells the program that is in front."""
        await self._call(f'stty {_size(rows, columns)} <"$(cat .tty)"')

    def close(self) -> None:
        for execution in self._executions:
            execution.abandon()
        self._link.order("clear", self.directory)

    def _execute(self, script: str) -> Execution:
        name = SHELL_COMMAND + secrets.token_hex(8)
        execution = self._start(scripts.command_task(name, self.directory, 0, script, {}))
        self._executions = [*(each for each in self._executions if not each.ended), execution]
        return execution

    async def _call(self, script: str) -> int:
        execution = self._execute(f"exec >/dev/null 2>&1\n{script}\n")
        execution.close_input()
        return await execution.wait()


def _size(rows: int, columns: int) -> str:
    return f"rows {rows} cols {columns}"
