"""Puts a bug into the real core for the length of a test, by recompiling one of its functions."""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf
from unittest.mock import patch

from hostler.core.spec import PoolSpec, Source, WarmSpec
from hostler.sim import campaign
from hostler.sim.model import scenario
from hostler.sim.model.forge_profiles import ForgeProfile


def with_guest(pool, **settings):
    return replace(pool, calls_home=True, **settings)


def no_guest(pool, **settings):
    warm = replace(pool.warm, min_suspended=0)
    return replace(pool, calls_home=False, slots=1, max_uses=1, **{"warm": warm, **settings})


def plain(pool, **settings):
    """With nothing but its caps to hold it up."""
    bare = {"warm": WarmSpec(), "create_rate": None, "daily_budget": inf, "max_age": inf}
    return with_guest(pool, **{"slots": 1, "max_uses": 1, **bare, **settings})


def simple(scenario, **forge):
    """No callers, and no limits at the forges or providers but a cap."""
    limits = {"max_runners": None, "max_per_repo": None, "max_per_owner": None, "allow": ()}
    spec = scenario.spec
    forges = {n: replace(f, **{**limits, "deny": (), **forge}) for n, f in spec.forges.items()}
    providers = {n: replace(p, create_rate=None) for n, p in spec.providers.items()}
    return replace(scenario, callers=[], spec=replace(spec, forges=forges, providers=providers))


def on_both(scenario):
    """Every pool on every provider, with a price on the first alone."""
    scenario = simple(scenario)
    providers = {n: replace(p, max_machines=None) for n, p in scenario.spec.providers.items()}
    listed = tuple(Source(n, 1, float(n == "p0"), "t0") for n in providers)
    pools = {n: replace(p, sources=listed) for n, p in scenario.spec.pools.items()}
    return replace(scenario, spec=replace(scenario.spec, providers=providers, pools=pools))


@dataclass(frozen=True)
class Mutant:
    name: str
    breaks: tuple[int, ...]  # the invariants that may catch it
    function: Callable
    right: str
    wrong: str
    first_seed: int = 0  # of its 200; a rare bug starts near a seed that is known to find it
    # A rarer one needs worlds with one kind of forge, and with its faults alone at these rates.
    profile: ForgeProfile | None = None
    faults: dict[str, float] | None = None
    pools: Callable[[PoolSpec], PoolSpec] = lambda pool: pool  # and each of its pools so changed
    cap: int = 0  # its pools share one provider, with this cap
    edit: Callable | None = None  # is then made to the whole scenario
    fenced: bool = False  # some of its pools have `repos`, or dedicate their machines
    shaped: bool = False  # its worlds have shapes
    staged: bool = False  # and blocked jobs, `next_stage` and quick polls

    @contextmanager
    def worlds(self):
        def draw(dice, faults):
            drawn = scenario.draw(dice, faults)
            drawn = scenario.crowded(drawn, self.cap) if self.cap else drawn
            drawn = self.edit(drawn) if self.edit else drawn
            pools = {name: self.pools(pool) for name, pool in drawn.spec.pools.items()}
            return replace(
                drawn,
                spec=replace(drawn.spec, pools=pools),
                callers=[(at, pool) for at, pool in drawn.callers if pools[pool].calls_home],
                faults=self.faults or drawn.faults,
            )

        profile = (self.profile,) if self.profile else scenario.PROFILES
        fences = campaign.with_fences if self.fenced else lambda drawn, _: drawn
        with (
            patch.object(campaign, "draw", draw),
            patch.object(campaign, "with_fences", fences),
            patch.object(campaign, "has_shapes", lambda _: self.shaped),
            patch.object(campaign, "has_stages", lambda _: self.staged),
            patch.object(scenario, "PROFILES", profile),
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
