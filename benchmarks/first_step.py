"""From a job's being queued to its first step, beside a runner that is always on.

One real Gitea has an organisation for each contender, and they take turns. hostler is the one line.
By default that gives each job a container beside its machine, and with `--docker none` the job runs
on its machine, as in a pool that is written by hand. The always-on runner is the same gitea-runner
with its own defaults, and gives each job a container. A wait lasts from the request that dispatches
the workflow to the time that the step itself reports, and jobs come at random moments. In a chain
it begins when Gitea's database shows that the first job has ended.

hostler's polls slow down over a quiet spell. That is not waited out for each job: two contenders
have `poll` set to the pace at rest, and one of those gets a webhook. The idle cost is that of a
hostler that has seen no job.

It needs root, and what `make test-real` needs.
"""

import asyncio
import json
import os
import random
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, closing, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from aiohttp import web

from benchmarks import Result
from hostler.forges.gitea.forge import Gitea, GiteaConfig
from tests.e2e.project import HOOK_SECRET
from tests.onboarding.support import sets
from tests.real import programs
from tests.real.act import GiteaRepo, commit, job
from tests.real.host import GATEWAY, Mirror, running_host, serving
from tests.real.one_line import one_line
from tests.services.gitea import running_gitea
from tests.support import free_port, until

LABEL = "ubuntu-latest"
MATRIX = 20
IDLE_FOR = 240
SLOWEST_POLL = 6.0
BACKED_OFF = 8.0  # by then an idle runner polls at its slowest
AT_REST = sets(forge={"poll": GiteaConfig.model_fields["poll"].default})
HOOKED = sets(forge={"webhook_secret": HOOK_SECRET})
PRIVATE_HOOKS = "[webhook]\nALLOWED_HOST_LIST = private\n"
SUCCEEDED, BLOCKED = 1, 7  # in Gitea's database
ON_MACHINE = "--docker=none"
ACCESS_LOG = """\
logger.access.MODE = access
[log.access]
MODE = file
LEVEL = Info
FILE_NAME = access.log
"""
WARM = sets(pool={"warm.min_idle": 1})
# The rest of a job's wait, by the entry of hostler's log that ends each part.
PARTS = {
    "job.queued": "poll",
    "machine.booting": "create",
    "machine.ready": "guest and preparation",
    "runner.starting": "register",
}


class Wait(NamedTuple):
    start: float
    queued: float  # later than that only in a chain
    end: float
    busy: float  # the share of the host's CPU time that was used meanwhile


def run(options):
    with ProcessPoolExecutor(1) as apart:  # it moves to a network of its own
        return apart.submit(measure, options.cases or CASES, options.rounds).result()


def measure(cases, rounds):
    try:
        runner, server = programs.program("gitea-runner"), programs.gitea("1.25")
        with (
            tempfile.TemporaryFile("w") as logs,
            redirect_stdout(logs),
            running_host() as host,
            running_gitea(PRIVATE_HOOKS, binary=server, host=GATEWAY) as gitea,
        ):
            return [
                r for case in cases for r in asyncio.run(_case(case, rounds, gitea, runner, host))
            ]
    except pytest.skip.Exception as missing:
        return [Result("From queued to the first step", f"not measured: {missing}")]


async def _case(case, rounds, gitea, runner, host):
    async with AsyncExitStack() as stack:
        return await CASES[case](await Bench(stack, gitea, runner, host).open(), rounds)


