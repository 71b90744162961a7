"""A scale set's messages, and the job reports that they stand for."""

from pydantic import Field, RootModel

from hostler.core.reports import JobReport, JobState
from hostler.core.spec import Labels
from hostler.forges.github.config import REPO
from hostler.forges.github.payloads import Part, Text
from hostler.forges.github.scale_sets import Statistics
from hostler.forges.history import unix
from hostler.forges.job_times import Moment, ran
from hostler.forges.workflow_events import origin_of

STATES = {
    "JobAssigned": JobState.QUEUED,
    "JobStarted": JobState.RUNNING,
    "JobCompleted": JobState.DONE,
}
CONCLUSIONS = {"succeeded": "success", "failed": "failure", "canceled": "cancelled"}


class Message(Part):
    id: int = Field(alias="messageid")
    kind: str = Field(alias="messagetype")
    statistics: Statistics | None = None
    body: str = ""


class Item(Part):
    kind: str = Field(default="", alias="messagetype")
    request: int = Field(default=0, alias="runnerrequestid")
    job: Text = Field(default="", alias="jobid")
    owner: str = Field(default="", alias="ownername")
    repo: str = Field(default="", alias="repositoryname")
    run: int = Field(default=0, alias="workflowrunid")
    workflow: Text = Field(default="", alias="jobworkflowref")
    name: Text = Field(default="", alias="jobdisplayname")
    event: Text = Field(default="", alias="eventname")
    runner: Text = Field(default="", alias="runnername")
    result: Text = ""
    queued_at: Moment = Field(default=None, alias="queuetime")
    started_at: Moment = Field(default=None, alias="runnerassigntime")
    ended_at: Moment = Field(default=None, alias="finishtime")

    def report(self, offer: Labels, server: str) -> JobReport:
        state, conclusion = STATES[self.kind], CONCLUSIONS.get(self.result.lower(), self.result)
        if conclusion == "cancelled" and not self.runner:
            state = JobState.BLOCKED  # perhaps only withdrawn, to be assigned again
        repo = f"{self.owner}/{self.repo}"
        located = bool(self.run and REPO.fullmatch(repo))
        return JobReport(
            id=self.job or f"request-{self.request}",  # older servers send no job id
            state=state,
            labels=offer,
            runner=self.runner,
            repo=repo if located else "",
            run=str(self.run) if located else "",
            workflow=self.workflow.partition("@")[0].rpartition("/")[2],
            name=self.name,
            url=f"{server}/{repo}/actions/runs/{self.run}" if located else "",
            conclusion=conclusion,
            counted=True,
            origin=origin_of(self.event),
            created_at=unix(self.queued_at),
            ran=ran(self.started_at, self.ended_at) if state is JobState.DONE else None,
        )


class Items(RootModel[list[Item]]):
    pass


def withdrawn(job: JobReport) -> bool:
    """Return whether GitHub has withdrawn the job from its set, perhaps to assign it again."""
    return job.counted and job.state is JobState.BLOCKED
