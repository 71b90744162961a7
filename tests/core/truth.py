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
    unobtainable: bool = False
    stale_until: float = 0.0  # until then the forge shows no sign that it has started

    def report(self, state=None):
        state = state or self.state
        named = state is JobState.RUNNING or state is JobState.DONE
        runner = self.runner if named else ""
        return JobReport(
            self.id, state, self.labels, runner, self.handle, run=self.run, name=self.id
        )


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


@dataclass
class Machine:
    id: str
    provider: str
    power: Power = Power.STARTING
    calls_home: bool = True
    reachable: bool = True
    runners: list = field(default_factory=list)
