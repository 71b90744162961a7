"""Keep reporting jobs that run on our runners while the scope's job list lacks them.

A job leaves that list when it ends, but also when its repository is transferred, and from Gitea
1.27 while it cleans up after a cancel. The server deletes an ephemeral runner when its job ends, so
a runner that is still registered is evidence that its job still runs.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from hostler.core.reports import Demand, JobReport, JobState, RunnerRef
from hostler.errors import AdapterError
from hostler.forges.repo_reads import some_of

ASKED_IN_A_READ = 100
AT_ONCE = 8
READ_TIMEOUT = 5.0


class RunningJobs:
    """Remembers our runners, and the job that each was last known to have."""

    def __init__(self, is_registered: Callable[[RunnerRef], Awaitable[bool]]) -> None:
        self._is_registered = is_registered
        self.runners: dict[str, RunnerRef] = {}  # ours, by name, as far as calls have shown them
        self._held: dict[str, tuple[RunnerRef, JobReport]] = {}  # by the runner's name

    def note_runner(self, runner: RunnerRef) -> None:
        self.runners[runner.name] = runner

    def forget(self, runner: RunnerRef) -> None:
        self.runners.pop(runner.name, None)
        self._held.pop(runner.name, None)

    def hold(self, runner: RunnerRef, job: JobReport) -> JobReport:
        """Note that this runner has this job, and return the job as running there."""
        job = replace(job, state=JobState.RUNNING, runner=runner.name)
        self._held[runner.name] = self.runners.get(runner.name, runner), job
        return job

    def job_of(self, runner: RunnerRef) -> JobReport | None:
        return self._held[runner.name][1] if runner.name in self._held else None

    def jobs(self) -> list[JobReport]:
        return [job for _, job in self._held.values()]

    def asked_about(self, jobs: Iterable[JobReport]) -> None:
        """Learn which runners have jobs from the core's `recheck`, which guests also inform."""
        for job in jobs:
            if job.state is JobState.RUNNING and job.runner in self.runners:
                self.hold(self.runners[job.runner], job)

    async def still_runs(self, job: JobReport) -> bool:
        """Return whether the job's runner is still registered."""
        return await self._is_registered(self.runners.get(job.runner) or RunnerRef(job.runner))

    async def completed(self, demand: Demand) -> Demand:
        """Return the poll with the running jobs that it lacks.

        If a job's runner cannot be read, its repository is marked as unread.
        """
        listed = {job.id: job for job in demand.jobs}
        missing = []
        for name, (runner, job) in list(self._held.items()):
            if job.id not in listed:
                missing.append((runner, job))
            elif not _is_same_attempt(listed[job.id], job):
                del self._held[name]
        if not (missing and demand.running_complete):
            return demand
        answers = await self._ask([runner for runner, _ in missing[:ASKED_IN_A_READ]])
        running, unread = [], set()
        for runner, job in missing:
            if runner.name not in answers:
                unread.add(job.repo)
            elif answers[runner.name]:
                running.append(job)
            else:
                self._held.pop(runner.name, None)
        problem = demand.problem
        if unread and len(answers) < min(len(missing), ASKED_IN_A_READ):
            problem = f"the runners of unlisted jobs in {some_of(unread)} could not be read"
        jobs = (*demand.jobs, *running)
        return replace(demand, jobs=jobs, unread=tuple(sorted(unread)), problem=problem)

    async def _ask(self, runners: list[RunnerRef]) -> dict[str, bool]:
        """Return whether each runner is registered, by name, for those that are read in time."""
        answers, turns = dict[str, bool](), iter(runners)

        async def work() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(READ_TIMEOUT):
                    for runner in turns:
                        with suppress(AdapterError):
                            answers[runner.name] = await self._is_registered(runner)

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        return answers


def _is_same_attempt(listed: JobReport, held: JobReport) -> bool:
    same = listed.runner in ("", held.runner) and listed.handle == held.handle
    return same and listed.state is JobState.RUNNING
