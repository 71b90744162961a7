"""`hostler tune`: replays a trace under many warm settings, and charts cost against wait."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hostler.cli.support.api_client import running_config
from hostler.cli.support.options import (
    DEFAULT_CONFIG,
    config_option,
    is_config_named,
    json_option,
    workers_option,
)
from hostler.cli.support.replay_options import read_inputs, study_options, writing
from hostler.config import Config
from hostler.errors import ConfigError
from hostler.traces.replay import report
from hostler.traces.replay.own_config import load_without_secrets
from hostler.traces.replay.specs import DEFAULT_POOL, UNCAPPED, one_pool
from hostler.traces.replay.start import Start, booted, busiest_pool, start_from
from hostler.traces.replay.tuning import Study, sweep
from hostler.util.text import printable

STEPS = 1000  # of the progress bar


@click.command("tune")
@config_option
@click.option("--no-config", is_flag=True, help="Assume one pool that takes every job.")
@study_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="hostler-tune.html",
    help="The report. Default: hostler-tune.html.",
)
@click.option(
    "--points",
    type=click.IntRange(2, 50),
    default=8,
    metavar="N",
    help="Values of wait_cost to replay. Each baseline gets two thirds as many. Default: 8.",
)
@workers_option
@json_option
def command(output: Path, points: int, workers: int, as_json: bool, **options: Any) -> None:
    """Recommend a warm setting for a trace, and chart cost against wait for every policy.

    TRACE is as for `hostler replay`. The pool comes from the config, and without --boot, the boot
    time from what hostler has measured.
    """
    start, trace = _start(click.get_current_context(), options), options["trace"]
    with (
        writing(output, trace) as file,
        click.progressbar(
            length=STEPS, show_eta=False, file=sys.stderr, hidden=not sys.stderr.isatty()
        ) as bar,
    ):
        found = sweep(
            start.study, points, workers, lambda done: bar.update(round(done * STEPS) - bar.pos)
        )
        if not found[0].figures.jobs:
            cause = "other pools take all of the trace's jobs; give one of them as --pool"
            raise ConfigError(f"pools.{start.study.pool}: {cause}")
        data = report.describe(start, found, trace.name)
        file.write(report.page(data))
    if as_json:
        click.echo(json.dumps(data | {"report": str(output)}, indent=2))
        return
    for line in (*_lines(data), f"The chart, and the lines for every point, are in {output}"):
        click.echo(printable(line))


def _lines(data: dict[str, Any]) -> Iterator[str]:
    yield from (*data["assumptions"], "")
    yield f"{'Mean wait':>12}  {'Run time':>12}  {'Idle hours':>10}  Setting"
    for point in data["points"]:
        mark = "  <- recommended" * (point == data["recommended"])
        wait, idle = point["mean_wait_s"], point["idle_machine_hours"]
        run_time = point["mean_run_time_s"]
        yield f"{wait:10,.1f} s  {run_time:10,.1f} s  {idle:10,.2f}  {point['setting']}{mark}"
    yield from ("", *data["reasons"], f"Recommended: {data['recommendation']}", "")
    yield from data["recommended"]["config"].split("\n")


def _start(ctx: click.Context, options: dict[str, Any]) -> Start:
    is_named, notes = is_config_named(ctx), []
    if is_named and options["no_config"]:
        raise click.UsageError("--no-config cannot go with -c")
    try:
        config = _config(options, is_named)
        inputs = read_inputs(options, config if config and config.pools else None)
    except _Unusable as error:
        notes.append(str(error))
        config, inputs = None, read_inputs(options, None)
    fleet, pool = inputs.fleet, inputs.pool or busiest_pool(inputs.fleet, inputs.jobs)
    if config and pool is None and not is_named:
        notes.append(f"No pool of {config.source} has the labels of the trace's jobs.")
        config, fleet, pool = None, one_pool(), DEFAULT_POOL
    knows_pool = bool(inputs.pool or not fleet.takes_all)
    if config and not knows_pool and (machines := booted(config.server.state)):
        pool, knows_pool = machines[-1].pool, True  # of a hostler that runs with no config file
        fleet = one_pool(UNCAPPED, 0.0, pool)
    pool = pool or next(iter(fleet.spec.pools))
    study = Study(inputs.jobs, fleet, pool, inputs.timing, inputs.learning)
    estimator = study.estimator()
    if not estimator.max_spares:
        raise ConfigError(f"{fleet.cap(pool)[1]}, so the pool would run no job")
    if not any(job.queued_at >= estimator.since for job in estimator.jobs):
        raise ConfigError(f"pools.{pool}: would get none of the trace's jobs; check its labels")
    is_boot_given = ctx.get_parameter_source("boot") is not ParameterSource.DEFAULT
    start = start_from(study, config, is_boot_given, knows_pool)
    fleet.check(start.study.timing)
    return replace(start, assumptions=[*notes, *start.assumptions])


class _Unusable(Exception):
    """The config that was found, and not named, cannot serve."""


def _config(options: dict[str, Any], is_named: bool) -> Config | None:
    """Return the config, or only the [server] table of a hostler that runs with no file."""
    path = options["config_path"]
    if is_named:
        return load_without_secrets(path)
    if options["no_config"] or options["max_machines"] or options["price"] is not None:
        return None
    is_there = path != DEFAULT_CONFIG or os.access(path, os.F_OK)
    try:
        config = load_without_secrets(path) if is_there else running_config(path)
    except ConfigError as error:
        if is_there:
            raise _Unusable(f"The config is not used: {error.problems[0]}") from None
        return None
    if config.pools and not any(pool.forges for pool in config.pools.values()):
        raise _Unusable(f"No pool of {path} serves a forge.")
    return config
