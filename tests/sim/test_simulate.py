import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.sim.campaign import outcomes, run_seed, summarize
from hostler.sim.checks.coverage import Case
from hostler.sim.model.faults import FAULTS, SHAPE_FAULTS
from hostler.sim.model.invariants import INVARIANTS
from hostler.sim.model.stages import FIRST_STAGED
from tests.e2e.harness import HOSTLER
from tests.sim.classic_mutants import CLASSIC


@pytest.mark.slow
def test_a_few_hundred_seeds_break_no_invariant_and_inject_every_fault():
    results = list(outcomes(range(300)))
    summary = summarize(iter(results), keep_going=True)
    assert summary.failed == []
    assert min(result.jobs for result in results) >= 50
    assert {*FAULTS, *SHAPE_FAULTS} <= set(summary.faults)
    rows = {row["case"]: row for row in summary.coverage.report()}
    assert {row["invariant"] for row in rows.values() if row["checked"]} == set(INVARIANTS) - {0}

    def checked(case):
        row = rows[case.value[1]]
        return row["checked"] / (row["checked"] + row["exempt"])

    assert min(checked(Case.DELETES), checked(Case.RETIREMENTS)) >= 0.8
    assert checked(Case.JOBS) >= 0.98


@pytest.mark.slow
def test_worlds_with_stages_and_quick_polls_break_no_invariant():
    summary = summarize(outcomes(range(FIRST_STAGED, FIRST_STAGED + 12)), keep_going=True)
    assert summary.failed == []
    assert summary.coverage.checked[Case.POLLS, ""] > 1000


@pytest.mark.slow
def test_with_no_faults_nothing_goes_wrong_and_nothing_is_wasted():
    summary = summarize(outcomes(range(110, 130), faults=0))
    assert (summary.seeds, summary.failed, summary.faults.total()) == (20, [], 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2893, 10006303, 10008096, 10014367, 10016708, 30000729, 31000209])
def test_the_checkers_raise_no_false_alarm(seed):
    assert run_seed(seed).failure is None


@pytest.mark.slow
def test_a_run_whose_blocked_jobs_are_taken_up_again_is_stored():
    assert run_seed(40000069).failure is None


@pytest.mark.slow
def test_a_fault_scale_brings_more_faults():
    def faults(*flags):
        printed = CliRunner().invoke(main, ["simulate", "--seeds=3", "--json", *flags]).output
        return json.loads(printed)["faults"]

    assert faults("--fault-scale=8") > 1.5 * faults() > 0


@pytest.mark.slow
def test_a_run_is_the_same_in_any_process_and_with_any_hash_seed():
    def digest(hash_seed, *arguments):
        command = [*HOSTLER, "simulate", "--json", *arguments]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed})
        return json.loads(printed)["digest"]

    assert digest("1", "--seeds", "40", "-j", "1") == digest("2", "--seeds", "40", "-j", "2")
    assert digest("1", "--seed", "1") != digest("1", "--seed", "2")


def test_a_failure_prints_its_invariant_a_timeline_and_a_command_that_repeats_it():
    (mutant,) = (m for m in CLASSIC if m.name == "deleting machines left out of the cap")
    with mutant.applied():
        failed = CliRunner().invoke(main, ["simulate", "--seeds", "200", "-j", "1"])
        *story, digest, repeat = failed.output.splitlines()
        again = CliRunner().invoke(main, repeat.removeprefix("Repeat it with: hostler ").split())
    assert (failed.exit_code, again.exit_code) == (1, 1) and digest.startswith("Digest: ")
    assert "breaks invariant 3: No create takes what exists above a cap." in story[-2]
    assert any("action CreateMachine" in line for line in story)
    assert again.output == failed.output
