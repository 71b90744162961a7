"""The advice of `hostler sizes`, from made-up histories."""

import asyncio
import json
import re
import time
from dataclasses import replace
from itertools import count
from math import inf

import pytest
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from hostler.cli import main
from hostler.core.engine import Step
from hostler.core.model.reasons import NO_MESSAGE
from hostler.core.model.records import Cleanup, Job, Runner, RunnerState
from hostler.core.reports import JobState, Origin, Usage
from hostler.core.shapes import Amounts, ShapeRules, parse
from hostler.core.sizes import GB, Catalog, Size
from hostler.core.spec import PoolSpec, Source, Spec
from hostler.sizing import runs
from hostler.sizing.pools import Pools
from hostler.sizing.report import report
from hostler.store import Store
from hostler.store.batch import Batch
from tests.providers.hetzner.fake import TOKEN, Project

NUMBERS = count()
WIDE = ShapeRules(cpu=Amounts(min=1, max=64), ram=Amounts(min=0.5, max=256))
HAS = Size(cpu=4, ram=16)


def ran(times=5, *, cpus=2.0, peak=12.0, seconds=600.0, size=HAS, killed=False, **fields):
    """Records of runs that used `cpus` on average, and `peak` GB."""
    of_runner = {key: fields.pop(key) for key in ("price", "shape", "usage") if key in fields}
    of_job = {"labels": frozenset({"linux"}), "origin": Origin.REPOSITORY, "name": "build"}
    of_job |= {"conclusion": "failure" if killed else "success", "repo": "acme/app", **fields}
    usage = Usage(seconds, cpus * seconds, int(peak * GB), GB, int(killed))
    records = []
    for number in (next(NUMBERS) for _ in range(times)):
        at, name = time.time() - 1e5 + number, f"r{number}"
        runner = Runner(name, "main", "small", RunnerState.FINISHED, at, NO_MESSAGE, at)
        runner = replace(runner, provider="box", size=size, out_of_memory=killed, usage=usage)
        job = Job(f"main/{number}", "main", str(number), JobState.DONE, at, at, live=False)
        records.append(replace(runner, cleanup=Cleanup.DONE, **of_runner))
        records.append(replace(job, runner=name, workflow="ci.yml", started_at=at, **of_job))
    return records


def advised(records, rules=WIDE, catalog=None, source=None, fixed=(), **pool):
    small = PoolSpec("small", (source or Source("box"),), shapes=rules, labels=("linux",), **pool)
    spec = Spec({}, {}, {"small": small})
    pools = Pools(spec, {("small", "box"): catalog} if catalog else {}, frozenset(fixed))
    return report(runs.gather(records, records), pools)


def only(*given, **keys):
    (job,) = advised(*given, **keys).jobs
    return job


@pytest.mark.parametrize(
    ("records", "label"),
    [
        (ran(), ""),
        (ran(peak=2.5), "linux/ram=4"),
        (ran(peak=1) + ran(1, peak=5), "linux/ram=8"),
        (ran(peak=15), "linux/ram=24"),
        (ran(1, killed=True), "linux/ram=32"),
        (ran(peak=1) + ran(1, killed=True), "linux/ram=32"),
        (ran(cpus=3.8), "linux/cpu=8"),
        (ran(cpus=3.8, seconds=20), ""),
        (ran(cpus=0.2), "linux/cpu=1"),
        (ran(cpus=0.2) + ran(1, cpus=0.9), "linux/cpu=2"),
        (
            ran(cpus=0.2, peak=1, labels=frozenset({"big/cpu=4/ram=16/disk=50", "self-hosted"})),
            "big/cpu=1/ram=1.5/disk=50",
        ),
    ],
)
def test_the_label_follows_what_the_job_uses(records, label):
    job = only(records, replace(WIDE, disk=Amounts(max=100)))
    assert (job.label, job.verdict) == (label, "change" if label else "fits")


def test_four_runs_are_too_few():
    job = only(ran(4, peak=1))
    assert (job.verdict, job.label, job.uses.ram) == ("too_few_runs", "", 1)


