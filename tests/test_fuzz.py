"""Damaged input to the parsers that we wrote: it is read or refused, and nothing else is raised.

HOSTLER_FUZZ=20000 tries so many of each. Guests' reports are in `guest/test_protocol.py`.
"""

import copy
import hmac
import json
import os
from contextlib import suppress
from math import isfinite
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostler.adapters import Installation
from hostler.config import assemble, parse
from hostler.core.engine import Core
from hostler.core.events import JobsHinted
from hostler.errors import BadPayload, ConfigError, HostlerError
from hostler.settings import parse_duration
from hostler.store import Batch
from hostler.store.keys import Key
from hostler.store.rows import record_row
from hostler.traces.trace_file import read_trace

fuzz = settings(max_examples=int(os.environ.get("HOSTLER_FUZZ", "40")))

ODD = ["", " ", "\0", "-", "/", "*", ",", ";", ":", ".", '"', "\n", "٣", "²", "e999", "9" * 5000]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(ODD)
    | st.sampled_from(["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", 2**70]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)  # fmt: skip


@st.composite
def damaged(draw, *sound):
    text = draw(st.sampled_from(sound))
    for _ in range(draw(st.integers(1, 3))):
        at, lost = draw(st.integers(0, len(text))), draw(st.integers(0, 3))
        new = draw(st.sampled_from(ODD) | st.text("0123456789", max_size=12) | st.text(max_size=2))
        text = text[:at] + new + text[at + lost :]
    return text


@fuzz
@given(damaged("1h30m", "1.5 hours, 2 min and 3s", "90"))
def test_a_duration(text):
    with suppress(ValueError):
        assert 0 <= parse_duration(text) <= 100 * 365 * 86400


def setup_of(pool, **forges):
    tables = {
        "forges": forges,
        "providers": {"box": {"kind": "local", "whole_instance": True}},
        "pools": {"small": {"labels": ["linux"], "forges": list(forges), **pool}},
        "server": {"url": "http://127.0.0.1:8470"},
    }
    return assemble(parse(tables, Path()), Installation("hostler", "abc123", Path()))


@pytest.mark.slow
@fuzz
@given(
    damaged("*/15 8-17 1,15 jan-jun mon-fri", "0 22-6 L * fri-mon", "* * * * 5#2"),
    st.just("UTC") | damaged("Europe/London"),
)
def test_a_schedule(period, zone):
    warm = {"schedule": [{"periods": [period], "timezone": zone, "min_idle": 1}]}
    with suppress(ConfigError):
        assert Core(setup_of({"warm": warm}).spec, "h", 1.8e9).plan(1.8e9).wake_at > 1.8e9


@fuzz
@given(
    text=damaged(
        "queued_at,duration_s,labels\n2026-03-02T09:14:07+01:00,61.5,linux\n1772442900,1:02:03,\n",
        'queued_at;duration_s\r\n13.03.2026 9:14;"1.061,5"\r\n2 Mar 2026 9:15 PM;7\r\n',
    )
)
def test_a_trace(text, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(text, errors="replace")
    with suppress(HostlerError):
        for job in read_trace(path):
            assert isfinite(job.queued_at) and 0 <= job.duration < float("inf")


JOB = {
    "id": 1, "run_id": 1, "run_attempt": 1, "name": "build", "workflow_name": "ci",
    "labels": ["linux"], "status": "queued", "conclusion": "", "runner_name": "",
    "url": "http://127.0.0.1:1/api/v1/repos/acme/app/actions/jobs/1",
    "html_url": "http://127.0.0.1:1/acme/app/actions/runs/1/jobs/0",
    "created_at": "2026-03-02T09:14:07Z", "started_at": None, "completed_at": None,
}  # fmt: skip
DELIVERY = {
    "action": "queued", "workflow_job": JOB, "organization": {"login": "acme"},
    "repository": {"id": 1, "full_name": "acme/app", "owner": {"login": "acme"}},
    "object_kind": "build", "build_id": 1, "build_status": "pending", "project_id": 1,
}  # fmt: skip
PLACES = [(key,) for key in DELIVERY]
PLACES += [(key, inner) for key in ("workflow_job", "repository") for inner in DELIVERY[key]]
SCOPES = {"gitea": "instance", "forgejo": "instance", "github": "org:acme", "gitlab": "instance"}


@pytest.fixture(scope="module")
def forges():
    keys = {"url": "http://127.0.0.1:1", "token": "a-token", "webhook_secret": "s"}
    tables = {kind: keys | {"kind": kind, "scope": scope} for kind, scope in SCOPES.items()}
    tables["github"]["mode"] = "webhook"
    return setup_of({}, **tables)


def deliver(setup, body):
    """Signed, to each forge's adapter, and then through the core into rows. Who took a job."""
    digest, core = hmac.digest(b"s", body, "sha256").hex(), Core(setup.spec, "h", 1.8e9)
    headers = {"x-gitlab-token": "s", "x-hub-signature-256": f"sha256={digest}"}
    headers |= dict.fromkeys(("x-gitea-signature", "x-forgejo-signature"), digest)
    headers |= dict.fromkeys(("x-gitea-event", "x-github-event"), "workflow_job")
    for name, forge in setup.forges.items():
        with suppress(BadPayload):
            core.handle(JobsHinted(name, tuple(forge.webhook(headers, body) or ())), 1.8e9)
    for record in Batch.of(core.plan(1.8e9)).records:
        record_row(*record, 1.8e9, Key.new())
    return {job.forge for job in core.state.jobs.values()}


def test_the_webhook_that_is_damaged_below_is_sound(forges):
    assert deliver(forges, json.dumps(DELIVERY).encode()) == {"gitea", "github"}
    assert deliver(forges, b'{"action": %b}' % (b"[" * 10_000 + b"]" * 10_000)) == set()


@pytest.mark.slow
@fuzz
@given(place=st.sampled_from(PLACES), value=VALUES | damaged(JOB["url"], JOB["created_at"]))
def test_a_webhook_with_any_value(forges, place, value):
    delivery = copy.deepcopy(DELIVERY)
    (delivery[place[0]] if place[1:] else delivery)[place[-1]] = value
    assert deliver(forges, json.dumps(delivery).encode()) <= {"gitea", "github"}


@fuzz
@given(text=damaged(json.dumps(DELIVERY)))
def test_a_webhook_with_damaged_bytes(forges, text):
    assert deliver(forges, text.encode(errors="surrogatepass")) <= {"gitea", "github"}
