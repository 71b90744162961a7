"""Whatever a machine sends is either refused or harmless."""

import base64
import re
import unicodedata
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from hostler.errors import BadPayload
from hostler.guest import protocol

IDENTITY = b"m1 " + b"a" * 64 + b" token\n"
CALLS = [
    IDENTITY + b"done 0a1b 7\ntask r.one 1 - \ntask p 0 0 \ntask c.2 0 137 Ynll\nlease l.x\n",
    IDENTITY + b"c.2 15\nAAEC\nAwQ=\n",
]


@st.composite
def damaged_calls(draw):
    call = draw(st.sampled_from(CALLS))
    start = len(call) - draw(st.integers(0, len(call)))
    patch = draw(st.binary(max_size=4) | st.text("\n\r /.-=9A\0٣", max_size=4).map(str.encode))
    return (
        call[:start]
        + patch * draw(st.sampled_from([1, 5000]))
        + call[start + draw(st.integers(0, 4)) :]
    )


def test_the_calls_that_are_damaged_below_are_sound():
    report = protocol.parse_report(protocol.split_call(CALLS[0])[1], 4)
    assert (report.series, report.obeyed, report.leases) == ("0a1b", 7, {"l.x"})
    assert [(t.id, t.had_job, t.exit_code, t.detail) for t in report.tasks.values()] == [
        ("r.one", True, None, ""),
        ("p", False, 0, ""),
        ("c.2", False, 137, "bye"),
    ]
    piece = protocol.parse_piece(protocol.split_call(CALLS[1])[1])
    assert piece == protocol.Piece("c.2", 15, bytes(range(5)))


@given(damaged_calls() | st.binary())
def test_a_damaged_call_is_refused_or_within_every_bound(body):
    with suppress(BadPayload):
        report = protocol.parse_report(protocol.split_call(body)[1], 64)
        assert len(report.tasks) + len(report.leases) <= 64
        for task in report.tasks.values():
            assert re.fullmatch(r"p|[rc]\.[\w.-]{1,128}", task.id, re.ASCII)
            assert len(task.detail) <= protocol.MAX_OUTPUT
    with suppress(BadPayload):
        assert len(protocol.parse_piece(protocol.split_call(body)[1]).data) <= protocol.MAX_PIECE


@given(st.binary() | st.text("\x1b[0;m\x9b\u202e\u2028\r\a\nx").map(str.encode))
def test_last_output_cannot_steer_a_terminal(output):
    report = protocol.parse_report(b"done - 0\ntask p 0 1 " + base64.b64encode(output), 1)
    kinds = {unicodedata.category(c) for c in report.tasks["p"].detail if c not in "\n\t"}
    assert not kinds & {"Cc", "Cf", "Zl", "Zp", "Cs"}