def test_only_whole_measured_runs_of_the_repositorys_own_code_count():
    records = ran(2, peak=1, labels=frozenset({"old"})) + ran()
    records += ran(3, killed=True, origin=Origin.PULL_REQUEST)
    records += ran(1, peak=16, origin=Origin.UNKNOWN) + ran(4, peak=0.1, conclusion="cancelled")
    records += ran(5, usage=Usage(9.0)) + ran(6)[1::2]
    advice = advised(records)
    assert [(job.runs, job.verdict) for job in advice.jobs] == [(5, "fits")]
    assert advice.left_out == {
        runs.UNKNOWN_ORIGIN: 1,
        runs.RELABELLED: 2,
        runs.PULL_REQUEST: 3,
        runs.CUT_SHORT: 4,
        runs.NOT_MEASURED: 5,
        runs.NOT_OURS: 6,
    }


@pytest.mark.parametrize(
    ("rules", "records", "label"),
    [
        (ShapeRules(ram=Amounts((2, 10, 20))), ran(peak=3, cpus=0.1), "linux/ram=10"),
        (ShapeRules(ram=Amounts((2, 10, 20))), ran(1, killed=True), "linux/ram=20"),
        (ShapeRules(ram=Amounts((2, 16))), ran(1, killed=True), ""),
        (ShapeRules(ram=Amounts((32, 64))), ran(peak=1), ""),
        (ShapeRules(cpu=Amounts(max=6)), ran(cpus=4, peak=1), "linux/cpu=6"),
        (ShapeRules(arch=("x64",)), ran(peak=1), ""),
        (
            ShapeRules(menu=tuple(map(parse, ("cpu=1/ram=4", "cpu=4/ram=8", "cpu=4/ram=4/gpu=1")))),
            ran(peak=1),
            "linux/cpu=4/ram=8",
        ),
    ],
)
def test_no_label_is_given_that_the_pool_would_refuse(rules, records, label):
    job = only(records, rules)
    assert (job.label, job.verdict) == (label, "change" if label else "no_label")


def test_with_scale_sets_only_the_menu_is_offered():
    rules, offers = replace(WIDE, menu=(parse("ram=8"),)), {"linux/ram=8": {"main": frozenset()}}
    assert only(ran(peak=1), rules, menu_offers=offers).label == "linux/ram=8"


@pytest.mark.parametrize("keys", [{"slots": 2, "max_uses": 0}, {"fixed": ["box"]}])
def test_where_no_label_could_help_it_says_why(keys):
    job = only(ran(peak=1), **keys)
    assert (job.verdict, job.label, len(job.reasons)) == ("no_label", "", 2)


def test_a_job_that_hostler_has_grown_is_told_to_ask_for_that():
    small = Size(cpu=4, ram=8)
    job = only(ran(1, killed=True, size=small) + ran(2, peak=9, shape="ram=16"))
    assert (job.label, job.replaces) == ("linux/ram=16", "linux")


@pytest.mark.parametrize(
    ("times", "peak", "verdict", "label"),
    [(2, 1, "too_few_runs", ""), (5, 12, "fits", ""), (5, 1, "change", "linux/ram=4")],
)
def test_a_kill_from_before_the_pool_had_more_only_sets_a_floor(times, peak, verdict, label):
    job = only(ran(1, killed=True, size=Size(cpu=4, ram=2)) + ran(times, peak=peak))
    assert (job.verdict, job.label) == (verdict, label)
    assert "it has run out of memory" not in job.reasons


def test_a_job_that_landed_on_another_jobs_grown_machine_keeps_its_label():
    job = only(ran() + ran(1, shape="ram=32", size=Size(cpu=4, ram=32)))
    assert (job.verdict, job.has.ram) == ("fits", 16)


def test_money_comes_from_the_catalogue_and_a_type_must_really_be_smaller():
    types = Size("s", 2, 4, inf, price=0.1), Size("l", 4, 16, inf, price=0.4)
    catalog = Catalog(types[1], types)
    job = only(ran(6, cpus=0.2, peak=1, size=types[1], price=0.4), catalog=catalog)
    assert (job.gets.name, job.saving.money, job.saving.scaled) == ("s", pytest.approx(0.3), False)
    assert only(ran(peak=1, size=types[1], price=0.4), catalog=catalog).verdict == "no_label"


