"""Simulate what a forge pushes: webhooks, or a scale set's messages."""

from functools import partial

from hostler.core.events import DemandCounted, JobsHinted
from hostler.core.reports import JobReport, JobState
from hostler.core.spec import Labels
from hostler.sim.actors.context import Context
from hostler.sim.model.shape_facts import scale_sets
from hostler.sim.model.truth import TrueForge, TrueJob


class Webhooks:
    def __init__(self, world: Context, forge: TrueForge) -> None:
        self.world, self.forge, self.dice = world, forge, world.dice
        self.style = forge.profile.webhooks
        self._items: list[JobReport] = []  # a scale set's items, until they are acknowledged
        self._message_due = False
        self._adverts = {
            labels: name
            for pool in world.scenario.spec.pools.values()
            for name, labels in scale_sets(pool, forge.spec.name).items()
        }

    def send(self, job: TrueJob, report: JobReport) -> None:
        if self.style == "counts":
            if job.shown and report.state is not JobState.BLOCKED:
                self._items.append(report)
                self.reconnect()
        elif self.style != "none":
            self._attempt(job, report)
            if self.dice.injects("hook_doubled"):
                self.world.clock.after(self._lateness(), self._deliver, job, report)

    def _lateness(self) -> int:
        return self.dice.between(2, self.dice.pick((5, 20, 90)) * self.world.pace)

    def _attempt(self, job: TrueJob, report: JobReport) -> None:
        if self.dice.injects("hook_lost"):
            self._undelivered(job, report)
        else:
            delay = self._lateness() if self.dice.injects("hook_late") else 1
            self.world.clock.after(delay, self._deliver, job, report)

    def _undelivered(self, job: TrueJob, report: JobReport) -> None:
        # With no list to poll, only a redelivery can tell of a job.
        if not self.forge.profile.lists and job.state is report.state is JobState.QUEUED:
            self.world.clock.after(30 * self.world.pace, self._attempt, job, report)

    def _deliver(self, job: TrueJob, report: JobReport) -> None:
        if report.state is not job.state and job.last_notified is job.state:
            self.dice.injected["hook_reordered"] += 1
        elif report.state is job.state:
            job.last_notified = job.state
        event = JobsHinted(job.forge, (report,) if self.style == "jobs" else ())
        self.world.controller.submit(event, lost=partial(self._undelivered, job, report))

    def reconnect(self) -> None:
        """Schedule a scale set's next message. They come in order, until acknowledged."""
        if self.style == "counts" and not self._message_due:
            self._message_due = True
            self.forge.count_is_late = self.dice.injects("hook_late")
            self.world.clock.after(self._lateness() if self.forge.count_is_late else 1, self._push)

    def _push(self) -> None:
        self._message_due = self.forge.count_is_late = False
        waiting = dict.fromkeys(self._adverts, 0)
        for report in self.forge.listed.values():
            waiting[report.labels] += report.state is JobState.QUEUED
        if self.forge.profile.advertises:
            waiting = {labels: min(n, self._room(labels)) for labels, n in waiting.items()}
        event = DemandCounted(self.forge.spec.name, waiting, tuple(self._items))
        self.world.controller.submit(event, done=partial(self._acknowledge, len(self._items)))

    def _room(self, labels: Labels) -> int:
        """Return how many more jobs the scale set may be assigned."""
        running = sum(
            job.labels == labels and job.runner not in ("", "rival")
            for job in self.forge.listed.values()
        )
        return max(0, self.forge.advertised.get(self._adverts[labels], 0) - running)

    def _acknowledge(self, count: int) -> None:
        if not self.dice.injects("hook_doubled"):
            del self._items[:count]
