"""`wait_cost`, judged by what a replay of generated history costs and saves."""

from dataclasses import replace

import pytest

from hostler.core.spec import WarmSpec
from hostler.core.warm.forecast.blend import Blend
from hostler.core.warm.forecast.rhythm import Rhythm
from hostler.traces.replay.baselines import Estimator
from hostler.traces.replay.specs import DEFAULT_POOL, FORGE, Fleet, Timing, one_pool
from hostler.traces.replay.world import replay
from hostler.traces.trace_file import TraceJob
from tests.traces.replay.traces import DAY, HOUR, MONDAY, in_order, office, play, staged

pytestmark = pytest.mark.slow


def linux(provider=None, **settings):
    """A pool for the "linux" jobs. The others run elsewhere."""
    spec = one_pool().spec
    pool = replace(spec.pools[DEFAULT_POOL], offers={FORGE: frozenset(["linux"])}, **settings)
    providers = {FORGE: replace(spec.providers[FORGE], **provider or {})}
    return Fleet(replace(spec, pools={DEFAULT_POOL: pool}, providers=providers))


def waits(ledger, run):
    return [e.started - e.job.queued_at for e in ledger.jobs if e.pool and e.job.run == str(run)]


def test_a_job_on_another_runner_announces_the_wave_and_the_target_says_so():
    decisions = []
    ledger = play(
        staged(12), wait_cost=3, fleet=linux(), watch=lambda s: decisions.extend(s.decisions)
    )
    assert waits(ledger, 0) == [60] * 6
    assert max(waits(ledger, 11)) <= 5
    assert ledger.figures(4 * HOUR).idle_machine_hours < 0.1
    assert "warm target 6: run 11 usually queues 6 jobs about now" in [d.message for d in decisions]


@pytest.mark.parametrize("poll", [0, 5])
def test_a_first_run_is_expected_only_where_the_forge_shows_blocked_jobs(poll):
    def first_waits(**more):
        jobs = in_order([TraceJob(MONDAY - HOUR, 1, ("hosted",)), *staged(1)])
        return waits(play(jobs, wait_cost=10, fleet=linux(), poll=poll, **more), 0)

    assert min(first_waits()) >= 60 and max(first_waits(blocked_jobs=True)) <= poll


def test_a_workflow_that_keeps_time_is_expected_though_the_trace_names_no_schedule():
    jobs = [
        TraceJob(MONDAY + run * 6 * HOUR + run % 3, 100, (), str(run), "Nightly", name)
        for run in range(10)
        for name in "ab"
    ]
    ledger = play(in_order(jobs), wait_cost=3)
    assert waits(ledger, 3) == [60, 60] and max(waits(ledger, 5) + waits(ledger, 9)) <= 5
    assert ledger.figures().idle_machine_hours < 0.2


def test_run_weight_moves_spares_from_large_waves_to_the_jobs_that_a_run_waits_on():
    singles = [job._replace(labels=("linux",)) for job in office(3, 40)]
    jobs = in_order(singles + staged(72, wave=20, jitter=90))

    def figures(run_weight):
        warm = WarmSpec(wait_cost=4, run_weight=run_weight)
        return replay(jobs, linux().warmed(warm, DEFAULT_POOL), Timing()).figures(DAY)

    by_job, by_run = figures(0), figures(1)
    assert by_run.mean_run_wait_s < by_job.mean_run_wait_s - 5
    assert by_run.mean_wait_s > by_job.mean_wait_s + 5
    assert by_run.idle_machine_hours < 1.05 * by_job.idle_machine_hours
    assert by_job.mean_wait_s < by_run.mean_wait_s


def test_a_higher_price_buys_less_waiting():
    jobs = staged(40, jitter=60)
    low, high = (play(jobs, wait_cost=p, fleet=linux()).figures(10 * HOUR) for p in (2, 20))
    assert high.mean_wait_s < min(10, low.mean_wait_s - 10)
    assert high.idle_machine_hours > low.idle_machine_hours


