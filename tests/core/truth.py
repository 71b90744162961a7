"""What really exists in the world of the core's tests."""

from dataclasses import dataclass, field

from hostler.core.reports import JobReport, JobState, Power


@dataclass
class Job:
    id: str
    labels: frozenset
    forge: str
    state: JobState = JobState.QUEUED
    runner: str = ""
    handle: str = ""
    run: str = "1"
    killed: bool = False
    conclusion: str = ""
    undelivered: bool = False  # the answer that gives it to a runner is lost
    nameless: bool = False  # the forge never names its runner
    unobtainable: bool = False
    hidden: bool = False  # its repository has left the token's sight: no list shows it, and 404
    only_in: str = ""  # the one pool whose runner group admits it
    repo: str = ""
    also_in: tuple = ()  # other forges whose scope holds it
    stale_until: float = 0.0  # until then the forge shows no sign that it has started

    @property
    def scopes(self):
        return self.forge, *self.also_in

    def report(self, state=None):
        state = state or self.state
        named = state is JobState.RUNNING or state is JobState.DONE
        runner = self.runner if named and not self.nameless else ""
        return JobReport(
            self.id, state, self.labels, runner, self.handle, run=self.run, name=self.id,
            conclusion=self.conclusion, repo=self.repo,
        )  # fmt: skip


@dataclass
class Runner:
    name: str
    forge: str
    labels: frozenset
    handle: str = ""
    machine: str = ""
    registered: bool = True
    alive: bool = False
    door_open: bool = True
    job: Job | None = None
    repo: str = ""  # it is registered with that one alone
    pool: str = ""

    @property
    def has_job(self):
        """As its guest sees it."""
        return self.job is not None and not self.job.undelivered


@dataclass
class Machine:
    id: str
    provider: str
    power: Power = Power.STARTING
    calls_home: bool = True
    reachable: bool = True
    runners: list = field(default_factory=list)
