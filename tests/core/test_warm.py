"""The forecast in the core: what it is told, and what it keeps."""

import json

import pytest

from hostler.core import events as e
from hostler.core.accounting import routing
from hostler.core.actions import ReadDemand
from hostler.core.reports import Demand, JobReport, JobState
from hostler.core.spec import ForgeSpec, WarmRule
from hostler.core.warm import announced
from hostler.core.warm.forecast import odds, run_shares, runs
from hostler.core.warm.forecast.background import Background
from hostler.core.warm.forecast.stages import Outlook, Stage
from tests.core.world import START, World, pool

QUIET = {"poll": 1e9, "sweep_interval": 1e9}  # so that only what a test says is heard


def world_of(*pools, **forge):
    world = World(*pools or [pool(wait_cost=3)], forges=[ForgeSpec("main", **QUIET, **forge)])
    world.assigning = False
    return world


def tell(world, run, names, state, label="linux", **more):
    more = {"run": str(run), "workflow": "CI", **more}
    jobs = (JobReport(f"{run}{n}", state, frozenset([label]), name=n, **more) for n in names)
    world.tell(e.JobsHinted("main", tuple(jobs)))


def target(world):
    return world.state.pools["small"].level.create


def build(world, run, **more):
    """Begin a run, and stop 10 s short of its build's end."""
    tell(world, run, "b", JobState.QUEUED, "hosted", **more)
    tell(world, run, "b", JobState.RUNNING, "hosted", **more)
    world.wait(190)


def history(world, count, first=0, orders=("xyz",), **more):
    for run in range(first, first + count):
        build(world, run, **more)
        world.wait(10)
        tell(world, run, "b", JobState.DONE, "hosted", **more)
        for name in orders[run % len(orders)]:
            world.wait(0.1)
            tell(world, run, name, JobState.QUEUED, **more)
        world.wait(30)
        tell(world, run, "xyz", JobState.DONE, **more)
        world.wait(3000)


def memos(world):
    return {name: data for (kind, name), data in world.stored.items() if kind == "memo" and data}


def test_what_was_learned_and_a_run_under_way_outlive_a_restart():
    world = world_of()
    history(world, 4)
    tell(world, 9, "b", JobState.RUNNING, "hosted")
    world.unanswered = (ReadDemand,)  # a read would not show the build
    world.stored = {key: json.loads(json.dumps(data)) for key, data in world.stored.items()}
    world.restart()
    world.wait(160)
    assert target(world) == 0  # a boot was timed at 20 s, not the 60 s that is first assumed
    world.wait(30)
    assert target(world) == 3


def test_what_a_release_with_more_signals_had_learned_is_kept():
    world = world_of()
    history(world, 4)
    learned = world.state.forecast.pools["small"].dump()
    old = {key: value for key, value in learned.items() if key not in ("saved", "run_sizes")}

    def wider(values, extra=0.0):
        return [*values[:3], extra, *values[3:], extra, extra]

    old |= {key: learned[key] + [1.0] * 144 for key in ("arrivals", "seconds")}
    old |= {key: wider(learned[key]) for key in ("weights", "hits")}
    old["weights"][3], old["echoes"] = 0.25, [*learned["echoes"], 0.5, 0.5]
    old["products"] = wider([wider(row) for row in learned["products"]], [0.0] * 12)
    world.stored["memo", "forecast/small"]["value"] = old
    world.restart()
    restored = world.state.forecast.pools["small"].background
    assert (restored.rhythm.arrivals, restored.bursts.seen) == (learned["arrivals"], old["bursts"])
    assert sum(learned["arrivals"]) > 0 and restored.blend.hits == learned["hits"]
    fresh = Background(world.now)
    fresh.load(old)
    assert fresh.blend.weights[1] == learned["weights"][1] + 0.25


def test_a_runs_first_jobs_are_one_burst_though_they_come_over_seconds():
    world = world_of()
    tell(world, 1, "b", JobState.QUEUED, "hosted")
    for name in "xyz":
        world.wait(2)
        tell(world, 1, name, JobState.QUEUED)
    world.wait(600)
    bursts = world.state.forecast.pools["small"].background.bursts
    assert (bursts.seen[-1], len(bursts.tails[-1])) == (1, 3)


