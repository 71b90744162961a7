"""What really exists in a virtual world, as opposed to what the core believes."""

from dataclasses import KW_ONLY, dataclass, field

from hostler.core.reports import JobReport, JobState, Power
from hostler.core.spec import Labels


@dataclass(eq=False)
class Job:
    id: str
    labels: Labels
    _: KW_ONLY
    state: JobState = JobState.QUEUED
    runner: str = ""
    killed: bool = False  # its runner was stopped while it ran
    undelivered: bool = False  # the forge assigned it, but the runner never got that answer
    run: str = "1"
    workflow: str = ""
    name: str = ""

    def report(self) -> JobReport:
        """Return the job as the forge would list it."""
        return JobReport(
            self.id, self.state, self.labels, self.runner,
            run=self.run, workflow=self.workflow, name=self.name,
        )  # fmt: skip


@dataclass(slots=True, eq=False)
class Runner:
    name: str
    forge: str
    pool: str
    labels: Labels
    repo: str = ""  # if set, it is registered with that repository alone
    handle: str = ""  # if set, it takes only the job with that handle
    machine: str = ""  # empty until it is started
    registered: bool = True
    alive: bool = False  # its process is running
    schedulable: bool = True  # False once it is cordoned
    job: Job | None = None

    @property
    def has_job(self) -> bool:
        """Whether the runner's guest can see a job."""
        return self.job is not None and not self.job.undelivered


@dataclass(slots=True, eq=False)
class Machine:
    id: str
    provider: str
    power: Power = Power.STARTING
    calls_home: bool = True  # it has a guest; otherwise it boots with its one runner
    reachable: bool = True  # its guest can connect to hostler
    runners: list[Runner] = field(default_factory=list)
    ref: str = ""  # once it is rebuilt, the id of its server's first machine
