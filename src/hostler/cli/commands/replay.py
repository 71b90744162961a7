"""`hostler replay`: runs a trace through the core, and prints the waits and the cost."""

import json
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from hostler.cli.support.options import json_option
from hostler.cli.support.replay_options import Inputs, finite, read_inputs, study_options, writing
from hostler.config.problems import quoted
from hostler.core.engine import Step
from hostler.core.spec import WarmRule
from hostler.errors import ConfigError
from hostler.traces.replay.ledger import Figures, Ledger
from hostler.traces.replay.own_config import load_without_secrets
from hostler.traces.replay.specs import DEFAULT_POOL, Fleet
from hostler.traces.replay.world import replay
from hostler.util.text import printable


@click.command("replay")
@click.option(
    "-c",
    "--config",
    metavar="FILE",
    help="Use this config's pools. Default: one pool that takes every job.",
)
@study_options
@click.option("--min-idle", type=click.IntRange(0, 10_000), metavar="N", help="Keep N spares.")
@click.option(
    "--wait-cost",
    type=click.FloatRange(0, 10_000),
    callback=finite,
    metavar="X",
    help="Follow the forecast, at X machine-seconds for a second of waiting.",
)
@click.option(
    "--machines",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a CSV row for each machine.",
)
@json_option
def command(
    min_idle: int | None,
    wait_cost: float | None,
    machines: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a trace through the core in virtual time, and report waits and cost.

    TRACE is CSV or gzip CSV: queued_at,duration_s,labels,run_id,workflow,job. Only the first two
    are required. --min-idle and --wait-cost replace a config's own warm rules.
    """
    path = options["config"] or click.get_current_context().meta.get("config")
    if not path and options["pool"] not in (None, DEFAULT_POOL):
        raise ConfigError(f"--pool: no pool {quoted(options['pool'])} without a config; give -c")
    inputs = read_inputs(options, load_without_secrets(Path(path)) if path else None)
    inputs.fleet.check(inputs.timing)
    inputs = replace(inputs, timing=replace(inputs.timing, every_week=bool(machines)))
    with writing(machines, inputs.trace) if machines else nullcontext() as file:
        ledger = _replay(inputs, _fleet(inputs, min_idle, wait_cost))
        if file is not None:
            ledger.write_machines(file)
    whole = ledger.figures(inputs.learning, inputs.pool)
    names = [inputs.pool] if inputs.pool else list(inputs.fleet.spec.pools)
    pools = {name: ledger.figures(inputs.learning, name) for name in names}
    if as_json:
        report = asdict(whole) | {
            "jobs_elsewhere": ledger.elsewhere,
            "jobs_unserved": ledger.unserved,
            "pools": {name: asdict(figures) for name, figures in pools.items()},
        }
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(_lines(whole, pools, ledger)))


def _fleet(inputs: Inputs, min_idle: int | None, wait_cost: float | None) -> Fleet:
    fleet = inputs.fleet
    if min_idle is not None or wait_cost is not None:
        for name in [inputs.pool] if inputs.pool else fleet.spec.pools:
            warm = fleet.spec.pools[name].warm
            rule = WarmRule(min_idle or 0, warm.rule.idle_time)
            warm = replace(warm, rule=rule, timetable=None, wait_cost=wait_cost or 0.0)
            fleet = fleet.warmed(warm, name)
    return fleet


def _replay(inputs: Inputs, fleet: Fleet) -> Ledger:
    if not sys.stderr.isatty():
        return replay(inputs.jobs, fleet, inputs.timing)
    first = inputs.jobs[0].queued_at
    span = inputs.jobs[-1].queued_at - first + 1
    with click.progressbar(length=100, file=sys.stderr) as bar:

        def watch(step: Step) -> None:
            if more := min(100, int(100 * (step.now - first + 1) / span)) - bar.pos:
                bar.update(more)

        return replay(inputs.jobs, fleet, inputs.timing, watch)


def _lines(whole: Figures, pools: dict[str, Figures], ledger: Ledger) -> list[str]:
    lines = [
        f"Jobs          {whole.jobs:,} in {whole.runs:,} runs",
        f"Wait per job  mean {whole.mean_wait_s:.1f} s, median {whole.p50_wait_s:.0f} s, "
        f"p95 {whole.p95_wait_s:.0f} s, longest {whole.max_wait_s:.0f} s",
        f"Wait per run  mean {whole.mean_run_wait_s:.1f} s, p95 {whole.p95_run_wait_s:.0f} s "
        "(its longest)",
        f"Time per run  mean {whole.mean_run_time_s:,.1f} s, p95 {whole.p95_run_time_s:,.0f} s "
        f"(start to end); waiting adds {whole.mean_run_delay_s:,.1f} s",
        f"Machines      {whole.machines:,}, of which {whole.unused_machines:,} ran nothing",
        f"Hours         {whole.machine_hours:,.1f}, of which {whole.idle_machine_hours:,.1f} idle",
    ]
    if whole.cost:
        lines.append(f"Cost          {whole.cost:,.2f}")
    for name, pool in pools.items() if len(pools) > 1 else ():
        lines.append(
            f"Pool {name}: {pool.jobs:,} jobs, mean wait {pool.mean_wait_s:.1f} s, "
            f"{pool.machine_hours:,.1f} hours, of which {pool.idle_machine_hours:,.1f} idle"
        )
    if ledger.elsewhere:
        others = (e.job for e in ledger.jobs if e.started is not None and not e.pool)
        common = Counter(";".join(job.labels) for job in others).most_common(3)
        labels = printable(", ".join(text[:60] for text, _ in common))
        lines.append(f"{ledger.elsewhere:,} more jobs fit no pool, and ran elsewhere: {labels}")
    if whole.killed_jobs:
        lines.append(f"{whole.killed_jobs:,} jobs were ended by max_job_time")
    if ledger.unserved:
        lines.append(f"{ledger.unserved:,} more jobs never got a machine; check caps and budgets")
    return lines
