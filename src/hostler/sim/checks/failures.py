"""Track the failures that hostler has really met, and the longest backoff that each allows.

These are the documented delays, counted from the world's side.
"""

from dataclasses import dataclass
from math import inf

from hostler.core.shapes import pool_name
from hostler.core.spec import Labels, PoolSpec
from hostler.sim.checks.pool_facts import could_take
from hostler.sim.checks.view import WorldView
from hostler.sim.model.truth import TrueMachine, TrueRunner

FIRST_DELAY = 15.0  # the longest of the first delays
MAX_DELAY = 300.0
FORGOTTEN_AFTER = 900.0

Key = tuple[str, ...]


def machine_keys(pool: str, provider: str) -> tuple[Key, Key]:
    return ("machines", pool, provider), ("throttle", provider)


def runner_keys(forge: str, pool: str) -> tuple[Key, Key]:
    return ("runners", pool, forge), ("register", forge)


@dataclass(slots=True)
class Series:
    count: int = 0
    last_at: float = -inf
    until: float = -inf


class Failures:
    def __init__(self, world: WorldView) -> None:
        self.world, self.clock = world, world.clock
        self._series: dict[Key, Series] = {}
        self.ever_at: dict[tuple[str, str], float] = {}  # by pool and provider, worked since or not
        self.lost = 0.0  # by hostler's clock, in all its restarts

    def add(self, key: Key, at_least: float = 0.0) -> None:
        series = self._live(key) or Series()
        self._series[key] = series
        series.count, series.last_at = series.count + 1, self.clock.now
        self._extend(series, at_least)
        for pool in self.world.scenario.spec.pools.values():
            for source in pool.sources:
                of_runners = key[:2] == ("runners", pool.name)  # on any of its providers
                if of_runners or key in machine_keys(pool.name, source.provider):
                    self.ever_at[pool.name, source.provider] = self.clock.now

    def tried(self, keys: tuple[Key, ...]) -> None:
        """Note an attempt. After two failures in a row, each is followed by another delay."""
        for key in keys if self._series else ():
            if (series := self._live(key)) and series.count > 1:
                self._extend(series, 0.0)

    def _extend(self, series: Series, at_least: float) -> None:
        delay = min(MAX_DELAY, FIRST_DELAY * 2.0 ** min(series.count - 1, 20))
        billed = max(p.billing_period for p in self.world.controller.spec.providers.values())
        wait = max(delay, at_least, billed if series.count > 1 else 0.0)
        series.until = max(series.until, self.clock.now + wait + 1)

    def _live(self, key: Key) -> Series | None:
        series = self._series.get(key)
        return series if series and self.clock.now <= series.until + FORGOTTEN_AFTER else None

    def subpools(self, pool: PoolSpec, labels: Labels) -> list[str]:
        """Return the pool's parts that could serve these labels, as far as failures name them."""
        names = {key[1]: None for key in self._series if pool_name(key[1]) == pool.name}
        shapes = {name: name.removeprefix(pool.name)[1:-1] for name in (*names, pool.name)}
        return [name for name, shape in shapes.items() if could_take(shape, labels)]

    def keys_for(self, pool: PoolSpec, labels: Labels) -> tuple[Key, ...]:
        """Return the keys of all that could hold up a job with these labels."""
        names = ("", *self.subpools(pool, labels))
        return (
            *(key for n in names for s in pool.sources for key in machine_keys(n, s.provider)),
            *(key for n in names for forge in pool.offers for key in runner_keys(forge, n)),
        )

    def last_at(self, keys: tuple[Key, ...]) -> float:
        """Return the time of the last of these failures that nothing has worked after."""
        return max((series.last_at for key in keys if (series := self._live(key))), default=-inf)

    def hold_up(self, keys: tuple[Key, ...], *, trying: bool) -> bool:
        """Whether a backoff may hold. While one try is under way, no second one is owed."""
        for series in filter(None, map(self._live, keys)):
            if self.clock.now <= series.until or (trying and series.count > 1):
                return True
        return False

    def restarted(self, lost: float) -> None:
        """Extend the backoffs by the time that hostler's clock lost while it was down."""
        self.lost += lost
        for series in self._series.values():
            series.until += lost

    def end(self, key: Key, began: float = inf) -> None:
        """End a series of failures, because an attempt that began at `began` has worked."""
        if (series := self._series.get(key)) and series.last_at < began:
            del self._series[key]

    def served(self, machine: TrueMachine) -> None:
        if machine.rebuilt_from:  # which does not show that creates work
            return
        for key in machine_keys(machine.subpool, machine.provider):
            self.end(
                key, machine.decided_at if machine.answered and not machine.call_failed else -inf
            )

    def worked(self, runner: TrueRunner) -> None:
        """End the failures that concern a runner which hostler knows to have a job."""
        machine = runner.machine
        if (
            self._series
            and machine
            and runner.running_job
            and not (runner.over or machine.left_for or machine.forced)
        ):
            self.served(machine)
            for key in runner_keys(runner.forge, runner.subpool):
                self.end(key, runner.registered_at)

    def corrected(self, pool: str) -> None:
        for key in [key for key in self._series if key[0] in ("machines", "runners")]:
            if pool_name(key[1]) == pool:
                del self._series[key]