def test_a_runs_wait_is_shared_among_all_the_spares_that_it_needs():
    saved = run_shares.of_burst([1.0] * 5, ["lint", "ci", "ci", "ci", "ci"])
    assert (saved, run_shares.levelled(saved)) == ([1, 0, 0, 0, 1], [1] + [0.25] * 4)


def test_a_new_config_keeps_what_was_learned():
    world = world_of()
    history(world, 4)
    world.reconfigure(pool(wait_cost=4, max_machines=2))
    build(world, 9)
    assert target(world) == 2


def test_the_rest_of_a_wave_keeps_its_spares_while_its_webhooks_come_one_by_one():
    world = world_of()
    history(world, 10, orders=("xyz", "zyx", "yxz"))
    build(world, 11)
    world.wait(10)
    tell(world, 11, "b", JobState.DONE, "hosted")
    made, deleted = len(world.created), len(world.deleted)
    for name in "yzx":
        world.wait(0.3)  # slower than ever before
        tell(world, 11, name, JobState.QUEUED)
    assert (len(world.created), len(world.deleted)) == (made, deleted)


def test_spares_wait_a_little_for_a_run_that_is_slower_than_all_before_it():
    world = world_of()
    history(world, 4)
    build(world, 9)
    world.wait(20)
    assert target(world) == 3
    world.wait(60)
    assert target(world) == 0


def test_a_failed_parent_calls_off_its_wave():
    world = world_of()
    history(world, 4)
    build(world, 9)
    assert target(world) == 3
    tell(world, 9, "b", JobState.DONE, "hosted", conclusion="failure")
    assert target(world) == 0


def test_a_denied_repository_teaches_nothing():
    world = world_of(deny=("evil",))
    history(world, 4, repo="evil/app")
    build(world, 9, repo="evil/app")
    assert world.created == []


def test_a_job_counts_for_the_pool_that_matching_prefers():
    world = world_of(pool(labels=("linux", "gpu"), wait_cost=3), pool("plain"))
    history(world, 4)
    build(world, 9)
    assert target(world) == 0


def test_a_runs_id_stays_text_in_the_reason():
    world = world_of()
    history(world, 4)
    build(world, "\x1b[2J" + "9" * 999)
    reason = world.state.pools["small"].level.reason
    assert reason.startswith("run \\x1b[2J99") and len(reason) < 120


def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(runs, "JOBS_KEPT", 20)
    world = world_of()
    history(world, 12)
    assert [name for name in memos(world) if name.startswith("run/")] == [
        f"run/{number}" for number in range(8, 13)
    ]
    assert max(map(len, world.state.forecast.runs.examples.by_key.values())) == 5


def test_nothing_is_stored_without_wait_cost():
    world = world_of(pool())
    history(world, 2)
    assert list(memos(world)) == ["digests", "issued"]


def test_callers_are_forecast_too():
    world = World(pool(forges=(), wait_cost=20))
    for _ in range(30):
        world.tell(e.Acquire("small", "key", ttl=600.0))
        granted = world.lease("key").granted
        world.wait(50)
        world.tell(e.Release("small", "key"))
    assert granted
    world.wait(86400)
    assert not world.machines


@pytest.mark.parametrize("count", [3, 40])
def test_many_runs_add_up(count):
    tail = odds.total([], [{0: 0.5, 2: 0.5}] * count, most=1000, negligible=1e-9)
    assert sum(tail) == pytest.approx(count, rel=0.02)
    assert tail[count - 1] == pytest.approx(0.5, abs=0.07)


def test_a_schedule_raises_the_warm_target_while_jobs_go_on_starting():
    class Morning:
        def rule_at(self, wall):
            return (WarmRule(6), wall + 3600) if wall >= START + 30 else (None, START + 30)

    world, jobs = World(pool(timetable=Morning(), max_machines=20)), []
    for _ in range(6):
        jobs += world.queue()
        world.wait(10)
    world.wait(world.boot)
    assert all(job.state is JobState.RUNNING for job in jobs)
    assert len(world.state.pools["small"].idle) == 6