@pytest.mark.parametrize("renamed", [{"workflow": "Checks"}, {"build": "compile"}], ids=str)
def test_what_was_learned_outlives_a_rename(renamed):
    ledger = play(in_order(staged(10) + staged(1, first=10, **renamed)), wait_cost=3, fleet=linux())
    assert max(waits(ledger, 10)) <= 5


def test_numbers_and_commits_in_names_are_ignored():
    jobs = [
        job
        for run in range(6)
        for job in staged(1, first=run, workflow=f"PR #{run}", build=f"build 9fceb0{run}d")
    ]
    assert max(waits(play(in_order(jobs), wait_cost=3, fleet=linux()), 5)) <= 5


def test_a_stage_that_was_removed_is_soon_no_longer_booted_for():
    jobs = in_order(staged(20) + staged(40, first=20, wave=0))
    ledger = play(jobs, wait_cost=3, fleet=linux())
    assert ledger.figures(20 * HOUR).unused_machines > 0
    assert ledger.figures(45 * HOUR).unused_machines == 0


def test_a_wave_is_timed_from_its_parents_start_where_that_keeps_better_time():
    """Every other build waits 400 s for the one machine of its pool."""
    jobs = []
    for job in staged(24):
        late = 400 * (int(job.run) % 2)
        if job.name != "build":
            jobs.append(job._replace(queued_at=job.queued_at + late))
        else:
            jobs += [job, TraceJob(job.queued_at - 1, 331, ("hosted",))] if late else [job]
    spec = linux().spec
    builders = replace(
        spec.pools[DEFAULT_POOL], name="b", offers={FORGE: frozenset(["hosted"])}, max_machines=1
    )
    jobs = [j._replace(duration=238) if j.name == "build" else j for j in jobs]
    fleet = Fleet(replace(spec, pools={**spec.pools, "b": builders}))
    figures = play(in_order(jobs), wait_cost=3, fleet=fleet).figures(12 * HOUR, DEFAULT_POOL)
    assert (figures.unused_machines, figures.max_wait_s <= 5) == (0, True)


def test_on_its_first_day_it_costs_little_and_never_waits_longer_than_with_no_spares():
    jobs = office(1, 30)
    figures = play(jobs, wait_cost=5).figures()
    assert figures.max_wait_s <= 60
    assert figures.idle_machine_hours < 0.25 * figures.machine_hours
    assert play(jobs[:1], wait_cost=5).figures().machines == 1


def test_with_no_run_ids_it_learns_the_weeks_rhythm():
    jobs, learning = office(21, 24), 14 * DAY
    ledger = play(jobs, wait_cost=60)
    figures = ledger.figures(learning)
    fixed = Estimator(jobs, Timing(), jobs[0].queued_at + learning, 1).fixed(1)
    assert figures.mean_wait_s < 12
    assert figures.idle_machine_hours < 0.5 * fixed.idle_hours
    night = MONDAY + 16 * DAY + 2 * HOUR
    assert not [m for m in ledger.machines if m.created < night < m.deleted]


def test_min_idle_is_a_floor_and_the_cap_a_ceiling():
    targets = []

    def watch(step):
        targets.extend(
            int(d.message.split()[2][:-1]) for d in step.decisions if d.kind == "pool.warm"
        )

    play(staged(8), min_idle=2, wait_cost=3, fleet=linux(max_machines=4), watch=watch)
    assert set(targets) == {2, 4}


def test_a_spent_budget_stops_the_forecasts_spares():
    fleet = linux(sources=one_pool(price=1.0).spec.pools[DEFAULT_POOL].sources, daily_budget=3.0)
    ledger = play(staged(10), wait_cost=3, fleet=fleet)
    assert max(waits(ledger, 6)) <= 5
    assert waits(ledger, 9) == [60] * 6


