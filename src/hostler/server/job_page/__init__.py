"""GET /jobs/RUNNER/SIGNATURE: one job's page, for whoever has the link from its log.

`explain/job_page.py` chooses what the page may say. It is plain HTML with its style inside, so it
needs no other route, and works below any prefix that a proxy gives it.
"""

import base64
import hashlib
import hmac
from html import escape
from importlib.resources import files

from aiohttp import web

from hostler.config import job_links
from hostler.errors import StateError, Throttled
from hostler.explain.job_page import JobPage, of_runner
from hostler.explain.view import View
from hostler.explain.words import duration
from hostler.runtime.service import Runtime
from hostler.util.rate_limits import RateLimiter

PAGES_PER_SECOND = 10  # each reads the history, and a link may be public
REFRESH = 10  # seconds, while the job runs

_STYLE = (files(__name__) / "page.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}


def add_routes(app: web.Application, runtime: Runtime) -> None:
    limiter = RateLimiter()

    async def get_job_page(request: web.Request) -> web.Response:
        runner = request.match_info["rest"].partition("/")[0]
        signed = job_links.path(runtime.installation.secret, runner)
        if not hmac.compare_digest(
            *(each.encode(errors="replace") for each in (request.path, signed))
        ):
            return _notice(404, "This is not the link of a job. Copy all of it from the job's log.")
        try:
            limiter.spend(PAGES_PER_SECOND)
            page = await of_runner(View(runtime), runner)
        except Throttled:
            return _notice(429, "hostler is busy. Try again in a moment.")
        except StateError:
            return _notice(503, "hostler cannot read its records just now. Try again later.")
        if page is None:
            return _notice(410, "This job is too old: hostler no longer has its records.")
        refresh = f'<meta http-equiv="refresh" content="{REFRESH}">' * (page.status == "running")
        return _document(200, f"{page.name or 'Job'}: {page.status}", _body(page), refresh)

    app.router.add_get(f"{job_links.PREFIX}{{rest:.*}}", get_job_page)


def _notice(status: int, text: str) -> web.Response:
    return _document(status, "hostler", f"<section><p>{escape(text)}</p></section>")


def _document(status: int, title: str, body: str, head: str = "") -> web.Response:
    text = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">{head}'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><main><header>hostler</header>\n{body}\n</main></body></html>\n"
    )
    data = text.encode(errors="replace")
    return web.Response(status=status, body=data, content_type="text/html", headers=_HEADERS)


def _body(page: JobPage) -> str:
    advice = f"<p>{escape(page.advice)}</p>" if page.advice else ""
    facts = {"Pool": page.pool, "Runner": page.runner, "Used": page.used}
    rows = "".join(f"<dt>{k}</dt><dd>{escape(value)}</dd>" for k, value in facts.items() if value)
    is_page = page.url.startswith(("https://", "http://"))
    back = f'<p><a href="{escape(page.url)}">Open the job at the forge</a></p>' if is_page else ""
    return (
        f'<section><p class="status {page.status}">{page.status}</p>'
        f"<h1>{escape(page.name or 'The job of this runner')}</h1>"
        f'<p class="headline">{escape(page.headline)}</p>{advice}</section>\n'
        f"<section>{_wait(page)}</section>\n"
        f"<section><h2>Where it ran</h2><dl>{rows}</dl>{back}</section>"
    )


def _wait(page: JobPage) -> str:
    if page.waited is None:
        return "<h2>Its wait</h2><p>hostler has no record of this job in the queue.</p>"
    reasons = "".join(f"<p>{escape(reason)}</p>" for reason in page.reasons)
    rows = "".join(
        f'<tr><th scope="row">{escape(label)}</th>'
        f'<td><progress max="{page.waited or 1}" value="{seconds}"></progress></td>'
        f"<td>{duration(seconds)}</td></tr>"
        for label, seconds in page.parts
    )
    return f"<h2>It waited {duration(page.waited)}</h2>{reasons}<table>{rows}</table>"