class Bench:
    def __init__(self, stack, gitea, runner, host):
        self.stack, self.gitea, self.runner, self.host = stack, gitea, runner, host
        self.mirror = Mirror()
        self.told = []  # the times that steps have reported

    async def open(self):
        self.mirror.url = await self.stack.enter_async_context(serving(self.mirror.serve))
        self.url = await self.stack.enter_async_context(serving(self._hear))
        return self

    async def _hear(self, request):
        self.told.append(float(request.match_info["path"]))
        return web.Response()

    def _new_repo(self):
        tell = f"curl -fsS {self.url}/$(date +%s.%N)"
        repo = GiteaRepo(self.gitea, self.runner, self.host, self.mirror)
        legs = {"matrix": {"n": list(range(MATRIX))}}
        workflows = {
            "one": {"only": job(tell, LABEL)},
            "matrix": {"leg": job(f"{tell} && sleep 3", LABEL, strategy=legs)},
            "chain": {
                "first": job("sleep $(shuf -i 4000-7000 -n 1)e-3", LABEL),
                "second": job(tell, LABEL, needs=["first"]),
            },
        }
        files = {
            f".gitea/workflows/{name}.yml": json.dumps({"on": "workflow_dispatch", "jobs": jobs})
            for name, jobs in workflows.items()
        }
        commit(self.gitea, repo.name, files)
        return repo

    def _directory(self):
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory()))

    async def hostler(self, *flags):
        repo, directory = self._new_repo(), self._directory()
        flags += (f"--scope=org:{repo.owner}", *sets(forge={"runner_mirror": self.mirror.url}))
        port = free_port()
        flags += (f"--set=server.name={repo.owner}", f"--listen={port}")
        if HOOKED[0] in flags:
            url = f"http://{GATEWAY}:{port}/hooks/main"
            self.gitea.add_webhook(f"org:{repo.owner}", url, HOOK_SECRET)
        started = one_line(self.host, directory, self.gitea.url, self.gitea.token, *flags)
        repo.hostler = await self.stack.enter_async_context(started)
        return repo

    async def always_on(self, capacity=1):
        repo, directory = self._new_repo(), self._directory()
        route = f"/orgs/{repo.owner}/actions/runners/registration-token"
        token = self.gitea.api("POST", route)["token"]
        (directory / "config.yaml").write_text(json.dumps({"runner": {"capacity": capacity}}))
        env = os.environ | {"DOCKER_HOST": self.host.engine.host, "HOME": str(directory)}
        how = {"cwd": directory, "env": env, "stderr": subprocess.DEVNULL}
        label = f"--labels={LABEL}:docker://{Gitea.usual.image}"
        register = ("--no-interactive", f"--instance={self.gitea.url}", f"--token={token}", label)
        subprocess.run([self.runner, "register", *register], check=True, **how)
        process = subprocess.Popen([self.runner, "daemon", "--config=config.yaml"], **how)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return repo

    async def wait(self, repo, workflow, steps=1):
        """Run a workflow to its end. Return its last job's wait."""
        await asyncio.sleep(random.uniform(1, 2))
        self.told.clear()
        route = f"/repos/{repo.name}/actions/workflows/{workflow}.yml/dispatches"
        start = queued = time.time()
        psutil.cpu_percent()
        await asyncio.to_thread(self.gitea.api, "POST", route, {"ref": "main"})
        if workflow == "chain":
            start = await self._when("first", lambda status: status == SUCCEEDED)
            queued = await self._when("second", lambda status: status != BLOCKED)
        await until(lambda: len(self.told) == steps, "the steps", timeout=300, every=0.2)
        busy = psutil.cpu_percent() / 100
        live = (f"org:{repo.owner}", "queued", "in_progress")
        await until(lambda: not self.gitea.jobs(*live), "the run's end", timeout=300, every=0.5)
        await asyncio.sleep(steps / 2)  # for its containers to be removed
        return Wait(start, queued, max(self.told), busy)

    async def _when(self, name, condition):
        """Return when the latest job of this name has such a status. The API would cost more."""
        query = "SELECT status FROM action_run_job WHERE name = ? ORDER BY id DESC LIMIT 1"
        with closing(sqlite3.connect(self.gitea.directory / "data/gitea.db")) as db:
            await until(
                lambda: condition(*db.execute(query, [name]).fetchone()), name, 300, every=0.02
            )
        return time.time()

    async def by_turns(self, repos, rounds, *workflow):
        """Return each contender's waits, after a first job that is not counted."""
        for repo in repos:
            await self.wait(repo, "one")
        waits = [[] for _ in repos]
        for _ in range(rounds):
            await asyncio.sleep(random.uniform(0, SLOWEST_POLL))
            for repo, own in zip(repos, waits, strict=True):
                own.append(await self.wait(repo, *workflow))
        return waits

    async def compare(self, what, target, contenders, rounds, workflow, steps=1):
        """`contenders` are hostler's flags, by their description."""
        repos = [await self.hostler(*flags) for flags in contenders.values()]
        always_on = await self.always_on(capacity=steps)
        *ours, theirs = await self.by_turns([*repos, always_on], rounds, workflow, steps)
        load = f"{rounds} rounds, load {os.getloadavg()[1]:.1f}"
        results = [Result(f"{what}: the always-on runner", f"{_seconds(theirs)}; {load}")]
        if workflow == "chain":
            delay = statistics.mean(w.queued - w.start for own in (*ours, theirs) for w in own)
            results.append(Result("  until Gitea queues it, for all", f"{delay:.2f} s"))
        for name, repo, waits in zip(contenders, repos, ours, strict=True):
            share = _mean(waits) / _mean(theirs)
            measured = f"{share:.2f} of that: {_seconds(waits)}"
            results.append(Result(f"  {name}", measured, f"{target:.2f}", share <= target))
            if steps == 1:
                results.append(Result("    its parts", _parts(repo.hostler, waits)))
        return results


