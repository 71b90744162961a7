import csv
import random
from datetime import date
from decimal import Decimal

import pytest

from hostler.costs.charges import Amount, Key
from hostler.costs.question import GROUPS, Question
from hostler.costs.report import Period, as_csv, report
from hostler.errors import Refused

NOW = 1_800_000_000.0  # 2027-01-15
DECEMBER = date(2026, 12, 1), date(2026, 12, 31)


def made(sums, by="repo", teams=None, recorded_from=0.0, days=DECEMBER):
    return report(Question(*days, by), Period(sums, NOW, recorded_from, 0), teams or {})


def jobs_of(*repos):
    return [(Key(0, "jobs", "small", repo), Amount(1, 1.0, 1.0)) for repo in repos]


@pytest.mark.parametrize("price", [0.0, 1e-5, 0.01, 7.0])
def test_rows_as_printed_add_up_to_the_machines_cost_however_they_are_grouped(price):
    dice, sums = random.Random(price), []
    for number in range(300):
        seconds, pool = dice.uniform(0, 9), dice.choice("ab")
        key = Key(0, "jobs", pool, f"acme/r{number % 70}", f"w{number % 3}", f"j{number}")
        sums.append((key, Amount(1, seconds, seconds * price)))
        sums.append((Key(0, "machine", pool), Amount(0, 11.0, 11 * price)))
        sums.append((Key(0, "booting", pool), Amount(0, 1 / 3, price / 3)))
    for by in GROUPS:
        whole = made(sums, by, {"low": ("acme/r1*",)})
        _, *lines = csv.reader(as_csv(whole).splitlines())
        totals = [sum(Decimal(line[column]) for line in lines) for column in (1, 2, 3)]
        assert totals == [300, 3300, Decimal(str(whole.total.cost))]
        assert whole.total.cost == pytest.approx(3300 * price)
    assert len(made(sums).rows) == 72


def test_a_repository_belongs_to_the_first_team_that_matches_it():
    teams = {"web": ("acme/web-*",), "core": ("acme",)}
    rows = made(jobs_of("Acme/Web-Shop", "acme/api", "acme/db", "labs/x", ""), "team", teams).rows
    assert {row.name: row.jobs for row in rows if row.kind == "jobs"} == {
        "core": 2,
        "web": 1,
        "(no team)": 1,
        "(unknown)": 1,
    }


@pytest.mark.parametrize("name", ["=cmd()", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", '=",\n'])
def test_a_name_stays_one_cell_of_text_in_csv(name):
    _, (cell, *figures), *_ = csv.reader(as_csv(made(jobs_of(name))).splitlines())
    assert cell[0] in "'\\" and cell.isprintable() and len(figures) == 3


@pytest.mark.parametrize("name", ["a;=cmd()", 'a";=cmd()', "a,b;=cmd()"])
@pytest.mark.parametrize("delimiter", ",;")
def test_a_spreadsheet_that_splits_at_semicolons_finds_no_formula_either(name, delimiter):
    lines = as_csv(made(jobs_of(name))).splitlines()
    _, (cell, *_), *_ = csv.reader(lines, delimiter=delimiter)
    assert cell.startswith(name)


def test_a_period_that_the_records_do_not_cover_says_so():
    assert made([]).notes == []
    assert made([], recorded_from=NOW - 30 * 86400).notes == [
        "The records begin at 2026-12-16 08:00 UTC, so they do not cover the whole period."
    ]
    assert made([], recorded_from=None).notes == ["Nothing has been recorded yet."]
    assert made([], "team").notes == ["The config has no [teams.NAME] table."]
    assert "is not over" in made([], days=(date(2027, 1, 1), date(2027, 1, 15))).notes[0]


@pytest.mark.parametrize(
    ("words", "first", "last"),
    [
        ({}, "2027-01-01", "2027-01-15"),
        ({"month": "2024-02"}, "2024-02-01", "2024-02-29"),
        ({"from": " 2026-03-04 "}, "2026-03-04", "2027-01-15"),
        ({"to": "2026-03-04"}, "2026-03-01", "2026-03-04"),
    ],
)
def test_a_period_is_this_month_unless_it_is_named(words, first, last):
    question = Question.of(words, NOW)
    assert (str(question.first), str(question.last)) == (first, last)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ({"from": "2026-02-30"}, "from: give a date"),
        ({"to": "01/02/2026"}, "to: give a date"),
        ({"month": "2026-13"}, "month: give a month"),
        ({"month": "2026-12", "to": "2026-12-05"}, "month: cannot go with"),
        ({"from": "2026-02-02", "to": "2026-02-01"}, "is after"),
        ({"by": "owner"}, "by: give one of"),
    ],
)
def test_a_bad_question_is_refused_by_name(words, error):
    with pytest.raises(Refused, match=error):
        Question.of(words, NOW)
