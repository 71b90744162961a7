"""`hostler replay`, and the accounts behind it."""

import csv
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.traces.replay.specs import DEFAULT_POOL, Fleet, one_pool
from hostler.traces.trace_file import TraceJob, save_trace
from tests.traces.replay import traces
from tests.traces.replay.traces import DAY, MONDAY, in_order, play

JOBS = [
    TraceJob(MONDAY + 1000, 100, ("Linux",), "2"),
    TraceJob(MONDAY, 200, ("linux",), "1"),
    TraceJob(MONDAY + 1010, 100, ("linux",), "2"),
    TraceJob(MONDAY + 2000, 40, ("mac",), "3"),
]
CONFIG = """
[server]
url = "http://127.0.0.1:8470"
[forges.main]
kind = "gitea"
url = "http://127.0.0.1:3000"
scope = "org:acme"
token = "a-token"
[providers.box]
kind = "local"
price = 36
[pools.small]
labels = ["linux"]
forges = ["main"]
"""


@pytest.fixture
def hostler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_trace(JOBS, tmp_path / "t.csv")

    def run(line, config=None):
        if config is not None:
            (tmp_path / "c.toml").write_text(CONFIG + config)
            line = f"-c c.toml {line}"
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in line else result

    return run


def test_with_no_spares_every_job_waits_one_boot_and_nothing_is_idle(hostler):
    report = hostler("replay t.csv --boot 24s --price 3600 --json")
    assert (report["jobs"], report["mean_wait_s"], report["p95_wait_s"]) == (4, 24, 24)
    assert (report["idle_machine_hours"], report["cost"]) == (0, 440 + 4 * (24 + 10))


def test_the_figures_and_the_machines_file_tell_the_same_story(hostler, tmp_path):
    report = hostler("replay t.csv --min-idle 1 --machines m.csv --json")
    header, *rows = csv.reader((tmp_path / "m.csv").read_text().splitlines())
    assert header == ["created_s", "ready_s", "started_s", "deleted_s", "job_row"]
    assert sorted(map(",".join, rows)) == [
        "0,60,1000,1110,0",
        "0,60,60,270,1",
        "1000,1060,1060,1170,2",
        "1010,1070,2000,2050,3",
        "2000,,,2050,",
    ]
    assert (report["mean_wait_s"], report["runs"]) == ((60 + 0 + 50 + 0) / 4, 3)
    assert report["mean_run_wait_s"] == pytest.approx((60 + 50 + 0) / 3, abs=0.001)
    assert report["idle_machine_hours"] == pytest.approx((940 + 930 + 50) / 3600, abs=1e-4)


def test_a_runs_time_is_reported_in_text_and_json(hostler):
    report = hostler("replay t.csv --closed-loop --blocked-jobs --json")
    assert (report["p95_run_time_s"], report["mean_run_delay_s"]) == (260, 60)
    assert "mean 176.7 s, p95 260 s (start to end)" in hostler("replay t.csv").stdout


def test_learning_time_is_left_out(hostler):
    report = hostler("replay t.csv --min-idle 1 --learn 1500s --json")
    assert (report["jobs"], report["mean_wait_s"]) == (1, 0)
    assert report["idle_machine_hours"] == pytest.approx((500 + 50) / 3600, abs=1e-4)


def test_a_poll_and_a_runners_start_add_to_the_wait(hostler):
    report = hostler("replay t.csv --poll 300s --start-time 5s --json")
    assert report["max_wait_s"] == 200 + 60 + 5


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", {"jobs": 3, "jobs_elsewhere": 1, "cost": 6.1}),
        ("max_machines = 1", {"max_wait_s": 60 + 100 + 10 + 60 - 10}),
        ("max_uses = 0\nwarm.idle_time = '1h'", {"machines": 2, "mean_wait_s": 40}),
        ("slots = 2\nmax_uses = 2\nwarm.idle_time = 0", {"machines": 2, "jobs": 3}),
        ("max_job_time = '150s'", {"killed_jobs": 1}),
        ("daily_budget = 0.5", {"jobs": 3, "max_wait_s": 86400 - 1000 + 60}),
        ("max_machines = 0", {"jobs": 0, "jobs_unserved": 3}),
    ],
)
def test_a_config_brings_its_labels_limits_and_prices(hostler, config, expected):
    report = hostler("replay t.csv --json", config)
    assert {key: report[key] for key in expected} == pytest.approx(expected, abs=0.01)


