"""`hostler trace export`: writes past jobs as a trace, for `replay` and `tune`."""

import asyncio
import json
import os
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from hostler.cli.support.api_client import running_config
from hostler.cli.support.options import (
    config_option,
    is_config_named,
    json_option,
    plain_http_option,
    since_option,
)
from hostler.cli.support.start_flags import say
from hostler.config import load
from hostler.errors import ConfigError, HostlerError
from hostler.explain.words import count, duration, listed
from hostler.forges.history import JobHistory
from hostler.forges.port import AnyForge
from hostler.traces.export import forges, recorded
from hostler.traces.trace_file import TraceJob, save_trace, write_trace
from hostler.util.redaction import Redactor
from hostler.util.text import printable

MAX_NOTES = 10


@click.group("trace")
def command() -> None:
    """Export past jobs as a trace."""


@command.command("export")
@config_option
@json_option
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="FILE",
    help="Compressed if it ends in .gz. Default: standard output.",
)
@since_option
@click.option("--forge", metavar="URL|NAME", help="Ask this forge: an address, or the config's.")
@click.option("--token", metavar="SECRET", help="With an address: env:NAME, file:PATH or itself.")
@click.option("--scope", metavar="SCOPE", help="Whose jobs. Default: what the address names.")
@click.option("--ca-file", metavar="FILE", help="A private authority's certificate.")
@plain_http_option
def export(
    config_path: Path,
    as_json: bool,
    output: Path | None,
    since: float,
    forge: str | None,
    token: str | None,
    scope: str | None,
    ca_file: str | None,
    plain_http: bool,
) -> None:
    """Write the jobs that ran as a trace.

    They come from hostler's own history or, with --forge, from that forge's API. With an address
    and a token that may read, it needs no config and no hostler.
    """
    if as_json and output is None:
        raise click.UsageError("--json prints a report, so name the trace's file with -o")
    if (token and not forge) or ((scope or ca_file) and not token):
        raise click.UsageError("--token, --scope and --ca-file go with --forge URL and each other")
    if output and not os.access(output.absolute().parent, os.W_OK):
        raise click.UsageError(f"-o: {output.parent} is not a directory that can be written")
    redact = Redactor()
    with Console(stderr=True).status("reading") as status:

        async def from_forges(address: str) -> None:
            for adapter in await _forges(config_path, address, token, scope, ca_file, plain_http):
                secret = getattr(adapter.config, "token", None)
                redact.learn([secret.get_secret_value()] if secret else [])
                try:
                    await adapter.history(history)
                finally:
                    await adapter.close()

        history = JobHistory(
            since,
            say,
            progress=lambda line: status.update(Text(printable(line))),
            throttled=lambda wait: say(f"waiting {duration(wait)} for the forge's rate limit"),
        )
        try:
            if forge:
                asyncio.run(from_forges(forge))
            else:
                recorded.export(running_config(config_path).server.state, history)
        except (HostlerError, KeyboardInterrupt):
            if output and history.jobs:
                partial = output.with_name(f"partial-{output.name}")
                _write(_rows(history, redact), partial)
                say(f"it did not finish; {partial} has {count(len(history.jobs), 'job')}")
            raise
    if rows := _rows(history, redact):
        _write(rows, output)
    _report(rows, history, output, as_json)


async def _forges(
    config_path: Path,
    forge: str,
    token: str | None,
    scope: str | None,
    ca_file: str | None,
    plain_http: bool,
) -> list[AnyForge]:
    if token:
        return await forges.at_address(forge, token, scope, ca_file, plain_http)
    if set(forge) & set(":/."):
        raise ConfigError("--forge: an address needs --token")
    config = load(config_path)
    known = config.forges
    if forge not in known:
        raise ConfigError(f'--forge: no forge "{printable(forge)}"; there are: {listed(known)}')
    return [forges.for_history(config.forge_types[forge], forge, known[forge])]


def _rows(history: JobHistory, redact: Redactor) -> list[TraceJob]:
    jobs = sorted(history.jobs.values(), key=lambda job: job[:-1])
    return [TraceJob(**job._replace(name=redact(job.name))._asdict()) for job in jobs]


def _write(rows: list[TraceJob], output: Path | None) -> None:
    if output is None:
        write_trace(rows, sys.stdout)
        return
    try:
        save_trace(rows, output)
    except OSError as error:
        raise HostlerError(f"cannot write {output}: {error.strerror}") from None


def _report(rows: list[TraceJob], history: JobHistory, output: Path | None, as_json: bool) -> None:
    left_out, notes = dict(+history.left_out), list(history.notes)
    for note in notes[:MAX_NOTES] if not (as_json and rows) else ():
        say(f"note: {note}")
    skipped = "".join(f"; left out {jobs:,} ({reason})" for reason, jobs in left_out.items())
    if not rows:
        raise HostlerError(f"no job ran in that time, so nothing was written{skipped}")
    first, last = (datetime.fromtimestamp(job.queued_at, UTC) for job in (rows[0], rows[-1]))
    if as_json:
        span = {"first": first.isoformat(), "last": last.isoformat()}
        report = {"file": str(output), "jobs": len(rows), **span}
        click.echo(json.dumps(report | {"left_out": left_out, "notes": notes}, indent=2))
        return
    ctx = click.get_current_context()
    config = ["-c", str(ctx.params["config_path"])] if is_config_named(ctx) else []
    then = f". Next: {shlex.join(['hostler', 'tune', str(output), *config])}" if output else ""
    say(f"{count(len(rows), 'job')}, from {first:%Y-%m-%d} to {last:%Y-%m-%d}{skipped}{then}")
