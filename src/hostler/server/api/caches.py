"""The routes that show the caches, and list and remove their entries."""

from dataclasses import asdict, dataclass

from aiohttp import web

from hostler.caching.protocol import ListedEntry, Query, RepoUse, Token
from hostler.errors import Unavailable
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.routing import PREFIX, mutating, refusal

PATH = f"{PREFIX}/caches"
_FILTERS = {
    "repo": "Only this repository's, such as `acme/app`.",
    "ref": "Only this ref's, such as `main` or `refs/pull/7/head`.",
    "key": "Only those whose key begins with this.",
}


@dataclass(frozen=True, slots=True)
class CacheStatus:
    name: str
    serving: bool
    problem: str
    since: float  # when its service started, and so its counts
    entries: int
    size: int
    max_size: int
    repos: tuple[RepoUse, ...]


@dataclass(frozen=True, slots=True)
class Caches:
    caches: list[CacheStatus]


@dataclass(frozen=True, slots=True)
class Entries:
    count: int
    size: int
    entries: tuple[ListedEntry, ...]


@dataclass(frozen=True, slots=True)
class ServiceToken:
    token: str


def statuses(runtime: Runtime) -> list[CacheStatus]:
    tables, redact = runtime.setup.config.caches, runtime.logger.redact
    return [
        CacheStatus(
            name,
            r.serving,
            redact(r.problem),
            r.since,
            r.entries,
            r.size,
            tables[name].size,
            r.repos,
        )
        for name, r in runtime.caches.reports().items()
    ]


def add_routes(app: web.Application, runtime: Runtime) -> None:
    async def list_caches(request: web.Request) -> web.Response:
        return web.json_response(asdict(Caches(statuses(runtime))))

    async def list_entries(request: web.Request) -> web.Response:
        name, remove = request.match_info["name"], request.method == "DELETE"
        if remove and not all(k in _FILTERS and v for k, v in request.query.items()):
            return refusal(400, "bad_request", "a filter is repo, ref or key, and has a value")
        repo, ref, key = (request.query.get(each, "") for each in _FILTERS)
        try:
            answer = await runtime.caches.ask(name, Query(0, repo, ref, key, remove))
        except Unavailable as error:
            return refusal(503, "unavailable", runtime.logger.redact(str(error)))
        if remove:
            which = ", ".join(f"{k} {v}" for k in _FILTERS if (v := request.query.get(k))) or "all"
            message = f"removed {answer.count:,} entries of cache {name}: {which}"
            runtime.logger.info("cache.removed", message)
        return web.json_response(asdict(Entries(answer.count, answer.size, answer.entries)))

    @mutating
    async def get_service_token(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        token = Token(name, runtime.caches.key(name), runtime.certificate.sha256)
        return web.json_response(asdict(ServiceToken(str(token))))

    openapi.route(app, "GET", PATH, list_caches, "Each cache, by repository.", reply=Caches)
    refusals = {400: "`bad_request`", 503: "`unavailable`: its service is not running"}
    for method, name, summary in (
        ("GET", "list_entries", "A cache's entries: the 1,000 that were used last."),
        ("DELETE", "remove_entries", "Remove the entries that match, or with no filter all."),
    ):
        openapi.route(
            app, method, f"{PATH}/{{name}}/entries", list_entries, summary,
            name=name, query=_FILTERS, reply=Entries, refusals=refusals,
        )  # fmt: skip
    summary = "The token with which `hostler cache serve` calls hostler."
    path, refusals = f"{PATH}/{{name}}/token", {400: "`bad_request`"}
    openapi.route(
        app, "GET", path, get_service_token, summary, reply=ServiceToken, refusals=refusals
    )
