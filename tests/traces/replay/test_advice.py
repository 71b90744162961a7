"""What `hostler tune` starts from, what it recommends, and whether its lines can be pasted."""

import json
import shlex
import tomllib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.config import parse
from hostler.core.model.reasons import NO_MESSAGE
from hostler.core.model.records import Job, Machine, MachineState
from hostler.core.reports import JobState
from hostler.core.spec import WarmRule, WarmSpec
from hostler.store import Store
from hostler.store.batch import Batch
from hostler.store.codec import encode, kind_of
from hostler.traces.replay import advice
from hostler.traces.replay.settings import Setting
from hostler.traces.replay.tuning import Point
from hostler.traces.trace_file import TraceJob, save_trace
from tests.traces.replay.test_replay import CONFIG
from tests.traces.replay.traces import MONDAY, in_order, play

SPARSE = in_order([TraceJob(MONDAY + 300 * n, 20, ("linux",)) for n in range(6)])
BURST = in_order([TraceJob(MONDAY + n, 700, ("linux",)) for n in range(6)])
NO_SECRET = CONFIG.replace("a-token", "ENV: NOT_SET_HERE")
OTHER_POOL = '[pools.mac]\nlabels = ["mac"]\nforges = ["main"]\n'


@pytest.fixture
def hostler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, jobs=SPARSE):
        save_trace(jobs, tmp_path / "t.csv")
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


def tune(hostler, flags="", jobs=SPARSE):
    return json.loads(hostler(f"tune t.csv -j1 --points 2 --json {flags}", jobs).stdout)


@pytest.mark.slow
def test_the_hint_of_an_export_leads_to_the_measured_boot_time_and_the_busiest_pool(hostler):
    Path("etc").mkdir()
    Path("etc/my ci.toml").write_text(NO_SECRET.replace("[pools", f"{OTHER_POOL}[pools"))
    gone = MachineState.GONE
    machines = [
        Machine(f"m{n}", pool, "box", gone, MONDAY, NO_MESSAGE, MONDAY, ready_at=MONDAY + boot)
        for n, (pool, boot) in enumerate([("small", 2), ("small", 2.3), ("small", 9), ("mac", 80)])
    ]
    ended = {"labels": frozenset({"linux"}), "started_at": MONDAY, "live": False}
    job = Job("main/1", "main", "1", JobState.DONE, MONDAY + 9, MONDAY, **ended)
    records = tuple((kind_of(each), False, encode(each)) for each in (*machines, job))
    with closing(Store.open("etc/hostler.db")) as store:
        store.commit(Batch(MONDAY, records, ()))
    said = hostler("trace export -c 'etc/my ci.toml' -o own.csv --since 2000-01-01").stderr
    text = hostler(said.partition("Next: hostler ")[2] + " -j1 --points 2").stdout
    assert "boot in 2.3 s, as hostler measured on the pool's last 3 machines" in text
    assert "[pools.small.warm]" in text and "The history is too short" in text
    given = tune(hostler, "-c 'etc/my ci.toml' --boot 7s")
    assert (given["boot_s"], given["boot_measured"]) == (7, False)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (None, "One pool of single-use machines is assumed"),
        (CONFIG, "hostler has measured none of this pool"),
        (CONFIG + "nonsense = 1", "The config is not used"),
        (CONFIG.replace("linux", "mac"), "No pool of hostler.toml has the labels"),
    ],
)
def test_it_says_what_it_assumes(config, said, hostler):
    if config:
        Path("hostler.toml").write_text(config)
    text = hostler("tune t.csv -j1 --points 2").stdout
    assert said in text and "boot in 60 s, which is assumed" in text


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--no-config", "--no-config --pool small"])
def test_the_lines_of_every_point_give_the_users_own_pool_that_setting(flags, hostler, tmp_path):
    config = CONFIG.replace("price = 36", "max_machines = 2")
    Path("hostler.toml").write_text(config)
    jobs = in_order(
        [job._replace(queued_at=job.queued_at + n * 86400) for job in SPARSE for n in (0, 1)]
    )
    report = tune(hostler, flags, jobs)
    assert {point["policy"] for point in report["points"]} >= {"fixed", "wait_cost", "scheduled"}
    for point in report["points"]:
        assert list(parse(tomllib.loads(config + point["config"]), tmp_path).pools) == ["small"]
    Path("hostler.toml").write_text(config + report["recommended"]["config"])
    replayed = json.loads(hostler("replay t.csv -c hostler.toml --json", jobs).stdout)
    assert replayed["mean_wait_s"] == report["recommended"]["mean_wait_s"] <= 30


@pytest.mark.parametrize(
    ("config", "cap"),
    [
        (CONFIG + "max_machines = 1\n", "pools.small.max_machines = 1"),
        (CONFIG.replace("price = 36", "max_machines = 1"), "providers.box.max_machines = 1"),
    ],
)
def test_a_cap_and_killed_jobs_are_named_as_the_cause(config, cap, hostler):
    Path("hostler.toml").write_text(config + 'max_job_time = "10m"\n')
    report = tune(hostler, jobs=BURST)
    assert report["recommended"] == report["points"][0]
    assert report["reasons"][0].startswith(f"The cap is the cause: {cap}")
    assert report["reasons"][1].startswith("6 of 6 jobs ran past")


@pytest.mark.parametrize(
    ("curve", "chosen"),
    [
        ([(24, 5), (14, 5), (3, 40)], 2),
        ([(50, 35), (9, 36), (1, 55)], 2),
        ([(30, 59.6)], 0),
    ],
    ids=["the cheapest that halves", "nearly the best", "no gain"],
)
def test_the_best_point_is_chosen_whatever_its_policy(curve, chosen):
    usual = play(SPARSE).figures()
    points = [
        Point(Setting("any", WarmRule(n)), replace(usual, idle_machine_hours=h, mean_wait_s=wait))
        for n, (h, wait) in enumerate([(0, 60), *curve])
    ]
    assert advice.best(points) is points[chosen]


def test_of_two_pools_that_fit_it_tunes_the_one_that_gets_the_jobs(hostler):
    wider = '[pools.gpu]\nlabels = ["linux", "gpu"]\nforges = ["main"]\n'
    Path("hostler.toml").write_text(CONFIG.replace("[pools", f"{wider}[pools"))
    report = tune(hostler)
    assert (report["pool"], report["points"][0]["jobs"]) == ("small", len(SPARSE))
    result = CliRunner().invoke(main, shlex.split("tune t.csv -j1 --points 2 --pool gpu"))
    assert result.exit_code == 2 and "other pools take all of the trace's jobs" in result.stderr


def test_the_lines_say_that_they_replace_even_a_warm_table_that_keeps_no_spares():
    assert Setting("fixed").config("small", WarmSpec()).startswith("# In place of")


def test_the_config_lines_keep_the_warm_keys_that_were_not_tuned():
    kept = WarmSpec(min_suspended=2, run_weight=1, next_stage=4)
    lines = Setting("wait_cost", wait_cost=5).config("small", kept).splitlines()
    assert lines[2:] == ["wait_cost = 5", "min_suspended = 2", "next_stage = 4", "run_weight = 1"]
