"""Check invariant 10 for quick polls: they end with the work, and when the forge is in trouble."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.model.records import Runner
from hostler.core.reports import FaultKind, JobReport, JobState
from hostler.sim.checks.coverage import Case
from hostler.sim.checks.progress import Progress
from hostler.sim.checks.view import WorldView
from hostler.sim.model.invariants import Violation
from hostler.sim.model.truth import ROUNDING

QUIET_SHARE = 1 / 120
AFTER_THROTTLING = 3600.0
PROMPTED = 1.0  # a webhook or a runner's end may bring a poll forward to this
FIRST_RETRY = 5.0


@dataclass(slots=True)
class _Seen:
    """What one hostler process has seen of one forge."""

    began: float = -inf  # the last poll
    active_at: float = -inf  # when a job that a pool fits last may have seemed to change
    prompted_at: float = -inf
    retry_at: float = -inf
    throttled_at: float = inf
    in_part: bool = False
    has_runners: bool = False  # at the last poll
    runners: int = 0  # how many there had been by then
    shown: dict[str, JobState] | None = None  # by the last poll, unless there is later news


class PollPace:
    def __init__(self, world: WorldView, progress: Progress) -> None:
        self.progress = progress
        self.world, self.clock = world, world.clock
        self._seen: dict[str, _Seen] = defaultdict(_Seen)

    def restarted(self) -> None:
        self._seen.clear()

    def told(self, event: e.Event) -> None:
        now = self.clock.now
        if isinstance(event, e.JobsHinted):
            seen = self._seen[event.forge]
            seen.prompted_at = now
            if self._served(event.forge, event.jobs):
                seen.active_at, seen.shown = now, None
        elif isinstance(event, e.DemandRead):
            seen, shown = self._seen[event.forge], self._served(event.forge, event.demand.jobs)
            overtaken = seen.active_at >= seen.began and seen.shown is None
            if shown != seen.shown:
                seen.active_at = now
            seen.shown, seen.in_part = None if overtaken else shown, bool(event.demand.problem)
        elif isinstance(event, e.Reconfigured):  # other jobs may fit now
            for seen in self._seen.values():
                seen.shown = None
        elif isinstance(event, e.Failed) and isinstance(event.action, a.ForgeCall):
            seen = self._seen[event.action.forge]
            if event.fault.kind is FaultKind.THROTTLED:
                seen.throttled_at = now
            if isinstance(event.action, a.ReadDemand):
                seen.retry_at = now + max(FIRST_RETRY, event.fault.retry_after)

    def _served(self, forge: str, reports: tuple[JobReport, ...]) -> dict[str, JobState]:
        jobs = self.world.forges[forge].jobs
        return {each.id: each.state for each in reports if self.progress.fitting(jobs[each.id])}

    def polling(self, name: str) -> None:
        """Check the time since the forge's last poll began."""
        spec, seen, now = self.world.forges[name].spec, self._seen[name], self.clock.now
        if spec.quick_poll == inf:
            return
        if now < seen.retry_at - ROUNDING:
            raise Violation(10, f"{name} is polled {seen.retry_at - now:.1f} s before its retry")
        if self._has_had_runners(name, seen):
            seen.active_at, seen.prompted_at, seen.shown = now, now, None
        # A poll that was due when the limit was met still goes out.
        limited = seen.throttled_at < seen.began and now < seen.throttled_at + AFTER_THROTTLING
        quiet_for = seen.began - seen.active_at if seen.active_at > -inf else inf
        least = min(spec.poll, max(spec.quick_poll, quiet_for * QUIET_SHARE))
        least = spec.poll if limited or seen.in_part else least
        least = min(least, PROMPTED) if seen.prompted_at >= seen.began else least
        exemption = "it is the first, or a retry" if seen.retry_at >= seen.began else ""
        gap, seen.began = now - seen.began, now
        if self.world.coverage.note(Case.POLLS, exemption) and gap < least - ROUNDING:
            raise Violation(10, f"{name} is polled after {gap:.1f} s, of {least:.1f} s")

    def _has_had_runners(self, name: str, seen: _Seen) -> bool:
        """Whether hostler has had a runner there since it last polled, or just before."""
        before, seen.runners = (
            seen.runners,
            sum(r.forge == name for r in self.world.runners.values()),
        )
        records = self.world.controller.disk.records.values()
        had, seen.has_runners = (
            seen.has_runners,
            any(type(r) is Runner and r.forge == name for r in records),
        )
        return had or seen.has_runners or before != seen.runners