def test_a_doubtful_wave_is_not_worth_machines_that_are_billed_by_the_hour():
    jobs = [job for job in staged(40) if job.name == "build" or int(job.run) % 2]
    by_second = play(jobs, wait_cost=5, fleet=linux()).figures(20 * HOUR)
    by_hour = play(jobs, wait_cost=5, fleet=linux({"billing_period": HOUR})).figures(20 * HOUR)
    assert by_second.mean_wait_s <= 5 < by_second.unused_machines
    assert (by_hour.mean_wait_s, by_hour.unused_machines) == (60, 0)


def test_the_suspended_tier_is_woken_just_in_time_and_only_the_rest_is_booted():
    fleet = linux({"can_suspend": True}).warmed(
        WarmSpec(min_suspended=4, wait_cost=3), DEFAULT_POOL
    )
    jobs, targets = staged(12), []

    def watch(step):
        targets.extend((step.now, d.message) for d in step.decisions if d.kind == "pool.warm")

    ledger = replay(jobs, fleet, Timing(resume=15), watch)
    wave = jobs[-1].queued_at
    (booted, two), (woken, six) = [(wave - at, m) for at, m in targets if wave - 300 < at < wave]
    assert two.startswith("warm target 2: run 11") and 55 <= booted <= 60
    assert six.startswith("warm target 6: run 11") and 10 <= woken <= 15
    assert max(waits(ledger, 11)) <= 5


def test_machines_that_cannot_call_home_get_listening_runners_ahead_of_the_wave():
    ledger = play(staged(10), wait_cost=20, fleet=linux(calls_home=False, idle_confirmation=900.0))
    assert max(waits(ledger, 9)) <= 5


def test_cutting_off_the_future_changes_no_earlier_decision():
    jobs = in_order(staged(30, jitter=40) + office(2, 40, together=0.3))

    def decisions(trace, cut):
        seen = []
        play(trace, wait_cost=20, watch=lambda step: seen.extend(step.decisions))
        return [decision for decision in seen if decision.at < cut]

    # One cut is in the middle of a build, whose length would give away when its wave comes.
    build = min((job for job in jobs[150:] if job.name == "build"), key=lambda job: job.duration)
    for cut in (jobs[60].queued_at, build.queued_at + build.duration - 1, jobs[200].queued_at):
        past = [job for job in jobs if job.queued_at < cut]
        # Jobs that are running at the cut get other endings, and one far away keeps time going.
        past = [j._replace(duration=DAY) if j.queued_at + j.duration > cut else j for j in past]
        whole = decisions(jobs, cut)
        assert sum(decision.kind == "pool.warm" for decision in whole) > 5
        assert decisions([*past, TraceJob(cut + DAY, 1)], cut) == whole


@pytest.mark.parametrize("history", [[TraceJob(MONDAY, 60)], office(1, 40)], ids=["row", "day"])
def test_years_with_no_job_cost_no_more_than_one(history, monkeypatch):
    watch, work = Blend.watch, []
    monkeypatch.setattr(Blend, "watch", lambda *given: work.append(watch(*given)))

    def cost(years):
        work.clear()
        jobs = in_order([*history, TraceJob(MONDAY + years * 364 * DAY, 60)])
        play(jobs, wait_cost=5, watch=work.append)
        return len(work)

    assert cost(4) < 1.1 * cost(1)


def test_a_long_quiet_taken_in_one_step_teaches_the_rhythm_what_its_hours_would():
    slow, quick = Rhythm(), Rhythm()
    for rhythm in (slow, quick):
        rhythm.count(MONDAY + 9 * HOUR, 50)
    for step in range(6 * (24 * 24 + 7)):
        slow.watch(MONDAY + step * 600, 600)
    quick.watch_hours(MONDAY, 24 * 24 + 7)
    assert quick.arrivals == pytest.approx(slow.arrivals)
    assert quick.seconds == pytest.approx(slow.seconds, rel=0.03)
