import pytest

from hostler.sim.campaign import outcomes, run_seed, summarize
from tests.sim.classic_mutants import CLASSIC
from tests.sim.fence_mutants import FENCES
from tests.sim.field_mutants import FIELD
from tests.sim.found_mutants import FOUND
from tests.sim.rebuild_mutants import REBUILDS
from tests.sim.shape_mutants import SHAPES
from tests.sim.stage_mutants import STAGES

pytestmark = pytest.mark.slow
SEEDS = 200


@pytest.mark.parametrize(
    "mutant",
    CLASSIC + FOUND + FIELD + FENCES + REBUILDS + SHAPES + STAGES,
    ids=lambda mutant: mutant.name,
)
def test_the_simulator_catches(mutant):
    with mutant.worlds(), mutant.applied():
        failure = summarize(outcomes(range(mutant.first_seed, mutant.first_seed + SEEDS))).failure
    assert failure is not None, f"it survived {SEEDS} seeds"
    assert failure.invariant in mutant.breaks, failure.message
    with mutant.worlds():
        assert run_seed(failure.seed).failure is None, "the real core fails this seed too"
