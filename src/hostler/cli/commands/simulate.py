"""`hostler simulate`: runs the simulator (`hostler.sim`), and prints its report."""

import json
import sys
import time
from dataclasses import asdict
from typing import Any

import click

from hostler.cli.support.options import json_option, workers_option
from hostler.sim.campaign import TIMELINE, Summary, outcomes, summarize

YEAR = 365.25 * 86400
SEED = click.IntRange(0, 2**53)


@click.command("simulate")
@click.option("--seed", type=SEED, default=0, metavar="FIRST", help="The first seed. Default: 0.")
@click.option(
    "--seeds",
    type=click.IntRange(1, 10**9),
    default=1,
    metavar="COUNT",
    help="How many seeds to run. Default: 1.",
)
@click.option("--no-faults", is_flag=True, help="Let nothing go wrong.")
@click.option(
    "--fault-scale",
    type=click.IntRange(1, 100),
    default=1,
    metavar="TIMES",
    help="Make each fault so many times as likely. Default: 1.",
)
@click.option("--keep-going", is_flag=True, help="Go on after a violation, and list them all.")
@workers_option
@click.option(
    "--timeline",
    type=click.IntRange(1, 10**6),
    default=TIMELINE,
    metavar="LINES",
    help=f"How much to show of what led to a violation. Default: {TIMELINE}.",
)
@json_option
def command(
    *,
    seed: int,
    seeds: int,
    no_faults: bool,
    fault_scale: int,
    keep_going: bool,
    workers: int,
    timeline: int,
    as_json: bool,
) -> None:
    """Run the core in seeded worlds full of faults. Exits 1 if an invariant breaks."""
    began = time.perf_counter()
    faults = 0 if no_faults else fault_scale
    results = outcomes(range(seed, seed + seeds), faults, workers, timeline)
    hidden = seeds == 1 or not sys.stderr.isatty()
    with click.progressbar(results, seeds, file=sys.stderr, hidden=hidden) as progress:
        summary = summarize(iter(progress), keep_going)
    report = _report(summary, seed, faults, time.perf_counter() - began)
    click.echo(json.dumps(report, indent=2) if as_json else _text(report))
    if summary.failure:
        raise SystemExit(1)


def _report(summary: Summary, seed: int, faults: int, took: float) -> dict[str, Any]:
    violation = None
    if failure := summary.failure:
        flag = {0: " --no-faults", 1: ""}.get(faults, f" --fault-scale {faults}")
        repeat = f"hostler simulate --seed {failure.seed} --seeds 1{flag}"
        violation = asdict(failure) | {"command": repeat}
    return {
        "seed": seed,
        "seeds": summary.seeds,
        "jobs": summary.jobs,
        "callers": summary.callers,
        "machines": summary.machines,
        "steps": summary.steps,
        "simulated_s": round(summary.simulated_s),
        "simulated_years": round(summary.simulated_s / YEAR, 6),
        "elapsed_s": round(took, 3),
        "faults": summary.faults.total(),
        "faults_by_kind": dict(sorted(summary.faults.items())),
        "checks": summary.coverage.report(),
        "digest": summary.digest,
        "violation": violation,
        "failed": [
            {"seed": failed, "invariant": invariant, "message": message}
            for failed, invariant, message in summary.failed
        ],
    }


def _text(report: dict[str, Any]) -> str:
    if broken := report["violation"]:
        return "\n".join((
            *broken["setting"],
            "",
            *broken["timeline"],
            "",
            f"Seed {broken['seed']} breaks invariant {broken['invariant']}: {broken['rule']}.",
            broken["message"],
            f"Digest: {broken['digest']}",
            f"Repeat it with: {broken['command']}",
            *(
                f"Seed {other['seed']} breaks invariant {other['invariant']}: {other['message']}"
                for other in report["failed"][1:]
            ),
        ))  # fmt: skip
    seconds, faults = report["simulated_s"], report["faults_by_kind"]
    covered = f"{seconds / YEAR:,.2f} years" if seconds >= YEAR else f"{seconds / 3600:,.1f} hours"
    return "\n".join((
        *(f"{count:12,}  {fault.replace('_', ' ')}" for fault, count in faults.items()),
        "",
        "invariant      checked       exempt",
        *(
            f"{row['invariant']:9} {row['checked']:12,} {row['exempt']:12,}  {row['case']}"
            for row in report["checks"]
        ),
        "",
        f"No violation. Seeds: {report['seeds']:,}, from {report['seed']}.",
        f"{report['jobs']:,} jobs, {report['callers']:,} callers, {report['machines']:,} machines "
        f"and {report['faults']:,} faults in {covered}; it took {report['elapsed_s']:.1f} s.",
        f"Digest: {report['digest']}",
    ))  # fmt: skip
