"""What a forge pushes: webhooks, or a scale set's messages."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from hostler.core.events import DemandCounted, JobsHinted
from hostler.core.reports import JobReport, JobState
from hostler.core.spec import Labels
from hostler.sim.world.truth import TrueJob

if TYPE_CHECKING:
    from hostler.sim.world.forge import Forge
    from hostler.sim.world.run import World


class Hooks:
    def __init__(self, world: World, forge: Forge) -> None:
        self.world, self.forge, self.dice = world, forge, world.dice
        self.style = forge.manners.hooks
        self._news: list[JobReport] = []  # a scale set's items, until they are acknowledged
        self._message_due = False
        self.count_is_late = False  # so the last one may stand for jobs that others have replaced

    def send(self, job: TrueJob, report: JobReport) -> None:
        if self.style == "counts":
            if job.shown and report.state is not JobState.BLOCKED:
                self._news.append(report)
                self.reconnect()
        elif self.style != "none":
            self._attempt(job, report)
            if self.dice.strikes("hook_doubled"):
                self.world.clock.after(self._lateness(), self._deliver, job, report)

    def _lateness(self) -> int:
        return self.dice.between(2, self.dice.pick((5, 20, 90)) * self.world.pace)

    def _attempt(self, job: TrueJob, report: JobReport) -> None:
        if self.dice.strikes("hook_lost"):
            self._undelivered(job, report)
        else:
            delay = self._lateness() if self.dice.strikes("hook_late") else 1
            self.world.clock.after(delay, self._deliver, job, report)

    def _undelivered(self, job: TrueJob, report: JobReport) -> None:
        # With no list to poll, only a redelivery can tell of a job.
        if not self.forge.manners.lists and job.state is report.state is JobState.QUEUED:
            self.world.clock.after(30 * self.world.pace, self._attempt, job, report)

    def _deliver(self, job: TrueJob, report: JobReport) -> None:
        if report.state is not job.state and job.last_hooked is job.state:
            self.dice.struck["hook_reordered"] += 1
        elif report.state is job.state:
            job.last_hooked = job.state
        event = JobsHinted(job.forge, (report,) if self.style == "jobs" else ())
        self.world.controller.submit(event, lost=partial(self._undelivered, job, report))

    def reconnect(self) -> None:
        """A scale set's messages come in order, and again until they are acknowledged."""
        if self.style == "counts" and not self._message_due:
            self._message_due = True
            self.count_is_late = self.dice.strikes("hook_late")
            self.world.clock.after(self._lateness() if self.count_is_late else 1, self._push)

    def _push(self) -> None:
        self._message_due = self.count_is_late = False
        waiting: dict[Labels, int] = {
            offer: 0
            for pool in self.world.scenario.spec.pools.values()
            if (offer := pool.offers.get(self.forge.spec.name))
        }
        for report in self.forge.listed.values():
            waiting[report.labels] += report.state is JobState.QUEUED
        if self.forge.manners.advertises:
            waiting = {labels: min(n, self._room(labels)) for labels, n in waiting.items()}
        event = DemandCounted(self.forge.spec.name, waiting, tuple(self._news))
        self.world.controller.submit(event, done=partial(self._acknowledge, len(self._news)))

    def _room(self, labels: Labels) -> int:
        """How many more jobs the scale set may be assigned. Its one label is its pool's name."""
        (pool,) = labels
        running = sum(
            job.labels == labels and job.runner not in ("", "rival")
            for job in self.forge.listed.values()
        )
        return max(0, self.forge.advertised.get(pool, 0) - running)

    def _acknowledge(self, count: int) -> None:
        if not self.dice.strikes("hook_doubled"):
            del self._news[:count]
