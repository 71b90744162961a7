"""A replay's cost follows its jobs, and not the time between them."""

from dataclasses import asdict, replace
from zoneinfo import ZoneInfo

import pytest

from hostler.core.schedules import CronTimetable, Period, Schedule
from hostler.core.spec import WarmRule, WarmSpec
from hostler.traces.replay.specs import DEFAULT_POOL, Timing, one_pool
from hostler.traces.replay.world import replay
from hostler.traces.trace_file import TraceJob
from tests.traces.replay.traces import DAY, MONDAY, in_order

pytestmark = pytest.mark.slow


def scheduled(period):
    schedule = Schedule((Period.parse(period),), ZoneInfo("UTC"), WarmRule(3))
    return WarmSpec(timetable=CronTimetable([schedule]))


def two_rows(days, warm, **timing):
    jobs, steps = in_order([TraceJob(MONDAY, 60), TraceJob(MONDAY + days * DAY, 60)]), []
    fleet = one_pool(price=2.0).warmed(warm, DEFAULT_POOL)
    return replay(jobs, fleet, Timing(**timing), steps.append), len(steps)


@pytest.mark.parametrize(
    ("warm", "poll", "days"),
    [
        (WarmSpec(wait_cost=5), 0, 1),
        (WarmSpec(wait_cost=10_000), 0, 9),
        (scheduled("* 9-17 * * mon-fri"), 0, 21),
        (WarmSpec(WarmRule(1), listening=True), 600, 1),
    ],
    ids=["forecast", "dearest forecast", "schedule", "polled listener"],
)
def test_four_years_between_two_rows_take_no_more_steps_than_days_do(warm, poll, days):
    assert two_rows(1461, warm, poll=poll)[1] <= 1.2 * two_rows(days, warm, poll=poll)[1]


def test_a_job_that_never_gets_a_machine_is_not_polled_for_through_the_years():
    def steps(days):
        jobs, seen = in_order([TraceJob(MONDAY, 60), TraceJob(MONDAY + days * DAY, 60)]), []
        assert replay(jobs, one_pool(0), Timing(poll=1800), seen.append).unserved == 2
        return len(seen)

    assert steps(400) <= 1.2 * steps(1)


@pytest.mark.parametrize("period", ["* 9-17 * * mon-fri", "* 22-3 * * *", "* * 1-3 * *"])
def test_skipped_weeks_are_billed_as_if_they_had_been_played(period):
    warm = replace(scheduled(period), rule=WarmRule(1))
    (quick, _), (slow, _) = (two_rows(100, warm, every_week=each) for each in (False, True))
    for learning in (0, 12 * DAY, 99 * DAY):
        assert asdict(quick.figures(learning)) == pytest.approx(asdict(slow.figures(learning)))
    within = quick.figures(50 * DAY).idle_machine_hours
    assert within == pytest.approx(slow.figures(50 * DAY).idle_machine_hours, rel=0.02)
