"""The `hostler` command.

Each subcommand is a module in `commands/`, listed in `COMMANDS` below. Its module is imported only
when it runs, so that help and completion are quick. `support/` has what several commands share, and
`demo/` the display and traffic of `hostler demo`.

A command reports a failure by raising `HostlerError`. The group prints it, and exits with 2 for a
`ConfigError` and 1 for any other.
"""

import gc
import importlib

import click
from click.shell_completion import CompletionItem

from hostler.cli.support.options import CONFIG_HELP
from hostler.errors import ConfigError, HostlerError
from hostler.util import signals

# Each name is a module in commands/ that defines `command`.
COMMANDS = {
    "run": "Watch the forges and scale the pools.",
    "init": "Write a config from a few answers.",
    "import": "Turn another autoscaler's settings into a config.",
    "check": "Report every problem in the config.",
    "reload": "Have the running hostler read its config again.",
    "notify": "Send a test message to chat, mail or a webhook.",
    "status": "Show pools, machines and problems.",
    "jobs": "List and filter jobs.",
    "leases": "List and filter callers' leases.",
    "why": "Explain a job, lease, machine or pool.",
    "dashboard": "Open the dashboard, signed in.",
    "report": "Print what repositories, jobs, pools or teams have cost.",
    "logs": "Show what failed machines left behind.",
    "shell": "Open a terminal on a live or kept machine.",
    "drain": "Empty a pool or a machine, and let its jobs finish.",
    "pause": "Stop a pool from taking new work.",
    "resume": "Let a paused or drained pool work again.",
    "remove": "Delete a machine that has no job.",
    "image": "Build, list and delete baked images.",
    "cache": "List and remove what jobs have cached, or serve a cache.",
    "state": "Back up or restore the state, or move it to PostgreSQL.",
    "teardown": "Remove all that this installation has made.",
    "certificate": "Print hostler's own certificate, for clients on other hosts.",
    "scalesets": "List or delete GitHub's scale sets.",
    "exec": "Run a command on a leased machine.",
    "gitlab": "Serve as gitlab-runner's custom executor.",
    "demo": "Run a burst of jobs against a built-in forge.",
    "simulate": "Run the core in seeded worlds full of faults.",
    "sizes": "List what each job uses, and the label that would suit it.",
    "trace": "Export past jobs as a trace.",
    "replay": "Run a trace through the core, and report waits and cost.",
    "tune": "Recommend a warm setting for a trace, and chart the others.",
    "schema": "Print the config's JSON Schema.",
    "recipe": "Print the script that prepares a machine.",
    "completion": "Print a shell's completion script.",
}


class Commands(click.Group):
    """A click group that imports each subcommand on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        signals.release(to_server=cmd_name == "run")
        gc.disable()  # imports leave little garbage, and looking for it takes a tenth of their time
        try:
            module = importlib.import_module(f"hostler.cli.commands.{cmd_name}")
        finally:
            gc.enable()
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Complete names from `COMMANDS`, since click's own method would import every command."""
        names = [name for name in COMMANDS if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=COMMANDS[name]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except HostlerError as error:
            click.echo(str(error), err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)


def _remember_config(ctx: click.Context, _: click.Parameter, path: str | None) -> None:
    if path:
        ctx.meta["config"] = path


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-c",
    "--config",
    metavar="FILE",
    expose_value=False,
    callback=_remember_config,
    help=CONFIG_HELP,
)
@click.version_option(package_name="hostler")
def main() -> None:
    """One autoscaler for self-hosted CI runners."""
