"""Puts a bug into the real core for the length of a test, by recompiling one of its functions."""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from unittest.mock import patch

from hostler.core.spec import PoolSpec
from hostler.sim import campaign, scenario
from hostler.sim.manners import Manners


def with_guest(pool, **settings):
    return replace(pool, calls_home=True, **settings)


def no_guest(pool, **settings):
    warm = replace(pool.warm, min_suspended=0)
    return replace(pool, calls_home=False, slots=1, max_uses=1, **{"warm": warm, **settings})


@dataclass(frozen=True)
class Mutant:
    name: str
    breaks: tuple[int, ...]  # the invariants that may catch it
    function: Callable
    right: str
    wrong: str
    first_seed: int = 0  # of its 200; a rare bug starts near a seed that is known to find it
    # A rarer one needs worlds with one kind of forge, and with its faults alone at these rates.
    manners: Manners | None = None
    faults: dict[str, float] | None = None
    pools: Callable[[PoolSpec], PoolSpec] = lambda pool: pool  # and each of its pools so changed
    fenced: bool = False  # some of its pools have `repos`, or dedicate their machines

    @contextmanager
    def worlds(self):
        def draw(dice, faults):
            drawn = scenario.draw(dice, faults)
            pools = {name: self.pools(pool) for name, pool in drawn.spec.pools.items()}
            return replace(
                drawn,
                spec=replace(drawn.spec, pools=pools),
                callers=[(at, pool) for at, pool in drawn.callers if pools[pool].calls_home],
                faults=self.faults or drawn.faults,
            )

        manners = (self.manners,) if self.manners else scenario.MANNERS
        fences = campaign.with_fences if self.fenced else lambda drawn, _: drawn
        with (
            patch.object(campaign, "draw", draw),
            patch.object(campaign, "with_fences", fences),
            patch.object(scenario, "MANNERS", manners),
        ):
            yield

    @contextmanager
    def applied(self):
        source = textwrap.dedent(inspect.getsource(self.function))
        assert source.count(self.right) == 1, f"the core has changed: update '{self.name}'"
        names = dict(self.function.__globals__)
        exec(source.replace(self.right, self.wrong), names)
        original = self.function.__code__
        self.function.__code__ = names[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = original
