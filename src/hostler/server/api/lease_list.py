"""GET /api/v1/leases: callers' leases, and if asked runners' too, filtered."""

import asyncio
from dataclasses import asdict, dataclass

from aiohttp import web

from hostler.core.model.records import Ending, Lease, LeaseState
from hostler.errors import Refused
from hostler.explain.view import View
from hostler.runtime.service import Runtime
from hostler.server.api import listing, openapi
from hostler.server.api.listing import Search, Wanted
from hostler.server.api.routing import PREFIX, filters_by_pool

ENDINGS = tuple(ending.value for ending in Ending)
STATES = (*(state.value for state in LeaseState if state is not LeaseState.ENDED), *ENDINGS)


@dataclass(frozen=True, slots=True)
class LeaseRow:
    id: str
    state: str
    pool: str
    key: str
    forge: str
    shape: str
    machine: str
    created_at: float
    since: float


@dataclass(frozen=True, slots=True)
class LeaseList:
    now: float
    leases: list[LeaseRow]
    more: bool


def add_routes(app: web.Application, runtime: Runtime) -> None:
    @filters_by_pool
    async def list_leases(request: web.Request) -> web.Response:
        view, query = View(runtime), request.query
        wanted = Wanted.of(request, STATES)
        forge, key = query.get("forge", ""), query.get("key", "")
        with_runners = _is_set(request, "runners") or bool(forge)
        with_ended = _is_set(request, "ended") or not wanted.states.isdisjoint(ENDINGS)
        search, rows = Search(view, wanted), list[LeaseRow]()
        live = list(view.queries.leases.values())
        async for batch in search.batches(Lease, live, with_ended, pool=wanted.pool):
            rows += [
                _row(view, lease)
                for lease in batch
                if (with_runners or not lease.forge)
                and forge in ("", lease.forge)
                and lease.key.startswith(key)
                and wanted.shows(lease.pool)
                and wanted.has(_state(lease), view.wall(lease.since))
            ]
            if len(rows) > wanted.limit:
                break
            await asyncio.sleep(0)  # for the control loop
        more = search.gave_up or len(rows) > wanted.limit
        return web.json_response(asdict(LeaseList(view.wall(view.now), rows[: wanted.limit], more)))

    openapi.route(
        app,
        "GET",
        f"{PREFIX}/leases",
        list_leases,
        "Callers' leases, the newest first.",
        query=listing.QUERY
        | {
            "state": f"Any of {', '.join(STATES)}, with commas between them.",
            "key": "Only those whose key begins with this.",
            "ended": "`true` adds those that have ended.",
            "runners": "`true` adds the leases of runners.",
            "forge": "Only the leases of this forge's runners.",
        },
        reply=LeaseList,
    )


def _is_set(request: web.Request, name: str) -> bool:
    if (value := request.query.get(name, "false")) not in ("true", "false"):
        raise Refused(f"{name} must be true or false")
    return value == "true"


def _state(lease: Lease) -> str:
    """Return how the lease ended, or else its state. One that has lost its machine is lost."""
    return str(lease.ending or (lease.state if lease.live else Ending.RELEASED))


def _row(view: View, lease: Lease) -> LeaseRow:
    return LeaseRow(
        lease.id, _state(lease), lease.pool, view.redact(lease.key), lease.forge, lease.shape,
        lease.machine, view.wall(lease.created_at), view.wall(lease.since),
    )  # fmt: skip