def poll(world, run, queued="", blocked=""):
    """Answer a poll with a hosted job that is queued, and Linux jobs that wait for it."""

    def reports(names, state, label):
        more = {"run": str(run), "workflow": "CI"}
        return tuple(
            JobReport(f"{run}{n}", state, frozenset([label]), name=n, **more) for n in names
        )

    later = reports(blocked, JobState.BLOCKED, "linux")
    demand = Demand(reports(queued, JobState.QUEUED, "hosted"), blocked=later)
    world.tell(e.DemandRead("main", world.clock.now, demand))


def test_runs_are_not_indexed_while_nothing_asks_about_them():
    world = world_of(pool())
    tell(world, 1, "b", JobState.QUEUED)
    assert world.state.jobs and world.state.announced is None


def test_the_announced_jobs_of_a_run_are_known_with_no_forecast_and_are_not_demand():
    world = world_of(pool())
    poll(world, 1, "b", "xy")
    run = announced.run_of(world.state, world.state.jobs["main/1b"])
    forge = world.state.forges[run.key[0]]
    fits = [(job, routing.fitting(world.state, forge, job)) for job in run.blocked.values()]
    assert [(job.name, pools[0].spec.name) for job, pools in fits] == [
        ("x", "small"),
        ("y", "small"),
    ]
    assert (list(world.state.jobs), world.created) == (["main/1b"], [])
    tell(world, 1, "b", JobState.DONE, "hosted")
    tell(world, 1, "x", JobState.QUEUED)
    assert (list(run.blocked), list(run.active)) == (["main/1y"], ["main/1x"])
    tell(world, 1, "x", JobState.DONE)
    world.wait(announced.KEPT_FOR + 1)
    tell(world, 2, "b", JobState.DONE)
    assert not world.state.announced.runs


@pytest.mark.parametrize("by_webhook", [False, True])
def test_a_first_run_gets_spares_for_its_blocked_jobs_until_they_are_queued(by_webhook):
    world = world_of(pool(wait_cost=10))
    world.unanswered = (ReadDemand,)  # a read would not show these jobs
    if by_webhook:
        tell(world, 1, "xyz", JobState.BLOCKED)
        assert target(world) == 0  # nothing of its run is under way, as before an approval
    poll(world, 1, "b", "" if by_webhook else "xyz")
    assert target(world) == 3
    assert world.state.pools["small"].level.reason == "run 1 has 3 jobs blocked on earlier ones"
    tell(world, 1, "b", JobState.RUNNING, "hosted")
    world.wait(100)
    tell(world, 1, "b", JobState.DONE, "hosted")
    for name in "xyz":
        world.wait(1)
        tell(world, 1, name, JobState.QUEUED)
    assert (len(world.created), world.deleted) == (3, [])


@pytest.mark.parametrize(("conclusion", "seconds"), [("failure", 0), ("success", 35), (None, 3600)])
def test_spares_for_blocked_jobs_go_after_a_failure_a_gate_or_a_long_stage(conclusion, seconds):
    world = world_of(pool(wait_cost=10))
    poll(world, 1, "b", "xyz")
    if conclusion:
        tell(world, 1, "b", JobState.DONE, "hosted", conclusion=conclusion)
    world.wait(seconds)
    assert world.state.pools["small"].level.keep == 0


def test_a_blocked_job_that_is_always_skipped_is_soon_not_booted_for_even_after_a_restart():
    world, targets = world_of(pool(wait_cost=10)), []
    world.unanswered = (ReadDemand,)
    for run in range(4):
        poll(world, run, "b", "x" if run < 3 else "xy")
        targets.append(target(world))
        world.wait(10)
        tell(world, run, "b", JobState.DONE, "hosted")
        world.wait(1000 * (run + 1))
        world.restart()
    assert targets == [1, 1, 0, 1]


@pytest.mark.parametrize("said_at_first", [True, False])
def test_a_scheduled_run_is_expected_a_day_after_its_first_even_across_a_restart(said_at_first):
    world = world_of()
    tell(world, 1, "xy", JobState.QUEUED, scheduled=said_at_first)
    tell(world, 1, "xy", JobState.DONE, scheduled=True)
    tell(world, 2, "z", JobState.QUEUED, workflow="pushed")
    tell(world, 2, "z", JobState.DONE, workflow="pushed")
    world.wait(40_000)
    world.restart()
    world.wait(46_000)
    assert target(world) == 0
    world.wait(395)
    assert target(world) == 2
    reason = world.state.pools["small"].level.reason
    assert reason == "the schedule that began run 1 usually queues 2 jobs about now"
    world.wait(120)
    assert world.state.pools["small"].level.keep == 0


