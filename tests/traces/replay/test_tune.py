"""`hostler tune`: its baselines, its config lines and its page."""

import json
import tomllib

import pytest
from click.testing import CliRunner
from playwright.async_api import expect

from hostler.cli import main
from hostler.config import parse
from hostler.core.spec import WarmRule, WarmSpec
from hostler.traces.replay.settings import Setting, Window
from hostler.traces.replay.specs import DEFAULT_POOL, Timing, from_config, one_pool
from hostler.traces.replay.tuning import Study, idle_hours_at
from hostler.traces.trace_file import save_trace
from tests.traces.replay.test_replay import CONFIG
from tests.traces.replay.traces import DAY, office, staged

STUDY = Study(office(9, 20, together=0.5), one_pool(), DEFAULT_POOL, Timing(), DAY)
GITLAB = Setting("gitlab", WarmRule(1, 60.0, 4.0, 3))


def best_schedule(estimator):
    return min(estimator.scheduled(), key=lambda estimate: abs(estimate.mean_wait - 10))


@pytest.mark.parametrize(
    ("estimate", "error"),
    [(lambda s: s.fixed(2), 0.001), (lambda s: s.gitlab(GITLAB), 0.01), (best_schedule, 0.05)],
    ids=["fixed", "gitlab", "scheduled"],
)
def test_a_sketch_agrees_with_the_core(estimate, error):
    hours, wait, setting = estimate(STUDY.estimator())
    figures = STUDY.measure(setting).figures
    assert (hours, wait) == pytest.approx((figures.idle_machine_hours, figures.mean_wait_s), error)


def test_hindsight_finds_the_office_hours():
    assert best_schedule(STUDY.estimator()).setting.window.period == "* 9-16 * * mon-fri"


@pytest.mark.parametrize(
    "setting",
    [
        Setting("wait_cost", wait_cost=2.5),
        Setting("scheduled", WarmRule(1), Window(22, 5, 6, 3)),
        GITLAB,
    ],
    ids=lambda setting: setting.policy,
)
def test_a_points_config_lines_give_what_was_replayed(setting, tmp_path):
    form = WarmSpec(listening=True)
    config = parse(tomllib.loads(CONFIG + setting.config("small", form)), tmp_path)
    assert from_config(config).spec.pools["small"].warm == setting.over(form)


def test_a_wait_between_two_points_costs_a_mix_of_them():
    curve = [(0, 60), (90, 50), (100, 20)]
    assert [idle_hours_at(curve, wait) for wait in (40, 20, 19)] == [50, 100, None]


def tune(directory, name, workers, *more):
    save_trace(staged(10, wave=3), directory / name)
    arguments = [str(directory / name), "-o", str(directory / "r.html"), "--points", "5", "--json"]
    result = CliRunner().invoke(
        main, ["tune", *arguments, "-j", workers, *more], catch_exceptions=False
    )
    return json.loads(result.stdout)


@pytest.mark.slow
def test_several_cores_find_the_same_as_one(tmp_path):
    report = tune(tmp_path, "t.csv", "1")
    assert tune(tmp_path, "t.csv", "2") == report
    needs = report["idle_hours_for_half_the_wait"]
    assert needs["wait_cost"] < min(needs["scheduled"], needs["gitlab"], needs["fixed"]) / 2
    assert sum(point["policy"] == "wait_cost" for point in report["points"]) == 5


@pytest.mark.slow
async def test_the_page_stands_alone_and_gives_the_config_of_any_point(tmp_path, chromium):
    name = "<!--<script><img src=x>$style.csv"
    report = tune(tmp_path, name, "1", "--run-weight", "1")
    assert "run_weight = 1\n" in report["recommended"]["config"]
    page, complaints, asked = await chromium.new_page(), [], []
    page.set_default_timeout(90_000)
    page.on("pageerror", complaints.append)
    page.on("console", complaints.append)
    page.on("request", asked.append)
    await page.goto((tmp_path / "r.html").as_uri())
    assert (await page.inner_text("#about")).startswith(name)
    assert await page.text_content("#config") == report["recommended"]["config"]
    assert await page.locator("#assumptions li").all_inner_texts() == report["assumptions"]
    assert await page.locator("#reasons li").all_inner_texts() == report["reasons"] != []
    assert await page.locator("circle").count() == len(report["points"])
    await page.select_option("#up", "mean_run_delay_s")
    await page.locator("circle").first.press("Enter")
    assert await page.text_content("#config") == report["points"][-1]["config"]
    await page.locator("tbody tr").last.focus()
    await page.locator("tbody tr").nth(-2).press("Space")
    assert await page.text_content("#config") == report["points"][-2]["config"]
    await expect(page.locator("#config")).to_be_in_viewport()
    await page.locator("tbody tr").nth(1).click()
    assert await page.text_content("#config") == report["points"][1]["config"]
    assert (complaints, len(asked)) == ([], 1)
