"""The options that `replay` and `tune` share: the trace, the pools and the timings."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from hostler.config import Config
from hostler.config.problems import quoted, suggestion
from hostler.errors import ConfigError
from hostler.settings import parse_duration
from hostler.traces.replay.specs import DEFAULT_POOL, UNCAPPED, Fleet, Timing, from_config, one_pool
from hostler.traces.trace_file import TraceJob, read_trace
from hostler.util.text import printable

F = TypeVar("F", bound=Callable[..., Any])


def finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not isfinite(value):
        raise click.BadParameter("must be a number")
    return value


def _time(
    name: str, default: float, what: str, least: str = "0s", most: str = "1d"
) -> Callable[[F], F]:
    def duration(value: object) -> float:
        seconds = parse_duration(value)
        if seconds > parse_duration(most) or 0 < seconds < parse_duration(least):
            raise ValueError(f"must be from {least} to {most}")
        return seconds

    return click.option(name, type=duration, default=default, help=f"{what} Default: {default:g}s.")


def _number(name: str, most: float, what: str) -> Callable[[F], F]:
    kind = click.FloatRange(0, most)
    return click.option(name, type=kind, callback=finite, metavar="X", help=what)


def study_options(command: F) -> F:
    """Add all of those options but `-c`, since only `tune` looks for a config by itself."""
    usual = Timing()
    options = (
        click.argument("trace", type=click.Path(path_type=Path)),
        click.option("--pool", metavar="NAME", help="The pool to set and report."),
        _time("--boot", usual.boot, "From create to ready."),
        _time("--poll", usual.poll, "Between reads of the forge; 0 sees all at once.", "1s"),
        _time("--start-time", usual.start, "For a runner to start on a ready machine."),
        _time("--resume-time", usual.resume, "For a suspended machine to wake."),
        _time("--delete-time", usual.delete, "For a machine to go; it is billed."),
        _time("--learn", 0, "Leave so much of the start out of the figures.", most="7300d"),
        _number(
            "--run-weight", 1, "How far the forecast favours the jobs that their run is waiting on."
        ),
        click.option(
            "--closed-loop",
            is_flag=True,
            help="Queue a later stage when its parents end, not at the trace's time.",
        ),
        click.option(
            "--blocked-jobs",
            is_flag=True,
            help="Show a run's later jobs from its start, as Gitea and GitLab do.",
        ),
        click.option(
            "--max-machines",
            type=click.IntRange(1, UNCAPPED),
            metavar="N",
            help="The cap, with no config.",
        ),
        _number("--price", 1e9, "Of a machine for an hour, with no config."),
        click.option(
            "--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 03/04/2026."
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@dataclass(frozen=True, slots=True)
class Inputs:
    trace: Path
    jobs: list[TraceJob]
    fleet: Fleet
    pool: str | None
    timing: Timing
    learning: float


def read_inputs(options: dict[str, Any], config: Config | None) -> Inputs:
    """Load the trace that the values of `study_options` name, with the config's pools if any."""
    cap, price, pool = options["max_machines"], options["price"], options["pool"]
    if config is None:
        if pool is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", pool, re.ASCII):
            raise ConfigError(f"--pool: {printable(quoted(pool))} cannot be the name of a pool")
        fleet = one_pool(cap or UNCAPPED, price or 0.0, pool or DEFAULT_POOL)
    elif cap is not None or price is not None:
        raise click.UsageError("--max-machines and --price are for use with no config")
    else:
        fleet = from_config(config)
    for note in fleet.notes:
        _warn(note)
    if pool is not None and pool not in fleet.spec.pools:
        hint = suggestion(pool, fleet.spec.pools)
        raise ConfigError(f"--pool: no pool {quoted(pool)} serves a forge{hint}")
    if (weight := options["run_weight"]) is not None:
        for name in [pool] if pool else list(fleet.spec.pools):
            fleet = fleet.warmed(replace(fleet.spec.pools[name].warm, run_weight=weight), name)
    times = ("boot", "poll", "start_time", "resume_time", "delete_time")
    timing = Timing(*(options[key] for key in (*times, "closed_loop", "blocked_jobs")))
    jobs = read_trace(options["trace"], options["date_order"], _warn)
    if (span := jobs[-1].queued_at - jobs[0].queued_at) < options["learn"]:
        raise ConfigError(f"--learn: the trace spans only {span / 86400:.2g} days")
    return Inputs(options["trace"], jobs, fleet, pool, timing, options["learn"])


def _warn(note: str) -> None:
    click.echo(f"warning: {printable(note)}", err=True)


@contextmanager
def writing(path: Path, trace: Path) -> Iterator[TextIO]:
    """Open an output file before the long work, so that a bad path fails early.

    An existing file is replaced only once the block has succeeded.
    """
    shown = printable(str(path))
    if path.exists() and path.samefile(trace):
        raise ConfigError(f"{shown}: is the trace itself; choose another name")
    special = path.is_symlink() or (path.exists() and not path.is_file())
    temporary = path if special else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with temporary.open("w", encoding="utf-8", newline="") as file:
            yield file
        if not special:
            temporary.replace(path)
    except OSError as error:
        raise ConfigError(f"{shown}: cannot be written: {error.strerror}") from None
    finally:
        if not special and temporary.exists():
            temporary.unlink()
