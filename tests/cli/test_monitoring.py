"""The metrics, and the alerts and the dashboard in deploy/ that rest on them."""

import json
import re
import shutil
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from hostler.core.events import DemandCounted, JobsHinted, SetPoolMode
from hostler.core.reports import JobReport, JobState
from hostler.core.scaling import admission
from hostler.runtime import service
from hostler.runtime.problems import RuntimeProblems
from hostler.server.app import serve
from hostler.server.metrics import Gauges
from tests.core.world import World, pool
from tests.runtime import fakes
from tests.support import ROOT, need, until

DEPLOY = ROOT / "deploy"
RULES = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
PANELS = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def promtool(*arguments, **options):
    need(shutil.which("promtool"), "promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


class Site:
    def __init__(self, runtime, http):
        self.runtime, self.http = runtime, http

    async def text(self):
        return await (await self.http.get("/metrics")).text()

    async def value(self, name, **labels):
        families = text_string_to_metric_families(await self.text())
        samples = (s for family in families for s in family.samples if s.name == f"hostler_{name}")
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    async def queue(self, *ids, **details):
        jobs = (JobReport(str(i), JobState.QUEUED, frozenset(["linux"]), **details) for i in ids)
        await self.runtime.submit(JobsHinted("main", tuple(jobs)))


@asynccontextmanager
async def site(directory, server=None, **keys):
    small = {"labels": ["linux"], "forges": ["main"], **keys}
    tables = {"pools": {"small": small}, "providers": {"box": {"kind": "fake", "price": 0.5}}}
    tables["server"] = {"listen": "127.0.0.1:0", "url": "http://127.0.0.1:1", **(server or {})}
    async with (
        serve(fakes.config(directory, **tables)) as running,
        aiohttp.ClientSession(running.url) as http,
    ):
        await until(lambda: "demand" in running.runtime.setup.forges["main"].calls, every=0.001)
        yield Site(running.runtime, http)


async def test_a_planner_that_overlooks_jobs_shows_as_a_stall_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(admission, "open_in_turn", lambda *_: None)
    async with site(tmp_path) as hostler:
        await hostler.queue(1, 2)
        assert await hostler.value("pool_stalled_jobs", pool="small") == 2
        await hostler.runtime.submit(SetPoolMode("small", "paused"))
        assert await hostler.value("pool_stalled_jobs") == 0


async def test_jobs_at_the_cap_wait_and_cost_but_are_not_stalled(tmp_path):
    async with site(tmp_path, max_machines=2) as hostler:
        assert await hostler.value("pool_oldest_wait_seconds") == 0
        assert 'hostler_job_wait_seconds_count{forge="main"} 0.0' in await hostler.text()
        await hostler.queue(1, 2, 3)
        assert await hostler.value("pool_stalled_jobs") == 0
        assert await hostler.value("pool_hourly_cost") == 1
        first = await hostler.value("pool_oldest_wait_seconds")
        assert 0 < first < await hostler.value("pool_oldest_wait_seconds")


async def test_a_machine_that_never_boots_is_a_problem_that_has_an_alert(tmp_path):
    async with site(tmp_path, boot_timeout="10ms") as hostler:
        await hostler.queue(1)
        await until(lambda: hostler.value("problems", kind="boot"), "the problem", every=0.01)
    assert "boot" in re.split(r"\W", RULES["HostlerMachinesFailing"])


def test_a_count_of_5_that_no_runner_gets_is_a_problem_that_has_an_alert():
    world = World(pool(idle_time=0))
    world.tell(DemandCounted("main", {frozenset(["linux"]): 5}))
    world.wait(3600)
    runtime = world.as_runtime()
    runtime.caches = SimpleNamespace(reports=dict)
    runtime.problems = RuntimeProblems()
    gauges = Gauges(runtime)
    samples = {gauge.name: gauge.samples for gauge in gauges.collect()}
    assert [sample.labels for sample in samples["hostler_problems"]] == [{"kind": "unserved"}]
    assert 'kind="unserved"' in RULES["HostlerJobsNotTaken"]
    assert [sample.value for sample in samples["hostler_pool_stalled_jobs"]] == [0]
    assert [sample.labels["cause"] for sample in samples["hostler_pool_waiting_jobs"]] == [
        "not_given"
    ]


async def test_no_job_and_no_machine_adds_a_series(tmp_path):
    async with site(tmp_path) as hostler:
        await hostler.queue("job-seven", repo="acme/private", name="<script>")
        (machine,) = hostler.runtime.core.state.machines
        text = await hostler.text()
    assert not re.search(f"job-seven|acme|<script|{machine}", text)


async def test_every_metric_is_in_the_manual_and_every_one_that_is_queried_exists(tmp_path):
    async with site(tmp_path) as hostler:
        served = set(re.findall(r"^# TYPE hostler_(\w+)", await hostler.text(), re.MULTILINE))
    served = {name for name in served if not name.endswith("_seconds_created")}
    manual = set(re.findall(r"`(\w+)`", (ROOT / "docs/operating/monitoring.md").read_text()))
    assert {name for name in served - manual if not name.endswith("_created")} == set()
    queried = re.findall(r"hostler_(\w+)", " ".join([*RULES.values(), *QUERIES]))
    assert {name.removesuffix("_bucket") for name in queried} <= served


async def test_old_history_goes_while_hostler_runs_and_what_is_alive_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "FIRST_PRUNE", 0.0)
    monkeypatch.setattr(service, "PRUNE_INTERVAL", 0.01)
    async with site(tmp_path, {"history": "50ms"}) as hostler:
        history = hostler.runtime.store.history
        await hostler.queue(1, 2)
        await hostler.runtime.submit(JobsHinted("main", (JobReport("2", JobState.DONE),)))
        await until(lambda: not history.decisions(job="main/1"), "the decisions to be forgotten")
        assert history.record("job", "main/1").state == "queued"


@pytest.mark.slow
async def test_promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries(tmp_path):
    async with site(tmp_path) as hostler:
        await hostler.queue(1)
        promtool("check", "metrics", input=await hostler.text())
    promtool("check", "config", DEPLOY / "prometheus.yml")
    promtool("test", "rules", DEPLOY / "alerts.test.yml")
    assert set(re.findall(r"alertname: (\w+)", (DEPLOY / "alerts.test.yml").read_text())) == {
        *RULES
    }
    queries = (query.replace("$__rate_interval", "1m") for query in QUERIES)
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yml")
