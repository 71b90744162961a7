"""`hostler shell`: a terminal on a live or kept machine, through its guest."""

import asyncio
import os
import re
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import click

from hostler.cli.commands.exec import FAILED
from hostler.cli.support import terminal
from hostler.cli.support.api_client import Api, api_options, trust_hint
from hostler.cli.support.operations import complete
from hostler.errors import HostlerError
from hostler.leasing import remote_shell, streams
from hostler.leasing.remote_command import RemoteCommand, Socket, tell
from hostler.leasing.values import Command
from hostler.util.text import printable

_NO_TERMINAL = (
    "hostler: this machine has neither `script` nor `python3` to make a terminal with, so it reads "
    "whole lines, and full-screen programs do not work"
)


@click.command("shell")
@click.argument("machine", shell_complete=complete("machines"))
@api_options
@click.option("--tty", "-t", "wants_terminal", is_flag=True, help="Give COMMAND a terminal too.")
@click.argument("words", metavar="[-- COMMAND [ARGUMENT]...]", nargs=-1)
def command(machine: str, api: Api, wants_terminal: bool, words: tuple[str, ...]) -> None:
    """Open a shell on a live or kept machine, or run a command there.

    It runs as the jobs' user, and leaves a running job alone. The exit code is that of the shell
    or the command, or 125 if hostler failed.
    """
    if not machine.strip(". "):
        raise click.BadParameter(
            "name a machine; `hostler status` lists them", param_hint="MACHINE"
        )
    if wants_terminal and not os.isatty(0):
        raise click.UsageError("--tty needs a terminal as standard input")
    interactive = os.isatty(0) and (wants_terminal or not words)

    async def work() -> int:
        async with remote_shell.connected(api.url, api.token(), api.trust(), machine) as socket:
            return await _use(socket, words, interactive)

    try:
        raise SystemExit(terminal.until_signalled(work()))
    except HostlerError as error:
        click.echo(f"hostler: {printable(str(error))}{trust_hint(error, not api.config)}", err=True)
        raise SystemExit(FAILED) from None


async def _use(socket: Socket, words: tuple[str, ...], interactive: bool) -> int:
    texts: asyncio.Queue[str] = asyncio.Queue()

    def on(number: int, text: Callable[[], str]) -> None:
        asyncio.get_running_loop().add_signal_handler(number, lambda: texts.put_nowait(text()))

    async def pass_on_signals() -> None:
        while True:
            await tell(socket, await texts.get())

    if interactive:
        on(signal.SIGWINCH, lambda: "{} {rows} {columns}".format(streams.RESIZE, **_window()))
    has_terminal = await remote_shell.start(socket, words, _window() if interactive else None)
    if interactive and not has_terminal:
        click.echo(_NO_TERMINAL, err=True)
        on(signal.SIGINT, lambda: streams.INTERRUPT)
    ends = terminal.standard_input(), terminal.writer(1), terminal.writer(2)
    remote = RemoteCommand(Command(words, {}, *ends))
    try:
        with _raw() if has_terminal else nullcontext():
            return await streams.feeding(pass_on_signals(), remote.relay(socket))
    finally:
        await remote.close()


def _window() -> dict[str, object]:
    columns, rows = os.get_terminal_size(0)
    term = os.environ.get("TERM", "")
    term = term if re.fullmatch(r"[\w.+-]{1,64}", term) else "xterm"
    return {"term": term, "rows": min(rows, 9999), "columns": min(columns, 9999)}


@contextmanager
def _raw() -> Iterator[None]:
    """Pass every key on as it is typed, Ctrl-C too. The machine's terminal echoes them."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal has been closed
            termios.tcsetattr(0, termios.TCSADRAIN, before)