@pytest.mark.parametrize(
    ("source", "price", "money", "scaled"),
    [
        (Source("box", cpu_price=0.1, ram_price=0.01), 0.56, 0.08, False),
        (Source("box", price=0.6), 0.6, 0.1, True),
        (Source("box"), 0.0, None, False),
    ],
)
def test_without_a_catalogue_the_price_is_worked_out_or_scaled(source, price, money, scaled):
    saving = only(ran(6, peak=6, price=price), source=source).saving
    assert (saving.money, saving.scaled) == (pytest.approx(money), scaled)
    assert (saving.cpu_hours, saving.gb_hours) == (0, 8)


def test_the_time_that_other_cpus_make_is_bounded_by_the_time_that_all_were_busy():
    assert only(ran(cpus=3.6)).saving.seconds_a_run == pytest.approx(270)
    assert only(ran(cpus=0.2)).saving.seconds_a_run == pytest.approx(-90)


CONFIG = """
[forges.main]
kind = "gitea"
url = "http://127.0.0.1:9"
scope = "org:acme"
token = "env:SIZES_TOKEN"
[providers.box]
kind = "docker"
host = "unix://{}/none.sock"
[pools.small]
labels = ["linux"]
forges = ["main"]
"""


@pytest.fixture
def sizes(tmp_path):
    """Runs the command on a state that is open, as under a running hostler."""
    (config := tmp_path / "hostler.toml").write_text(CONFIG.format(tmp_path))
    store = Store.open(str(tmp_path / "hostler.db"))

    def run(records, *words, token="t0ken-t0ken"):
        store.commit(Batch.of(Step(time.time(), records, [], [], inf)))
        words = ["-c", str(config), "sizes", *words]
        done = CliRunner().invoke(main, words, env={"SIZES_TOKEN": token})
        assert done.exit_code == 0, done.output
        return done.output

    yield run
    store.close()


def test_the_command_gives_the_config_for_its_labels_and_keeps_a_forges_text_inert(sizes):
    records = ran(peak=1, cpus=0.2) + ran(1, killed=True, name="\x1b[2J[bold]test\nx")
    records += ran(2, origin=Origin.PULL_REQUEST) + ran(2, name="lint") + ran(name="e2e")
    shown = sizes(records)
    assert shown.index("[bold]test x") < shown.index("linux/cpu=1/ram=1.5") and "\x1b" not in shown
    assert "[pools.small.shapes]\ncpu = [1]\nram = [1.5, 32]\n" in shown
    assert "Frees 2.5 CPU-hours" in shown and "(too few runs to tell)" in shown
    assert "Left out 2 runs: from a pull request." in shown
    assert "cannot read the catalogue of box" in shown


def test_without_the_configs_secrets_it_says_that_the_labels_are_unchecked(sizes):
    records = ran(peak=1) + ran(repo="acme/other")
    answer = json.loads(sizes(records, "--json", "--repo", "ACME/app", token=None))
    assert [job["label"] for job in answer["jobs"]] == ["linux/ram=1.5"]
    assert "not checked" in answer["notes"][0]


async def test_the_command_takes_a_type_and_its_price_from_the_providers_catalogue(sizes, tmp_path):
    async with TestServer(Project().app) as cloud:
        box = f'kind = "hetzner"\ntoken = "{TOKEN}"\nendpoint = "{cloud.make_url("/v1")}"\n'
        box += 'image = "debian-13"\nserver_types = "cpx32"\n'
        config = re.sub('kind = "docker".*?sock"\n', box, CONFIG, flags=re.DOTALL)
        config += "shapes = { cpu = [2, 4], ram = [4, 8] }\n"
        (tmp_path / "hostler.toml").write_text(config)
        records = ran(6, cpus=0.2, peak=1, size=Size("cpx32", 4, 8), price=0.02)
        shown = await asyncio.to_thread(sizes, records)
    assert "linux/cpu=2/ram=4" in shown and "Gets cx23. Saves 0.0100 over these runs." in shown
    assert "Note" not in shown and "[pools" not in shown


def test_an_empty_history_is_no_error(sizes):
    assert sizes([]) == "Learned from 0 runs of 0 jobs.\n"