@pytest.mark.slow
def test_a_scheduled_runs_job_is_expected_though_another_runner_had_its_first():
    world = world_of()
    tell(world, 1, "b", JobState.QUEUED, "hosted", scheduled=True)
    world.wait(15)
    tell(world, 1, "x", JobState.QUEUED, scheduled=True)
    tell(world, 1, "bx", JobState.DONE, scheduled=True)
    world.wait(86_395)
    assert target(world) == 1


@pytest.mark.slow
def test_renamed_blocked_jobs_get_no_spares_beside_those_of_their_stage():
    world = world_of(pool(wait_cost=10))
    history(world, 4)
    poll(world, 9, "b", "uvw")
    assert target(world) == 0
    poll(world, 10, "b", "pqrst")
    assert world.state.pools["small"].level.reason == "run 10 has 2 jobs blocked on earlier ones"


def test_a_new_config_keeps_the_spares_for_blocked_jobs():
    world = world_of(pool(wait_cost=10))
    world.unanswered = (ReadDemand,)
    poll(world, 1, "b", "xyz")
    world.reconfigure(pool(wait_cost=11))
    assert target(world) == 3


def test_the_runs_of_a_forge_that_was_removed_are_forgotten():
    world = world_of(pool())
    poll(world, 1, "b", "xyz")
    world.forge_specs = []
    world.spec = world.spec_of([pool(forges=("other",))])
    world.tell(e.Reconfigured(world.spec))
    world.wait(announced.KEPT_FOR + 1)
    world.queue(forge="other")
    assert [forge for forge, _, _ in world.state.announced.runs] == ["other"]


@pytest.mark.parametrize("limit", ["max_per_repo", "max_per_owner", "max_runners"])
def test_a_run_gets_no_more_spares_than_its_forge_lets_it_use(limit):
    world = world_of(pool(wait_cost=10), **{limit: 2})
    poll(world, 1, "b", "uvwxyz")
    assert target(world) == 2


@pytest.mark.parametrize(("repo", "spares"), [("acme/app", [3, 0]), ("acme/other", [0, 3])])
@pytest.mark.slow
def test_a_job_is_expected_only_in_a_pool_that_serves_its_repository(repo, spares):
    own = pool(wait_cost=3, repos=("acme/app",), fenced=frozenset(["main"]))
    world = world_of(own, pool("rest", labels=("linux", "big"), wait_cost=3))
    history(world, 4, repo=repo)
    world.restart()
    build(world, 9, repo=repo)
    assert [each.level.create for each in world.state.pools.values()] == spares


def test_the_names_of_blocked_jobs_count_towards_the_history_that_is_kept(monkeypatch):
    monkeypatch.setattr(runs, "JOBS_KEPT", 20)
    world = world_of()
    for run in range(8):
        poll(world, run, "b", [f"{run} {name}" for name in "rstuvwxyz"])
        if run == 4:
            world.restart()
    assert [name for name in memos(world) if name.startswith("run/")] == ["run/6", "run/7", "run/8"]
    kept = world.state.forecast.runs
    assert [len(each.starts) for each in kept.recurrences.values()] == [3]
    assert len(kept._runs_with) == 1 + 3 * 9


def test_one_run_with_a_huge_matrix_does_not_make_later_runs_boot_as_many():
    examples = [Stage((), 0, {"small": [100.0] * size}, ended=100) for size in (256, 20, 6, 6)]

    def largest_wave(examples):
        outlook = Outlook.of(Stage((), 900, {}), examples, "small", 60, 950)
        outlook.refresh(950, odds.Prices(30, 60, 70), 5)
        return max(outlook.chances[-1])

    assert (largest_wave(examples), largest_wave([examples[0], *examples])) == (40, 256)


def test_the_reason_stops_naming_blocked_jobs_once_they_are_queued():
    world = world_of(pool(wait_cost=10_000))
    poll(world, 1, "b", "x")
    tell(world, 1, "x", JobState.QUEUED)
    assert target(world) == 1 and "blocked" not in world.state.pools["small"].level.reason


