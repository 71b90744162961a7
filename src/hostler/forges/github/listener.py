"""Turning a scale set's messages into counts of demand and news of jobs."""

import asyncio
import time
from collections.abc import Sequence

from pydantic import Field, RootModel

from hostler.core.events import DemandCounted
from hostler.core.reports import JobReport, JobState
from hostler.core.spec import Labels
from hostler.errors import AdapterError
from hostler.forges.github.config import REPO
from hostler.forges.github.payloads import Part, Text
from hostler.forges.github.scale_sets import Statistics
from hostler.forges.github.service import decode
from hostler.forges.github.session import Session
from hostler.forges.port import Emit

SHORTEST_POLL = 0.5  # so that a server that answers nothing at once is not hammered
LONGEST_PAUSE = 30.0
MAX_WAITING = 10_000  # a runner group holds no more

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
    runner: Text = Field(default="", alias="runnername")
    result: Text = ""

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
        )


class Items(RootModel[list[Item]]):
    pass


def withdrawn(job: JobReport) -> bool:
    return job.counted and job.state is JobState.BLOCKED


class Listener:
    def __init__(self, forge: str, server: str, offer: Labels, session: Session) -> None:
        self._forge, self._server, self._offer, self._session = forge, server, offer, session
        self.error: AdapterError | None = None
        self.failures = 0

    async def listen(self, emit: Emit) -> None:
        """One session, until it fails or is cancelled."""
        try:
            await self._count(emit, await self._session.open())
            self.error, last = None, 0
            while True:
                last = await self._receive(emit, last)
                self.failures = 0
        finally:
            await self._session.close()

    async def _receive(self, emit: Emit, last: int) -> int:
        began = time.monotonic()
        reply = await self._session.poll(last)
        if reply.status == 202 or not reply.body.strip():
            await asyncio.sleep(began + SHORTEST_POLL - time.monotonic())
            # A count can change with no message, as when a run is re-run.
            await self._count(emit, await self._session.statistics())
            return last
        message = decode(reply, Message)
        if message.kind == "RunnerScaleSetJobMessages":
            items = decode(reply, Items, message.body or "[]").root
            if available := [item.request for item in items if item.kind == "JobAvailable"]:
                await self._session.acquire(available)
            news = [item.report(self._offer, self._server) for item in items if item.kind in STATES]
            await self._count(emit, message.statistics, news)
        await self._session.acknowledge(message.id)
        return message.id

    async def _count(
        self, emit: Emit, statistics: Statistics | None, news: Sequence[JobReport] = ()
    ) -> None:
        latest = {job.id: job for job in news}
        waiting = {}
        if statistics:
            count = statistics.assigned - statistics.running
            if not statistics.assigned:  # it has been seen to read 0 beside a new assignment
                count = sum(job.state is JobState.QUEUED for job in latest.values())
            waiting[self._offer] = min(max(count, 0), MAX_WAITING)
        if waiting or latest:
            await emit(DemandCounted(self._forge, waiting, tuple(latest.values())))


async def listen_to_all(listeners: Sequence[Listener], emit: Emit) -> None:
    """A set that fails is tried again without disturbing the others. Raises once all are down."""
    down: set[Listener] = set()

    async def persist(listener: Listener) -> None:
        while True:
            try:
                down.discard(listener)
                await listener.listen(emit)
            except AdapterError as error:
                listener.error = error
                listener.failures += 1
                down.add(listener)
                if len(down) == len(listeners):
                    raise
            await asyncio.sleep(min(2.0 ** min(listener.failures - 1, 5), LONGEST_PAUSE))

    tasks = [asyncio.create_task(persist(listener)) for listener in listeners]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():  # a second one would cut short the closing of its session
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