def test_a_flag_replaces_the_warm_rule_of_one_pool(hostler):
    config = 'warm.min_idle = 3\n[pools.mac]\nlabels = ["mac"]\nforges = ["main"]'
    assert hostler("replay t.csv --json", config)["pools"]["mac"]["mean_wait_s"] == 60
    assert hostler("replay t.csv --pool mac --min-idle 1 --json", config)["mean_wait_s"] == 0
    assert "Pool mac: 1 jobs" in hostler("replay t.csv", config).stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("replay none.csv", "none.csv: cannot be read"),
        ("replay t.csv --boot soon", "must be a duration"),
        ("replay t.csv --wait-cost nan", "must be a number"),
        ("replay t.csv --learn 7d", "the trace spans only"),
        ("replay t.csv --pool big", 'no pool "big"'),
        ("replay t.csv --machines t.csv", "is the trace itself"),
        ("replay t.csv --machines no/m.csv", "no/m.csv: cannot be written"),
        ("tune t.csv -o no/r.html", "no/r.html: cannot be written"),
    ],
)
def test_bad_usage_exits_2_and_says_why(hostler, line, message):
    result = hostler(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_small_pool_waits_one_poll_and_one_boot_whenever_its_cap_has_room():
    jobs = traces.small_pool_week()[:138]
    ledger = traces.play(jobs, fleet=one_pool(traces.SMALL_CAP), **traces.SMALL_POOL)
    waits = traces.waits_with_room(ledger, traces.SMALL_CAP)
    assert len(waits) > 120
    assert 24 < max(waits) <= 24 + 10


@pytest.mark.parametrize("calls_home", [True, False])
def test_polls_in_years_with_no_job_cost_nothing_and_keep_their_beat(calls_home):
    spec, steps = one_pool().spec, []
    pools = {DEFAULT_POOL: replace(spec.pools[DEFAULT_POOL], calls_home=calls_home)}
    fleet = Fleet(replace(spec, pools=pools), takes_all=True)

    def watch(step):
        steps.append(step)
        assert len(steps) < 1000

    jobs = in_order([TraceJob(MONDAY, 60), TraceJob(MONDAY + 4 * 365 * DAY + 1, 60)])
    last = play(jobs, fleet=fleet, poll=10, watch=watch).jobs[-1]
    assert last.started - last.job.queued_at == 9 + 60


def test_jobs_on_a_server_that_is_rebuilt_for_each_are_billed_one_hour():
    fleet, jobs = one_pool(), in_order([TraceJob(MONDAY + 600 * n, 100) for n in range(4)])
    for can_rebuild, hours in ((False, 4), (True, 1)):
        keys = {"billing_period": 3600, "can_rebuild": can_rebuild}
        providers = {name: replace(each, **keys) for name, each in fleet.spec.providers.items()}
        hourly = replace(fleet, spec=replace(fleet.spec, providers=providers))
        assert play(jobs, fleet=hourly).figures().machine_hours == hours


SHAPED = """shapes.cpu = [1, 2]
[providers.sized]
kind = "{kind}"
cpu_price = 3600
max_cpus = {cap}
"""


def replay_shapes(hostler, tmp_path, kind="local", cap=100, more=""):
    labels = ("linux/cpu=1", "linux/cpu=2", "linux/cpu=64")
    save_trace([TraceJob(MONDAY, 100, (label,)) for label in labels], tmp_path / "t.csv")
    config = 'providers = ["sized"]\n' + SHAPED.format(kind=kind, cap=cap) + more
    return lambda words="--json": hostler(
        f"replay t.csv --boot 20s --delete-time 0s {words}", config
    )


def test_each_shape_gets_its_own_machine_at_its_own_price(hostler, tmp_path):
    report = replay_shapes(hostler, tmp_path)()
    assert (report["jobs"], report["jobs_elsewhere"], report["max_wait_s"]) == (2, 1, 20)
    assert report["cost"] == (1 + 2) * 120


def test_shapes_wait_for_each_other_under_a_cap_in_cpus(hostler, tmp_path):
    assert replay_shapes(hostler, tmp_path, cap=2)()["max_wait_s"] == 140


def test_a_provider_that_cannot_be_asked_is_taken_to_make_any_size(hostler, tmp_path):
    replay = replay_shapes(hostler, tmp_path, "docker", more=f'host = "unix://{tmp_path}/no"\n')
    assert replay()["cost"] == (1 + 2) * 120
    assert "cannot read the catalogue of sized for pool small" in replay("").stderr