def blocked_names(world):
    runs = announced.blocked_runs(world.state)
    return [job.name for run, _ in runs for job in run.blocked.values()]


def test_a_late_list_does_not_announce_jobs_that_are_already_queued_or_over():
    world = world_of(pool())
    tell(world, 1, "x", JobState.QUEUED)
    tell(world, 1, "y", JobState.DONE)
    poll(world, 1, "b", "xyz")
    assert blocked_names(world) == ["z"]


def test_a_job_that_a_scale_set_takes_back_is_not_announced():
    world = world_of(pool())
    poll(world, 1, "b", "x")
    tell(world, 1, "y", JobState.BLOCKED, counted=True)
    assert blocked_names(world) == ["x"]


def test_a_job_that_two_forges_of_one_server_list_is_announced_once():
    forges = [ForgeSpec(name, server="git", **QUIET) for name in ("main", "twin")]
    world = World(pool(forges=("main", "twin")), forges=forges)
    report = JobReport("7", JobState.BLOCKED, frozenset(["linux"]), run="1", name="x")
    world.tell(*(e.JobsHinted(forge.name, (report,)) for forge in forges))
    assert blocked_names(world) == ["x"]


def test_only_so_many_blocked_jobs_of_a_run_are_kept(monkeypatch):
    monkeypatch.setattr(announced, "MAX_BLOCKED", 2)
    world = world_of(pool())
    poll(world, 1, "b", "xyz")
    assert blocked_names(world) == ["x", "y"]


def test_blocked_jobs_get_spares_only_in_the_pool_that_fits_them():
    world = world_of(pool(wait_cost=10), pool("gpu", labels=("gpu",), wait_cost=10))
    poll(world, 1, "b", "xyz")
    assert [each.level.create for each in world.state.pools.values()] == [3, 0]


def test_at_a_low_price_only_the_first_matrix_of_the_blocked_jobs_gets_spares():
    world = world_of(pool(wait_cost=2.5))
    poll(world, 1, "b", ["test (1)", "test (2)", "package", "deploy"])
    assert target(world) == 2


def test_blocked_jobs_are_expected_afresh_when_a_job_that_waited_long_starts():
    world = world_of(pool(wait_cost=20))
    world.unanswered = (ReadDemand,)
    poll(world, 1, "b", "xyz")
    world.wait(3600)
    assert target(world) == 0
    tell(world, 1, "b", JobState.RUNNING, "hosted")
    assert target(world) == 3


def run_after(world, gaps, **more):
    """Have a short run of one job, and one more after each gap."""
    for run, gap in enumerate([0, *gaps]):
        world.wait(gap)
        tell(world, run, "x", JobState.QUEUED, **more)
        tell(world, run, "x", JobState.DONE, **more)


@pytest.mark.slow
def test_a_weekly_schedule_is_expected_a_week_after_its_first_run():
    world = world_of(pool(wait_cost=5))
    run_after(world, [], scheduled=True)
    world.wait(7 * 86400 - 5)
    assert target(world) == 1


@pytest.mark.parametrize(("gaps", "spares"), [((5, 3, 3, 3), 1), ((3, 3, 5, 3), 0)])
@pytest.mark.slow
def test_a_workflow_counts_as_scheduled_only_if_it_was_on_time_twice_in_a_row(gaps, spares):
    world = world_of()
    run_after(world, [hours * 3600 for hours in gaps])
    world.wait(3 * 3600 - 5)
    assert target(world) == spares


@pytest.mark.slow
def test_a_run_that_came_on_schedule_is_not_counted_among_the_unannounced_jobs():
    world = world_of()
    run_after(world, [3600] * 4, scheduled=True)
    assert world.state.forecast.pools["small"].background.arrived == START + 3600


@pytest.mark.slow
def test_the_size_of_runs_outlives_a_restart():
    world = world_of()
    history(world, 4)
    world.reconfigure(pool(wait_cost=4))
    world.restart()
    assert world.state.forecast.pools["small"].run_sizes.runs_a_job == pytest.approx(1 / 3)


def test_a_waves_jobs_share_their_runs_wait_with_its_earlier_jobs():
    wave = {0: 0.5, 4: 0.5}
    assert [run_shares.of_waves([(wave, earlier)]) for earlier in (0, 6)] == [1 / 4, 1 / 10]
