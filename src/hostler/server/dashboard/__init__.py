"""The dashboard: a static page (`static/`), and the routes from which it reads its data.

- `present.py`: current problems, and a summary of each pool.
- `lists.py`: pages of jobs and machines.
- The charts: `recorder.py` feeds each committed step to `tally.py`, which counts levels and waits.
  `series.py` sums those in time buckets, and `past.py` turns buckets into charts.
- Cost and the operations come from `api/report.py` and `api/operations.py`.

The page itself holds no data and needs no login. Its requests carry a session from
`auth/sessions.py`.
"""

import asyncio
import hashlib
import time
from functools import cache
from importlib.resources import files

from aiohttp import web

from hostler.errors import Forbidden, Refused
from hostler.explain.view import View
from hostler.runtime.service import Runtime
from hostler.server.api import openapi, report
from hostler.server.api.routing import (
    GRANT,
    PREFIX,
    bearer,
    open_to_sessions,
    refusal,
    unauthorized,
)
from hostler.server.auth.sessions import LOGIN_CODE_TTL, SESSIONS, Sessions
from hostler.server.dashboard.lists import LISTS, ListQuery
from hostler.server.dashboard.past import Charts
from hostler.server.dashboard.present import snapshot
from hostler.server.dashboard.recorder import Recorder
from hostler.server.dashboard.series import RANGES
from hostler.server.http.timing import timed

MAX_WORDS = 8
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_UNCACHED = {"Cache-Control": "no-store"}


def sign_in_link(app: web.Application, url: str) -> str:
    """Return a link that signs one browser in, read-only, within ten minutes."""
    return f"{url}/{app[SESSIONS].fragment()}"


def add_routes(app: web.Application, runtime: Runtime) -> None:
    sessions = app[SESSIONS] = Sessions(runtime)
    recorder, charts = Recorder(runtime), Charts()
    app.cleanup_ctx.append(recorder.recording)

    async def sign_in(request: web.Request) -> web.Response:
        try:
            given = sessions.start_session(bearer(request))
        except Forbidden as error:
            return refusal(403, "forbidden", f"{error}; the dashboard shows every pool")
        return web.json_response({"pass": given}, headers=_UNCACHED) if given else unauthorized()

    async def make_dashboard_link(request: web.Request) -> web.Response:
        token = bearer(request) if request.query.get("operate") == "true" else ""
        fragment = sessions.fragment(token)
        return web.json_response({"fragment": fragment, "expires_in": LOGIN_CODE_TTL})

    @open_to_sessions
    async def get_dashboard_present(request: web.Request) -> web.Response:
        granted, began = request[GRANT], time.thread_time()
        operator = {"operator": None if granted.read_only else granted.name}
        body = snapshot(View(runtime)) | operator
        return timed(web.json_response(body, headers=_UNCACHED), began)

    @open_to_sessions
    async def get_dashboard_report(request: web.Request) -> web.Response:
        """The API's report, less the poll that it asks for, since a page asks again and again."""
        return await report.answer(request, runtime, report.question_of(request, runtime))

    @open_to_sessions
    async def get_dashboard_past(request: web.Request) -> web.Response:
        name = request.query.get("range", "")
        if name not in RANGES:
            raise Refused(f"range: give one of {', '.join(RANGES)}")
        start, buckets = recorder.window(name)
        pool = request.query.get("pool", "")
        body = await asyncio.to_thread(charts.figures, name, start, buckets, pool)
        body |= {"start": start + runtime.clock.offset, "step": RANGES[name].step}
        return web.json_response(body, headers=_UNCACHED)

    @open_to_sessions
    async def get_dashboard_list(request: web.Request) -> web.Response:
        query = request.query
        name, page = query.get("of", ""), query.get("page", "0")
        if name not in LISTS:
            raise Refused(f"of: give one of {', '.join(LISTS)}")
        if not (page.isdecimal() and len(page) < 10):
            raise Refused("page: give a number, from 0")
        words = query.get("filter", "").lower().split()[:MAX_WORDS]
        view, began = View(runtime), time.thread_time()
        body = await LISTS[name](view, ListQuery(query.get("pool", ""), words, int(page)))
        body |= {"now": view.wall(view.now)}
        return timed(web.json_response(body, headers=_UNCACHED), began)

    app.router.add_get("/", _serve_file)
    app.router.add_post("/dashboard/sign-in", sign_in)
    app.router.add_get("/dashboard/{name}", _serve_file)
    for method, path, handler in (
        ("POST", "link", make_dashboard_link),
        ("GET", "present", get_dashboard_present),
        ("GET", "past", get_dashboard_past),
        ("GET", "report", get_dashboard_report),
        ("GET", "list", get_dashboard_list),
    ):
        summary = "For the dashboard alone: it may change in any release."
        path = f"{PREFIX}/dashboard/{path}"
        refusals = {400: "`bad_request`"}
        openapi.route(
            app, method, path, handler, summary, reply={"type": "object"}, refusals=refusals
        )


@cache
def _files() -> dict[str, bytes]:
    folder = files(__name__) / "static"
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


async def _serve_file(request: web.Request) -> web.Response:
    name = request.match_info.get("name", "index.html")
    body, kind = _files().get(name), _TYPES.get(name.rpartition(".")[2])
    if body is None or kind is None:
        raise web.HTTPNotFound
    headers = {
        "Content-Security-Policy": POLICY,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
        "ETag": f'"{hashlib.sha256(body).hexdigest()[:16]}"',
    }
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=kind, charset="utf-8", headers=headers)
