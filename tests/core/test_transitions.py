"""The transition tables, and the manual's diagrams of them."""

import pytest

from hostler.core.model import transitions
from hostler.core.model.records import RunnerState
from hostler.core.model.transitions import IllegalMove, Trigger
from scripts import state_diagrams


def test_a_working_runner_cannot_be_retired():
    with pytest.raises(IllegalMove, match="r1 is working, and has no move for RETIRE"):
        transitions.follow(transitions.RUNNER, "r1", RunnerState.WORKING, Trigger.RETIRE)


@pytest.mark.parametrize("name", ["MACHINE", "LEASE", "RUNNER", "RETIREMENT"])
def test_every_state_has_its_row_and_its_diagram(name):
    table = getattr(transitions, name)
    assert set(table) == set(type(next(iter(table))))
    assert state_diagrams.diagram(table) in state_diagrams.PAGE.read_text(), "run: make docs"
