"""GET /api/v1/jobs: the jobs that wait, run or have ended, filtered."""

import asyncio
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase

from aiohttp import web

from hostler.core.model.records import Job, Runner
from hostler.core.reports import JobState
from hostler.errors import Refused
from hostler.explain import outcomes
from hostler.explain.view import View
from hostler.runtime.service import Runtime
from hostler.server.api import listing, openapi
from hostler.server.api.listing import Search, Wanted
from hostler.server.api.routing import PREFIX, filters_by_pool
from hostler.settings import split_commas

WAITING = ("queued", "no_pool", "elsewhere", "blocked")
STATES = (*WAITING, "running", "succeeded", "failed", "cancelled", "stopped", "lost", "ended")
MAX_PATTERN = 200


@dataclass(frozen=True, slots=True)
class JobRow:
    id: str
    state: str
    forge: str
    pool: str
    repo: str
    workflow: str
    name: str
    labels: list[str]
    machine: str
    url: str
    queued_at: float | None
    started_at: float | None
    since: float


@dataclass(frozen=True, slots=True)
class JobList:
    now: float
    jobs: list[JobRow]
    more: bool


def add_routes(app: web.Application, runtime: Runtime) -> None:
    @filters_by_pool
    async def list_jobs(request: web.Request) -> web.Response:
        view, query = View(runtime), request.query
        wanted = Wanted.of(request, STATES)
        forge, repo = query.get("forge", ""), query.get("repo", "").lower()
        labels = {label.lower() for label in split_commas(query.getall("label", ()))}
        if len(repo) > MAX_PATTERN:
            raise Refused(f"repo may have up to {MAX_PATTERN} characters")

        def fits(job: Job) -> bool:
            return (
                not (job.anonymous or job.duplicate_of)
                and forge in ("", job.forge)
                and (not repo or fnmatchcase(job.repo.lower(), repo))
                and labels <= {label.lower() for label in job.labels}
            )

        search, rows = Search(view, wanted), list[JobRow]()
        with_ended = not wanted.states or not wanted.states <= {*WAITING, "running"}
        live = list(view.queries.jobs.values())
        async for batch in search.batches(Job, live, with_ended, forge=forge):
            jobs = list(filter(fits, batch))
            runners = await view.records(Runner, (job.runner for job in jobs))
            rows += filter(None, (_row(view, j, runners.get(j.runner), wanted) for j in jobs))
            if len(rows) > wanted.limit:
                break
            await asyncio.sleep(0)  # for the control loop
        more = search.gave_up or len(rows) > wanted.limit
        return web.json_response(asdict(JobList(view.wall(view.now), rows[: wanted.limit], more)))

    openapi.route(
        app,
        "GET",
        f"{PREFIX}/jobs",
        list_jobs,
        "The jobs that wait or run, and then those that have ended, the newest first.",
        query=listing.QUERY
        | {
            "state": f"Any of {', '.join(STATES)}, with commas between them.",
            "forge": "Only this forge's.",
            "repo": "Only this repository's. `*` matches any text.",
            "label": "Labels that a job must have, with commas between them.",
        },
        reply=JobList,
    )


def _standing(view: View, job: Job, runner: Runner | None) -> tuple[str, list[str]]:
    """Return the job's state, and the pool that it ran in or those that fit it."""
    forge = view.queries.forge(job.forge)
    if job.live and forge and job.state in (JobState.QUEUED, JobState.BLOCKED):
        pools = forge.pools_for(job)
        if pools or job.state is JobState.BLOCKED:
            return job.state.value, pools
        return "elsewhere" if forge.is_served_elsewhere(job) else "no_pool", []
    runs = job.live and job.state is JobState.RUNNING
    state = outcomes.of_job(job, runner) or ("running" if runs else "ended")
    return state, [runner.pool] if runner else []


def _row(view: View, job: Job, runner: Runner | None, wanted: Wanted) -> JobRow | None:
    state, pools = _standing(view, job, runner)
    pool = next(filter(wanted.shows, pools or [""]), None)
    if pool is None or not wanted.has(state, view.wall(job.since)):
        return None
    repo, workflow, name, url = map(view.redact, (job.repo, job.workflow, job.name, job.url))
    # Those in brackets stand for a forge's own rules.
    labels = sorted(view.redact(label) for label in job.labels if not label.startswith("("))
    queued, started = (at and view.wall(at) for at in (job.queued_at, job.started_at))
    return JobRow(
        job.id, state, job.forge, pool, repo, workflow, name, labels,
        runner.machine if runner else "", url, queued, started, view.wall(job.since),
    )  # fmt: skip
