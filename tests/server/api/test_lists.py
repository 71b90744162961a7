"""`hostler jobs` and `hostler leases`, against a hostler whose forge and guests the test plays."""

import asyncio
import json
import shlex
from dataclasses import replace

import aiohttp
import pytest
from click.testing import CliRunner

from hostler import Client
from hostler.cli import main
from hostler.core.events import GuestSeen, JobsHinted, RunnerReported
from hostler.core.reports import JobReport, JobState
from hostler.server.api import listing
from hostler.server.app import serve
from tests.runtime import fakes
from tests.support import until

ADMIN, TEAM = "the-administrators-token", "the-teams-token"
POOLS = {name: {"labels": [name], "forges": ["main"]} for name in ("small", "big")}


class Site:
    def __init__(self, running):
        self.url, self.runtime = running.url, running.runtime
        self.state = self.runtime.core.state

    async def hint(self, *reports):
        await self.runtime.submit(JobsHinted("main", reports))
        await until(lambda: self.runtime._control_loop.idle)

    async def start(self, report):
        """Queue the job, and have a runner take it. Return its report and that runner."""
        await self.hint(report)
        known = set(self.state.runners)
        await until(lambda: any(m.state == "booting" for m in self.state.machines.values()))
        await self.runtime.submit(GuestSeen(list(self.state.machines)[-1]))
        (name,) = await until(lambda: self.state.runners.keys() - known)
        runner = self.state.runners[name]
        await until(lambda: runner.state == "starting")
        await self.runtime.submit(RunnerReported(runner.machine, runner.id, True))
        await self.hint(report := replace(report, state=JobState.RUNNING, runner=name))
        return report, runner

    async def cli(self, line, token=ADMIN):
        words = [*shlex.split(line), "--url", self.url]
        return await asyncio.to_thread(
            CliRunner().invoke, main, words, env={"HOSTLER_TOKEN": token}, catch_exceptions=False
        )

    async def states(self, line, token=ADMIN):
        result = await self.cli(f"{line} --json", token)
        assert result.exit_code == 0, result.output
        rows = json.loads(result.stdout)[line.split()[0]]
        return {row.get("key") or row["id"].removeprefix("main/"): row["state"] for row in rows}


@pytest.fixture
async def site(tmp_path):
    tokens = {"team": {"token": TEAM, "pools": ["small"]}}
    server = {
        "listen": "127.0.0.1:0",
        "url": "http://127.0.0.1:1",
        "token": ADMIN,
        "tokens": tokens,
    }
    async with serve(fakes.config(tmp_path, server=server, pools=POOLS)) as running:
        yield Site(running)


def job(ref, label, **more):
    return JobReport(ref, JobState.QUEUED, frozenset({label}), **more)


async def test_jobs_are_told_apart_filtered_and_kept_from_other_pools_tokens(site):
    assert "no_pool" not in (await site.cli("status")).stdout
    failing, _ = await site.start(job("1", "small", repo="acme/app"))
    await site.hint(replace(failing, state=JobState.DONE, conclusion="failure"))
    _, runner = await site.start(job("2", "big", repo="acme/web"))
    await site.runtime.submit(RunnerReported(runner.machine, runner.id, True, 137))
    await site.hint(job("3", "mac", name="\x1b[2J[red]"), job("4", "small", repo="labs/app"))
    everything = {"1": "failed", "2": "lost", "3": "no_pool", "4": "queued"}
    assert await site.states("jobs") == everything
    for flags, shown in {
        "--state failed,lost": "12",
        "--state no-pool": "3",
        "--pool small": "14",
        "--repo 'ACME/*'": "12",
        "--label Small --forge main --since 1h": "14",
        "--forge other": "",
        "--older-than 1h": "",
    }.items():
        assert await site.states(f"jobs {flags}") == {name: everything[name] for name in shown}
    assert await site.states("jobs", TEAM) == {"1": "failed", "4": "queued"}
    assert "limited to these pools" in (await site.cli("jobs --pool big", TEAM)).stderr
    assert "`hostler jobs --state no_pool`" in (await site.cli("status")).stdout
    table = await site.cli("jobs")
    assert "[red]" in table.stdout and "\x1b" not in table.stdout and table.stderr == ""


async def test_a_list_says_when_it_has_stopped_short(site, monkeypatch):
    monkeypatch.setattr(listing, "_BATCH", 1)
    monkeypatch.setattr(listing, "MAX_SEARCHED", 10)
    for number in range(12):
        await site.hint(queued := job(str(number), "mac", repo=f"acme/{number}"))
        await site.hint(replace(queued, state=JobState.DONE, conclusion="cancelled"))
    assert len(await site.states("jobs --limit 9")) == 9
    assert await site.states("jobs --repo acme/2") == {"2": "cancelled"}
    for flags in ("--limit 9", "--repo acme/0"):
        assert "there may be more" in (await site.cli(f"jobs {flags}")).stderr


async def test_leases_are_listed_with_how_they_ended_and_only_for_their_pools_token(site):
    await site.hint(job("1", "big"))
    async with Client(site.url, ADMIN) as client:
        for pool, key in (("small", "ours"), ("big", "theirs"), ("small", "over")):
            await client.pool(pool).reserve(key)
        await client.pool("small").unreserve("over")
        assert await site.states("leases") == {"ours": "reserved", "theirs": "reserved"}
        assert await site.states("leases --state released") == {"over": "released"}
        assert await site.states("leases --key th") == {"theirs": "reserved"}
        assert [*(await site.states("leases --forge main")).values()] == ["waiting"]
        own = await site.states("leases --ended --runners", TEAM)
        assert own == {"ours": "reserved", "over": "released"}
        assert "a runner of main" in (await site.cli("leases --runners")).stdout


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("jobs?state=faild", 'did you mean "failed"'),
        ("jobs?limit=1001", "from 1 to 1000"),
        ("jobs?since=nan", "since must be a number"),
        ("leases?ended=yes", "true or false"),
    ],
)
async def test_a_bad_filter_is_refused_with_its_cause(site, query, said):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {ADMIN}"}) as http:
        reply = await http.get(f"{site.url}/api/v1/{query}")
        assert reply.status == 400 and said in (await reply.json())["message"]
