"""Failure reports on disk."""

import os
import time
from dataclasses import replace

import pytest

from hostler.core.model.reasons import Reason
from hostler.providers.docker.container import sighting
from hostler.runtime.failures import failure_store
from hostler.runtime.failures.failure_store import (
    FailureReport,
    FailureStore,
    Output,
    cause_of,
    stated_cause,
)

CASE = FailureReport("m1", "small", "box", 1.0, "it has stopped")


@pytest.mark.parametrize(
    ("reason", "console", "cause"),
    [
        (Reason.INTERRUPTED(), "", "spot"),
        (Reason.STOPPED("Server.SpotInstanceTermination"), "", "spot"),
        (Reason.STOPPED("Preempted"), "", "spot"),
        (Reason.YIELDS_TO_POOL(pool="spot-large", provider="box"), "", ""),
        (Reason.YIELDS_TO_POOL(pool="spot", provider="max_job_time"), "", ""),
        (Reason.STOPPED("node spot-7 is not ready"), "", ""),
        (Reason.STOPPED("exit code 137: out of memory"), "", "memory"),
        (Reason.STOPPED(), "[ 9.1] oom-kill:constraint=CONSTRAINT_NONE", "memory"),
        (Reason.STOPPED(), "tar: No space left on device", "disk"),
        (Reason.JOB_TIME_LIMIT(limit=60), "Out of memory", "time limit"),
        (Reason.STOPPED(), "[    2.023490] VFS: Disk quotas dquot_6.6.0", ""),
        (Reason.STOPPED(), "write: Disk quota exceeded", "disk"),
        (Reason.STOPPED(), "a job may print spot or max_job_time", ""),
    ],
)
def test_the_cause_is_named_where_it_can_be_known(reason, console, cause):
    report = replace(CASE, reason=reason, cause=stated_cause(reason), console=console)
    assert cause_of(report) == cause


def test_a_later_look_adds_to_a_case_and_takes_nothing_away():
    first = replace(CASE, outputs=(Output("r1", "main/7", 3, "bye"),), console="booted")
    later = replace(
        CASE, reason="gone", outputs=(Output("r1", "", None, "b"),), console_problem="?"
    )
    assert first.merged(later) == first


def test_the_oldest_and_the_expired_go_and_a_damaged_file_hides_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(failure_store, "MAX_REPORTS", 3)
    store = FailureStore(tmp_path)
    for age in range(5):
        store.write(
            replace(CASE, machine=f"m{age}", at=-age, outputs=(Output("r", f"a/{age}", 1, ""),))
        )
        os.utime(store.directory / f"m{age}.json", (0, time.time() - age * 1000))
    store.prune(10_000)
    assert [report.machine for report in store.all()] == ["m0", "m1", "m2"]
    store.prune(1500)
    (store.directory / "m0.json").write_text('{"machine": ')
    assert [report.machine for report in store.all()] == ["m1"]
    assert store.find("1") == store.find("a/1") == store.find("m1") and store.find("../m1") is None


@pytest.mark.parametrize("podman", [False, True])
def test_a_container_that_was_only_killed_is_not_filed_under_memory(podman):
    state = {"Status": "exited", "ExitCode": 137, "OOMKilled": False}
    seen = sighting("m1", {"Id": "c", "State": state, "HostConfig": {"Memory": 2**29}}, podman)
    report = FailureReport("m1", "small", "box", 0.0, Reason.STOPPED(seen.detail))
    assert (seen.shortage, cause_of(report)) == (None, "")
