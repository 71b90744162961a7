"""`hostler tune`: replays a trace under many warm settings, and charts cost against wait."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from hostler.cli.support.options import json_option, workers_option
from hostler.cli.support.replay_options import Inputs, read_inputs, study_options, writing
from hostler.errors import ConfigError
from hostler.traces.replay import report
from hostler.traces.replay.tuning import Study, sweep
from hostler.util.text import printable

STEPS = 1000  # of the progress bar


@click.command("tune")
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
    """Chart cost against wait for a trace: for wait_cost, and for the usual policies at their best.

    TRACE is as for `hostler replay`.
    """
    inputs = read_inputs(options)
    study = _study(inputs)
    with (
        writing(output, inputs.trace) as file,
        click.progressbar(
            length=STEPS, show_eta=False, file=sys.stderr, hidden=not sys.stderr.isatty()
        ) as bar,
    ):
        found = sweep(
            study, points, workers, lambda done: bar.update(round(done * STEPS) - bar.pos)
        )
        data = report.describe(study, found, inputs.trace.name)
        file.write(report.page(data))
    if as_json:
        click.echo(json.dumps(data | {"report": str(output)}, indent=2))
        return
    click.echo(f"{'Mean wait':>10}  {'Idle hours':>10}  Setting")
    for setting, figures in found:
        wait, idle = figures.mean_wait_s, figures.idle_machine_hours
        click.echo(f"{wait:8.1f} s  {idle:10,.1f}  {setting.label}")
    click.echo(f"\nThe chart and the config lines are in {printable(str(output))}")


def _study(inputs: Inputs) -> Study:
    pools = list(inputs.fleet.spec.pools)
    if inputs.pool is None and len(pools) > 1:
        raise ConfigError(f"give --pool, with one of: {', '.join(pools)}")
    pool = inputs.pool or pools[0]
    study = Study(inputs.jobs, inputs.fleet, pool, inputs.timing, inputs.learning)
    estimator = study.estimator()
    if not estimator.max_spares or not any(
        job.queued_at >= estimator.since for job in estimator.jobs
    ):
        raise ConfigError(
            f"pools.{pool}: would get none of the trace's jobs; check its labels and cap"
        )
    return study
