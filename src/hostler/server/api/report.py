"""GET /api/v1/report: what machines have cost in a period, with `hostler.costs`."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict

from aiohttp import web

from hostler.core.events import JobsHinted
from hostler.costs.question import GROUPS, Question, date_of
from hostler.costs.report import Report, as_csv, report
from hostler.errors import Refused, StateError
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX
from hostler.server.http.timing import timed

POLL_TIMEOUT = 5.0
# A job that no poll has shown is looked for only after its runner's cleanup, which one poll begins.
POLLS = 2

_THREAD = ThreadPoolExecutor(1, "hostler-report")  # so that slow reports hold up only each other


def question_of(request: web.Request, runtime: Runtime) -> Question:
    if request.query.get("format", "json") not in ("json", "csv"):
        raise Refused("format: give json or csv")
    return Question.of(request.query, runtime.clock.now())


async def answer(request: web.Request, runtime: Runtime, question: Question) -> web.Response:
    """Return the report in the request's format. It is made in a thread."""
    now, teams = runtime.clock.now(), runtime.setup.config.teams

    def make() -> web.Response:
        began = time.thread_time()
        made = report(
            question, runtime.store.history.costs(question, now), teams, runtime.logger.redact
        )
        if request.query.get("format") == "csv":
            response = web.Response(text=as_csv(made), content_type="text/csv")
        else:
            response = web.json_response(asdict(made))
        response.headers["Cache-Control"] = "no-store"
        return timed(response, began)

    return await asyncio.get_running_loop().run_in_executor(_THREAD, make)


async def _catch_up(runtime: Runtime) -> None:
    """Poll the forges where we have runners, since a job may just have ended on any of them."""
    queries = runtime.core.queries
    at_work = {runner.forge for runner in queries.runners.values()}
    unnamed = {runner.forge for runner in queries.runners.values() if not runner.job}

    async def poll(name: str, times: int) -> None:
        for _ in range(times):
            asked_at = runtime.clock.now()
            await runtime.submit(JobsHinted(name, ()))
            while (forge := queries.forge(name)) and not forge.is_unreadable:
                if forge.polled_at is not None and forge.polled_at >= asked_at:
                    break
                await asyncio.sleep(0.02)
        await runtime.submit(JobsHinted("", ()))  # returns once what was read is committed

    with suppress(TimeoutError, StateError):
        async with asyncio.timeout(POLL_TIMEOUT):
            await asyncio.gather(*(poll(f, POLLS if f in unnamed else 1) for f in at_work))


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def get_report(request: web.Request) -> web.Response:
        question = question_of(request, runtime)
        if question.last >= date_of(runtime.clock.now()):
            await _catch_up(runtime)
        return await answer(request, runtime, question)

    openapi.route(
        app,
        "GET",
        f"{PREFIX}/report",
        get_report,
        "What machines have cost in a period, by UTC day.",
        query={
            "from": "The first day, such as `2026-01-01`. Default: the first of `to`'s month.",
            "to": "The last day, which is included. Default: today.",
            "month": "A month, such as `2026-01`, in place of `from` and `to`.",
            "by": f"What a row is: {', '.join(GROUPS)}. Default: repo.",
            "pool": "Count only this pool.",
            "format": "`json` or `csv`.",
        },
        reply=Report,
    )
