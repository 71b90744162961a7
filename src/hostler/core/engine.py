"""The core's one door: absorb events, then plan."""

from collections.abc import Iterable
from dataclasses import dataclass

from hostler.core.actions import Action
from hostler.core.dispatch import HANDLERS
from hostler.core.events import Event
from hostler.core.handlers import site_changes, startup
from hostler.core.model.records import Decision, Record
from hostler.core.planner import plan
from hostler.core.queries import Queries
from hostler.core.spec import Spec


@dataclass(slots=True)
class Step:
    """Commit `records`, `decisions` and `now` in one transaction, then carry out `actions`.

    The records are the core's own objects: copy them before the next event is absorbed.
    """

    now: float
    records: list[Record]
    decisions: list[Decision]
    actions: list[Action]
    wake_at: float  # plan again by then, even with no event; may be infinite


class Core:
    def __init__(
        self,
        spec: Spec,
        prefix: str,
        now: float,
        records: Iterable[Record] = (),
        stopped_at: float | None = None,
    ) -> None:
        """`prefix` is "<name>-<installation id>", and begins the id of all that we make.

        `records` are the live ones from the store, and `stopped_at` the `now` of its last commit.
        `now` never goes back, not even across a restart. Raises `ConfigError` like `Reconfigured`.
        """
        self.state = startup.restore(spec, prefix, now, records, stopped_at)
        self.queries = Queries(self.state)

    def check_sites(self, spec: Spec) -> None:
        """Record where each adapter points, or raise `ConfigError` if that abandons a machine."""
        site_changes.check(self.state, spec)

    def handle(self, event: Event, now: float) -> None:
        self.state.now = now
        HANDLERS[type(event)](self.state, event)

    def plan(self, now: float) -> Step:
        state = self.state
        state.now = now
        settled = plan(state)
        wake_at = state.timers.next() if settled else now
        step = Step(now, list(state.changed), state.decisions, state.actions, wake_at)
        state.changed, state.decisions, state.actions = {}, [], []
        return step
