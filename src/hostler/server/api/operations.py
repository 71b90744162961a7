"""The operator's routes: pause, resume, drain and remove. Only `force` ends a running job."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from aiohttp import web

from hostler.core.events import Noted, RemoveMachine, SetPoolMode
from hostler.core.model.records import Machine, MachineState, RunnerState
from hostler.core.queries import Queries
from hostler.errors import Forbidden, LeaseConflict, MachineNotFound, Refused
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.leases import POOL
from hostler.server.api.routing import GRANT, open_to_sessions
from hostler.server.auth.clients import client_address

MACHINE = f"{POOL}/machines/{{machine}}"
FORCE = {"force": "`true` also ends the jobs and leases that are there."}


@dataclass(frozen=True, slots=True)
class Outcome:
    pool: str
    mode: str
    leaving: list[str]  # the machines that will go
    busy: int  # their jobs and leases, which finish first unless forced
    forced: bool


def _busy(queries: Queries, machine: Machine) -> int:
    """Callers' leases, runners that are known to have a job, and strays that it stays for."""
    runners = (runner for _, runner in queries.occupants(machine))
    strays = len(machine.unknown_runners) if machine.state is MachineState.DRAINING else 0
    return strays + sum(runner is None or runner.state is RunnerState.WORKING for runner in runners)


class Operations:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @open_to_sessions
    async def pause_pool(self, request: web.Request) -> web.Response:
        return await self._change(request, "pause", "paused")

    @open_to_sessions
    async def resume_pool(self, request: web.Request) -> web.Response:
        return await self._change(request, "resume", "active")

    @open_to_sessions
    async def drain_pool(self, request: web.Request) -> web.Response:
        return await self._change(request, "drain", "draining", self._forced(request))

    @open_to_sessions
    async def drain_machine(self, request: web.Request) -> web.Response:
        return await self._take_out(request, "drain", self._machine(request))

    @open_to_sessions
    async def remove_machine(self, request: web.Request) -> web.Response:
        machine = self._machine(request)
        # Should a job arrive unseen, it is still safe: without force, the core only drains.
        if _busy(self._runtime.core.queries, machine) and not self._forced(request):
            raise LeaseConflict(
                f"{machine.id} has a job or a lease; drain it to let that finish, "
                "or use force to end it"
            )
        return await self._take_out(request, "remove", machine)

    async def _change(
        self,
        request: web.Request,
        verb: str,
        mode: Literal["active", "paused", "draining"],
        force: bool = False,
    ) -> web.Response:
        name = request.match_info["pool"]
        pool = self._runtime.core.queries.find_pool(name)
        leaving = list(pool.machines.values()) if mode == "draining" else []
        outcome = self._outcome(name, mode, leaving, force)
        self._note(request, verb, force, name)
        # All in one step, so that a caller who hangs up leaves nothing half done.
        for machine in leaving if force else ():
            self._runtime.post(RemoveMachine(machine.id, force=True))
        await self._runtime.submit(SetPoolMode(name, mode))
        return outcome

    async def _take_out(self, request: web.Request, verb: str, machine: Machine) -> web.Response:
        force = self._forced(request)
        mode = self._runtime.core.queries.pool(machine.pool).mode.value
        outcome = self._outcome(machine.pool, mode, [machine], force)
        self._note(request, verb, force, machine.pool, machine.id)
        await self._runtime.submit(RemoveMachine(machine.id, force))
        return outcome

    def _forced(self, request: web.Request) -> bool:
        if (word := request.query.get("force", "false")) not in ("true", "false"):
            raise Refused('force: must be "true" or "false"')
        granted = request[GRANT]
        if word == "true" and granted.is_session:
            raise Forbidden("a dashboard session cannot use force")
        # Such a token is handed out for leases, and the jobs in its pools are other people's.
        if word == "true" and granted.pools is not None:
            raise Forbidden(f"token {granted.name} is limited to pools, so it cannot use force")
        return word == "true"

    def _machine(self, request: web.Request) -> Machine:
        pool, name = request.match_info["pool"], request.match_info["machine"]
        machine = self._runtime.core.queries.find_machine(name)
        if machine.pool != pool:
            raise MachineNotFound(f'no machine "{name}" in pool {pool}')
        return machine

    def _outcome(
        self, pool: str, mode: str, leaving: Iterable[Machine], force: bool
    ) -> web.Response:
        busy = {machine.id: _busy(self._runtime.core.queries, machine) for machine in leaving}
        outcome = Outcome(pool, mode, list(busy), sum(busy.values()), force)
        return web.json_response(asdict(outcome))

    def _note(
        self, request: web.Request, verb: str, force: bool, pool: str, machine: str = ""
    ) -> None:
        """Record who asked for the operation, as an audit trail."""
        granted = request[GRANT]
        message = (
            f"token {granted.name} asked to {verb} {machine or f'pool {pool}'}"
            f"{' by force' if force else ''}, from {client_address(request)}"
            f"{', on the dashboard' if granted.is_session else ''}"
        )
        self._runtime.post(Noted(f"operator.{verb}", message, pool, machine))


def add_routes(app: web.Application, runtime: Runtime) -> None:
    do = Operations(runtime)
    no_pool, no_machine = {404: "`pool_not_found`"}, {404: "`machine_not_found`"}
    busy = {409: "`lease_conflict`: it has a job or a lease, and `force` is not set"}
    for path, handler, summary, query, refusals in (
        (f"{POOL}/pause", do.pause_pool, "Start nothing new.", None, no_pool),
        (f"{POOL}/resume", do.resume_pool, "Undo a pause or a drain.", None, no_pool),
        (f"{POOL}/drain", do.drain_pool, "Pause, and let every machine go.", FORCE, no_pool),
        (f"{MACHINE}/drain", do.drain_machine, "Delete it once it is idle.", FORCE, no_machine),
        (f"{MACHINE}/remove", do.remove_machine, "Delete it now.", FORCE, no_machine | busy),
    ):
        refusals = {400: "`bad_request`", 503: "`stopping`: try again", **refusals}
        openapi.route(
            app, "POST", path, handler, summary, query=query, reply=Outcome, refusals=refusals
        )
