from datetime import UTC, datetime, timedelta
from math import ceil
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.core.schedules import CronTimetable, Period, Schedule
from hostler.core.spec import WarmRule
from tests.config.support import pool

MONDAY = datetime(2026, 6, 1, tzinfo=UTC)
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def at(day, clock):
    hours, minutes = map(int, clock.split(":"))
    return (MONDAY + timedelta(DAYS.index(day), hours=hours, minutes=minutes)).timestamp()


def utc(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


def timetable(*periods, zone="UTC"):
    return CronTimetable([Schedule(tuple(map(Period.parse, periods)), ZoneInfo(zone), WarmRule(1))])


def spans(table, start, end):
    """When a rule is in force, found by asking only when the timetable says to."""
    found = []
    while start < end:
        rule, until = table.rule_at(start)
        if rule:
            since = found.pop()[0] if found and found[-1][1] == start else start
            found.append((since, min(until, end)))
        start = until
    return found


def week(*periods):
    return spans(timetable(*periods), at("mon", "0:00"), at("sun", "24:00"))


def daily(days, *clocks):
    return [(at(day, start), at(day, end)) for day in days for start, end in clocks]


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("* 8-17 * * mon-fri", daily(DAYS[:5], ("8:00", "18:00"))),
        ("* 0-12 * * *", daily(DAYS, ("0:00", "13:00"))),
        ("0-30 13,16 * * SUN", daily(["sun"], ("13:00", "13:31"), ("16:00", "16:31"))),
        ("1 * * * *", daily(DAYS, *((f"{h}:01", f"{h}:02") for h in range(24)))),
        ("* 0-12/2 * * *", daily(DAYS, *((f"{h}:00", f"{h + 1}:00") for h in range(0, 13, 2)))),
        ("* 1,2,6-9 * * *", daily(DAYS, ("1:00", "3:00"), ("6:00", "10:00"))),
        ("* * * * 0", daily(["sun"], ("0:00", "24:00"))),
        ("* * * * 7", daily(["sun"], ("0:00", "24:00"))),
        ("* 9 * * MON-SUN", daily(DAYS, ("9:00", "10:00"))),
        ("* 9 * * 1-7", daily(DAYS, ("9:00", "10:00"))),
        ("* 9 * * sat, sun", daily(["sat", "sun"], ("9:00", "10:00"))),
        ("* 9 * * fri-mon", daily(["mon", "fri", "sat", "sun"], ("9:00", "10:00"))),
        ("* 22-5 * * tue", daily(["tue"], ("0:00", "6:00"), ("22:00", "24:00"))),
        ("* 9 3 * fri", daily(["wed", "fri"], ("9:00", "10:00"))),
        ("* 9 2 nov-jun *", daily(["tue"], ("9:00", "10:00"))),
        ("* * * jul *", []),
    ],
)
def test_a_period_is_a_set_of_minutes(period, expected):
    assert week(period) == expected


def test_a_schedule_applies_when_any_of_its_periods_does():
    assert week("* 9 * * mon", "* 9 * * wed") == daily(["mon", "wed"], ("9:00", "10:00"))


ALWAYS = '{periods = "* * * * *", min_idle = 0, idle_time = "0s", scale_factor = 2}'
OFFICE = '{periods = "* 8-15 * * mon-fri", timezone = "utc", min_idle = 1, idle_time = "30m"}'
MOMENTS = [("mon", "7:59"), ("mon", "8:00"), ("fri", "15:59"), ("fri", "16:00"), ("sat", "10:00")]


def configured(*entries, change=""):
    return pool(f"{change}\npools.small.warm.schedule = [{', '.join(entries)}]").warm.timetable


def test_the_last_match_wins():
    forward, backward = configured(ALWAYS, OFFICE), configured(OFFICE, ALWAYS)
    assert [forward.rule_at(at(*moment))[0].min_idle for moment in MOMENTS] == [0, 1, 1, 0, 0]
    assert [backward.rule_at(at(*moment))[0].min_idle for moment in MOMENTS] == [0, 0, 0, 0, 0]


