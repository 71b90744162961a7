"""All the checkers of one run, each built on those before it."""

from hostler.core.events import Event
from hostler.sim.checks.decisions import Decisions
from hostler.sim.checks.exemptions import Grounds
from hostler.sim.checks.explanations import Explanations
from hostler.sim.checks.failures import Failures
from hostler.sim.checks.growth import Growth
from hostler.sim.checks.job_knowledge import JobKnowledge
from hostler.sim.checks.observations import Observations
from hostler.sim.checks.order import Order
from hostler.sim.checks.poll_pace import PollPace
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.rebuilds import Rebuilds
from hostler.sim.checks.removals import Removals
from hostler.sim.checks.retries import Retries
from hostler.sim.checks.safety import Safety
from hostler.sim.checks.shape_order import ShapeOrder
from hostler.sim.checks.shape_room import ShapeRoom
from hostler.sim.checks.sizes import Sizes
from hostler.sim.checks.spending import Spending
from hostler.sim.checks.stages import Stages
from hostler.sim.checks.view import WorldView
from hostler.sim.checks.waits import Waits


class Checks:
    """The checkers. The actors call them as things happen, and the run calls `audit` regularly."""

    def __init__(self, world: WorldView) -> None:
        self._world = world
        self.failures = Failures(world)
        self.known = JobKnowledge(world, self.failures)
        self.observed = Observations(world, self.failures, self.known)
        self.spending = Spending(world, self.observed)
        self.room = ShapeRoom(world, self.known, self.observed)
        self.sizes = Sizes(world, self.observed)
        self.growth = Growth(world, self.known, self.observed, self.room)
        self.observed.on_loss_handled = self.growth.rerun_told
        self.grounds = Grounds(world, self.known, self.observed, self.spending, self.room)
        self.progress = Progress(world, self.observed)
        self.stages = Stages(world, self.known, self.progress)
        self.polls = PollPace(world, self.progress)
        self.waits = Waits(
            world, self.failures, self.known, self.observed, self.spending, self.progress, self.room
        )
        self.retries = Retries(
            world, self.failures, self.known, self.observed, self.grounds, self.waits
        )
        self.removals = Removals(
            world,
            self.failures,
            self.known,
            self.observed,
            self.grounds,
            self.waits,
            self.retries,
            self.stages,
        )
        self.order = Order(
            world, self.failures, self.known, self.observed, self.grounds, self.progress, self.waits
        )
        self.shape_order = ShapeOrder(
            world, self.failures, self.known, self.observed, self.grounds, self.progress, self.waits
        )
        self.explanations = Explanations(
            world, self.failures, self.known, self.observed, self.spending, self.waits
        )
        self.safety = Safety(world, self.failures, self.observed)
        self.rebuilds = Rebuilds(world, self.failures, self.observed)
        self.decisions = Decisions(
            world,
            self.failures,
            self.known,
            self.observed,
            self.spending,
            self.progress,
            self.waits,
            self.retries,
            self.removals,
            self.order,
            self.explanations,
            self.safety,
            self.rebuilds,
            self.sizes,
            self.growth,
            self.shape_order,
        )

    def told(self, event: Event) -> None:
        """Note a committed event, in a world with stages. Other worlds need only `observed`."""
        self.stages.told(event)
        self.polls.told(event)
        self.observed.told(event)

    def restarted(self, lost: float) -> None:
        """Note that hostler has started, with a clock that has lost so many seconds."""
        self.observed.restarted(lost)
        self.waits.restarted(lost)
        self.polls.restarted()

    def audit(self) -> None:
        """Check what must hold over time, as opposed to at one decision."""
        self.waits.audit()
        self.progress.audit()
        for forge in self._world.forges.values():
            self.safety.audit_adverts(forge)
        for pool in self._world.controller.spec.pools.values():
            self.removals.audit(pool)
            self.rebuilds.audit(pool)
            self.explanations.audit(pool)
            self.sizes.audit_adverts(pool)
        if self._world.scenario.shaped:
            self.explanations.audit_alarm()