def _mean(waits):
    return statistics.mean(wait.end - wait.start for wait in waits)


def _seconds(waits):
    each = [wait.end - wait.start for wait in waits]
    busy = statistics.mean(wait.busy for wait in waits)
    return f"{_mean(waits):.2f} s ({min(each):.2f} to {max(each):.2f}), the host {busy:.0%} busy"


def _parts(hostler, waits):
    """Return the mean time of each part of these waits."""
    logged = [(datetime.fromisoformat(e["time"]).timestamp(), e["kind"]) for e in hostler.logged()]
    spent = Counter()
    for _, last, end, _ in waits:
        # A warm pool makes its next machine meanwhile, which this job does not wait for.
        started = next(at for at, kind in logged if kind == "runner.starting" and at > last)
        for at, kind in logged:
            if kind in PARTS and last < at <= started:
                spent[PARTS[kind]] += at - last
                last = at
        spent["runner"] += end - last
    return ", ".join(f"{part} {total / len(waits):.2f}" for part, total in spent.items())


def _contenders(*flags, at_rest=False):
    both = {"the job on its machine": (ON_MACHINE, *flags), "the job in a container": flags}
    rested = {
        "in a container, after a quiet spell": (*flags, *AT_REST),
        "the same, with a webhook": (*flags, *AT_REST, *HOOKED),
    }
    return both | (rested if at_rest else {})


async def warm(bench, rounds):
    contenders = _contenders(*WARM, at_rest=True)
    return await bench.compare("A warm machine", 1 / 3, contenders, rounds or 20, "one")


async def cold(bench, rounds):
    return await bench.compare("A cold container", 3 / 4, _contenders(), rounds or 20, "one")


async def matrix(bench, rounds):
    what, contenders = f"The last of a matrix of {MATRIX}", _contenders(f"--max-machines={MATRIX}")
    return await bench.compare(what, 0.4, contenders, rounds or 3, "matrix", MATRIX)


async def chain(bench, rounds):
    what = "The second job of a chain, from the first one's end"
    return await bench.compare(what, 1 / 3, _contenders(), rounds or 10, "chain")


async def idle(bench, rounds):
    """Each has a Gitea of its own, and a third Gitea shows what one uses unasked."""
    server = programs.gitea("1.25")
    started = (running_gitea(ACCESS_LOG, binary=server, host=GATEWAY) for _ in range(3))
    giteas = [bench.stack.enter_context(each) for each in started]
    bench.gitea = giteas[0]
    await bench.hostler()
    bench.gitea = giteas[1]
    await bench.always_on()
    await asyncio.sleep(BACKED_OFF)
    before = list(map(_used, giteas))
    await asyncio.sleep(IDLE_FOR)
    (ours, our_cpu), (theirs, their_cpu), (_, own_cpu) = (
        [(now - then) * 60 / IDLE_FOR for now, then in zip(_used(gitea), used, strict=True)]
        for gitea, used in zip(giteas, before, strict=True)
    )
    cpu = f"{our_cpu:.0f} ms against {their_cpu:.0f} ms, of which {own_cpu:.0f} ms are its own"
    requests, slack = f"{ours:.1f} against {theirs:.1f}", 60 / IDLE_FOR  # one, by where it is cut
    return [
        Result("Idle: requests in a minute", requests, "no more", ours <= theirs + slack),
        Result("Idle: Gitea's CPU time in a minute", cpu, "no more", our_cpu <= their_cpu),
    ]


def _used(gitea):
    """Return how many requests a Gitea has answered, and its CPU time in milliseconds."""
    (process,) = (p for p in psutil.Process().children() if str(gitea.directory) in p.cmdline())
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")  # finer than clock ticks
    requests = (gitea.directory / "log/access.log").read_text().count("\n")
    return requests, sum(int(each.read_text().split()[0]) for each in threads) / 1e6


CASES = {case.__name__: case for case in (idle, warm, cold, chain, matrix)}