def test_a_match_takes_nothing_from_other_rules():
    table = configured(ALWAYS, OFFICE, change='pools.small.warm.remove_first = "newest"')
    rule = WarmRule(min_idle=1, idle_time=1800, name="schedule 2")
    assert table.rule_at(at("mon", "9:30")) == (rule, at("mon", "16:00"))


def test_the_same_config_gives_an_equal_timetable():
    assert configured(ALWAYS, OFFICE) == configured(ALWAYS, OFFICE) != configured(OFFICE)


def test_the_default_zone_is_the_hosts(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kathmandu")
    table = configured('{periods = "* 9 * * *"}')
    assert spans(table, at("mon", "0:00"), at("tue", "0:00")) == daily(["mon"], ("3:15", "4:15"))


@pytest.mark.parametrize(
    ("period", "zone", "day", "expected"),
    [
        ("* 8-17 * * *", "Europe/Berlin", "2026-03-28", [("07:00", "17:00")]),
        ("* 8-17 * * *", "Europe/Berlin", "2026-03-29", [("06:00", "16:00")]),
        ("* 2 * * *", "America/New_York", "2026-03-08", []),
        ("* 1 * * *", "America/New_York", "2026-11-01", [("05:00", "07:00")]),
        ("0-9 1 * * *", "America/New_York", "2026-11-01", [("05:00", "05:10"), ("06:00", "06:10")]),
        ("* 2 * * *", "Australia/Lord_Howe", "2026-10-03", [("15:30", "16:00")]),
    ],
)
def test_periods_follow_the_wall_clock_when_it_changes(period, zone, day, expected):
    start = utc(f"{day}T00:00")
    found = spans(timetable(period, zone=zone), start, start + 86400)
    assert found == [(utc(f"{day}T{a}"), utc(f"{day}T{b}")) for a, b in expected]


def test_the_clock_may_step_back():
    table = timetable("* 9 * * *")
    assert table.rule_at(at("mon", "9:30"))[0]
    assert table.rule_at(at("mon", "8:30")) == (None, at("mon", "9:00"))


@given(
    st.tuples(st.integers(0, 59), st.integers(0, 59), st.integers(0, 23), st.integers(0, 23)),
    st.sampled_from(["Europe/London", "Pacific/Chatham", "Australia/Lord_Howe", "Asia/Beirut"]),
    st.sampled_from(["2026-03-28", "2026-04-04", "2026-09-26", "2026-10-03", "2026-10-24"]),
    st.floats(0, 2 * 86400),
)
def test_the_rule_holds_until_the_time_to_ask_again_and_changes_then(bounds, zone, day, offset):
    table = timetable("{}-{} {}-{} * * *".format(*bounds), zone=zone)
    wall, covers = utc(f"{day}T00:00") + offset, table.schedules[0].covers
    rule, until = table.rule_at(wall)
    assert until > wall
    assert {covers(t) for t in [wall, *range(ceil(wall / 60) * 60, int(until), 60)]} == {bool(rule)}
    assert covers(until) != bool(rule) or until > wall + 86340


@pytest.mark.parametrize(
    ("period", "cause"),
    [
        ("60 * * * *", "the minute"),
        ("*/0 * * * *", "the minute"),
        ("* 8-24 * * *", "the hour"),
        ("* * 0 * *", "the day"),
        ("* * * 13 *", "the month"),
        ("* * * * mon-fry", "the weekday"),
        ("* * 30 feb *", "has no day"),
        ("1 * * * * *", "needs 5 fields"),
        ("", "needs 5 fields"),
    ],
)
def test_a_bad_period_names_its_field(period, cause):
    with pytest.raises(ValueError, match=cause):
        Period.parse(period)
