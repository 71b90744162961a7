"""A matrix of 20 on a cap of 20, with the real gitea-runner in containers and Gitea on PostgreSQL.

Gitea 1.25 stops looking for a runner that has lost a job to another, so a burst is its hard case.
A wait lasts from a machine's being ready to hostler's seeing its job start. Each job sleeps for
3 s. It needs root, and what `make test-real` needs.
"""

import asyncio
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from benchmarks import Result
from tests.real import programs
from tests.real.act import GiteaRepo, gitea_with_actions
from tests.real.host import Mirror, running_host, serving

SIZE, ROUNDS, TARGET = 20, 5, 30


def run(options):
    with ProcessPoolExecutor(1) as apart:  # it moves to a network of its own
        return [apart.submit(measure).result()]


def measure():
    what = f"Ready to started, in {ROUNDS} matrices of {SIZE}"
    try:
        runner, server = programs.program("gitea-runner"), programs.gitea("1.25")
        with running_host() as host, gitea_with_actions(server, on_postgres=True) as gitea:
            waits = [w for _ in range(ROUNDS) for w in asyncio.run(burst(gitea, runner, host))]
    except pytest.skip.Exception as missing:
        return Result(what, f"not measured: {missing}")
    measured = f"longest {max(waits):.1f} s, median {statistics.median(waits):.1f} s"
    return Result(what, measured, f"every job within {TARGET} s", max(waits) < TARGET)


async def burst(gitea, runner, host):
    mirror = Mirror()
    async with serving(mirror.serve) as mirror.url:
        with tempfile.TemporaryDirectory() as directory:
            hostler = await GiteaRepo(gitea, runner, host, mirror).run_matrix(Path(directory), SIZE)
            ready, working = (
                {e["machine"]: datetime.fromisoformat(e["time"]) for e in hostler.logged(kind)}
                for kind in ("machine.ready", "runner.working")
            )
    return [(working[machine] - ready[machine]).total_seconds() for machine in working]
