import io
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.core.model.records import Decision
from hostler.runtime.logs.formats import log_to
from hostler.runtime.logs.logger import Logger
from hostler.util.redaction import Redactor
from hostler.util.text import printable

SECRET = 'hunter2"\\secret'
HOSTILE = f"\x1b]0;owned\x07\x9b2J\u202egnp\nerror forged {SECRET}"


@pytest.fixture
def output():
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    root.handlers.clear()

    def start(as_json):
        log_to(stream := io.StringIO(), Redactor([SECRET]), as_json=as_json)
        return stream

    yield start
    root.handlers[:], root.level = handlers, level
    logging.getLogger("hostler").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


def test_a_decision_is_one_json_object_with_its_subjects(output):
    stream = output(as_json=True)
    Logger(Redactor()).decided([Decision(1, "machine.creating", "create 1", "small", "m-1")])
    entry = json.loads(stream.getvalue())
    assert entry.pop("time").endswith("Z")
    assert entry == {
        "level": "info",
        "kind": "machine.creating",
        "message": "create 1",
        "pool": "small",
        "machine": "m-1",
    }


def test_a_readable_line_says_what_happened_to_what_and_repeats_nothing(output):
    stream = output(as_json=False)
    decision = Decision(1, "machine.creating", "create 1 in small", "small", "m-1", job="main/7")
    Logger(Redactor()).decided([decision])
    line = " info    machine.creating    m-1: create 1 in small  job=main/7\n"
    assert stream.getvalue().endswith(line)


@pytest.mark.parametrize("as_json", [True, False])
def test_no_secret_or_escape_reaches_the_log_even_from_another_library(output, as_json):
    stream = output(as_json)
    Logger(Redactor()).decided([Decision(1, "job.queued", "job \x1b[2J", job="\x1b[2J")])
    logging.getLogger("plugin").warning("got %s", HOSTILE, exc_info=ValueError(HOSTILE))
    lines = stream.getvalue().splitlines()
    assert len(lines) == 2
    assert "[secret]" in lines[1]
    for line in lines:
        texts = json.loads(line).values() if as_json else [line]
        assert all(text.isprintable() and "hunter2" not in text for text in texts)


def test_an_embedding_programs_own_log_gets_no_secret_either(caplog):
    Logger(Redactor([SECRET])).warn("x", HOSTILE)
    assert caplog.messages[0].isprintable()
    assert "hunter2" not in caplog.messages[0]


def test_a_secret_that_contains_another_is_redacted_whole():
    assert Redactor(["abcdef", "abcdef-and-more"])("x abcdef-and-more") == "x [secret]"


@given(st.text(st.characters()))
def test_printable_text_is_one_line_that_can_be_encoded(text):
    shown = printable(text)
    assert len(shown.splitlines()) <= 1
    assert b"\x1b" not in shown.encode()
    assert printable(shown) == shown
