"""Reasons and problem keys are values, and their words decide nothing."""

import pickle
import re
from dataclasses import fields
from pathlib import Path

import pytest

import hostler
from hostler.core.model.problem_keys import ProblemKey, ProblemKind
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Problem
from hostler.sim import campaign
from hostler.sim.model.trail import Trail
from hostler.store.codec import decode, encode


@pytest.mark.slow
def test_rewording_every_reason_changes_no_decision(monkeypatch):
    def without_words(trail):
        said = (d for *_, decisions in trail.decisions for d in decisions)
        kept = [f.name for f in fields(next(said)) if f.name != "message"]
        return str([[getattr(d, name) for name in kept] for d in said if d.kind != "problem"])

    monkeypatch.setattr(Trail, "digest", without_words)
    before = [campaign.run_seed(seed).digest for seed in range(4)]
    for reason in Reason:
        monkeypatch.setattr(reason, "_value_", re.sub(r"(\{.*?\})|\w", r"\1z", reason.value))
    assert Reason.IDLE(seconds=5) == "zzzz zzz 5z z"
    assert [campaign.run_seed(seed).digest for seed in range(4)] == before


@pytest.mark.parametrize("kind", ProblemKind)
def test_a_problem_keeps_its_key_and_its_cause_in_the_store(kind):
    key = kind(*("acme/app" if name == "repo" else name for name in kind.fields))
    cause = Reason.STOPPED("exit code 1: out of memory")
    stored = Problem(key, Reason.MACHINES_FAIL(cause, pool="a", provider="b"), 1.0)
    for read in (decode("problem", encode(stored)), pickle.loads(pickle.dumps(stored))):
        assert (read.id, vars(read.id)) == (key, vars(key))
        assert read.message == "machines of pool a on b fail: " + cause
        assert (read.message.detail.code, read.message.detail.detail) == (cause.code, cause.detail)


def test_a_key_is_the_id_that_the_api_shows():
    key = ProblemKey.from_id("register/main/group/sub/app")
    assert (key.kind, key.forge, key.repo) == (
        ProblemKind.REGISTER_IN_REPO,
        "main",
        "group/sub/app",
    )
    assert ProblemKind.BOOT("small", "box") == "boot/small/box"


def test_nothing_outside_the_core_reaches_into_its_state():
    sources = Path(hostler.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"core\.state\b", path.read_text())] == []
