"""The core's entry point: hand it events, then ask it to plan a step."""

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
    """What one step has changed and decided.

    Commit `records`, `decisions` and `now` in one transaction, and only then carry out `actions`.
    The records are the core's own objects, so copy them before the next event is handled.
    """

    now: float
    records: list[Record]
    decisions: list[Decision]
    actions: list[Action]
    wake_at: float  # plan again by then, even with no event; may be infinite


class Core:
    """The deterministic scaler. Code outside the core reads it through `queries` alone."""

    def __init__(
        self,
        spec: Spec,
        prefix: str,
        now: float,
        records: Iterable[Record] = (),
        stopped_at: float | None = None,
    ) -> None:
        """Start from the stored records, or from none.

        `prefix` is "<name>-<installation id>", and begins the id of every machine and runner.
        `records` are the live ones from the store, and `stopped_at` is the `now` of its last
        commit. `now` must never go back, not even across a restart. Raises `ConfigError` if `spec`
        would abandon live machines or runners.
        """
        self.state = startup.restore(spec, prefix, now, records, stopped_at)
        self.queries = Queries(self.state)

    def check_sites(self, spec: Spec) -> None:
        """Record where each adapter points, or raise `ConfigError` if that abandons a machine."""
        site_changes.check(self.state, spec)

    def handle(self, event: Event, now: float) -> None:
        """Update the state from one event.

        A request that is refused raises, and changes nothing.
        """
        self.state.now = now
        HANDLERS[type(event)](self.state, event)

    def plan(self, now: float) -> Step:
        """Decide what follows from the events since the last step, and from the time."""
        state = self.state
        state.now = now
        settled = plan(state)
        wake_at = state.timers.next() if settled else now
        step = Step(now, list(state.changed), state.decisions, state.actions, wake_at)
        state.changed, state.decisions, state.actions = {}, [], []
        return step
