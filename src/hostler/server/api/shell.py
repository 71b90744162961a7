"""GET /api/v1/machines/MACHINE/shell: an operator's shell on a machine, over a WebSocket.

A shell can read a running job's secrets. So it takes a token that may do everything, and each is
recorded in the history. `leasing/streams.py` has the protocol.
"""

import asyncio
import re
from contextlib import closing, suppress
from shlex import join

from aiohttp import web
from pydantic import Field

from hostler.core.events import Noted
from hostler.core.model.records import ASLEEP, Machine, MachineState
from hostler.core.reports import Power
from hostler.errors import Forbidden, HostlerError, MachineLost, MachineNotFound, Refused
from hostler.explain.answer import MIN_ID_SUFFIX
from hostler.explain.view import View
from hostler.explain.why import full_ids
from hostler.explain.words import duration, listed, quote
from hostler.guest.execution import Execution
from hostler.guest.shells import Shell, Window
from hostler.leasing import streams
from hostler.leasing.refusals import refusal_of
from hostler.runtime.service import Runtime
from hostler.server.api import openapi
from hostler.server.api.commands import Attachment, first_message
from hostler.server.api.routing import PREFIX, bearer, grant_of, mutating
from hostler.server.auth.access import ADMIN
from hostler.server.auth.clients import client_address
from hostler.server.http.bodies import Body

_RESIZE = re.compile(rf"{streams.RESIZE} ([0-9]{{1,4}}) ([0-9]{{1,4}})")


class _Window(Body):
    term: str = Field(pattern=r"^[\w.+-]{1,64}$")
    rows: int = Field(ge=0, le=9999)
    columns: int = Field(ge=0, le=9999)


class _Start(Body):
    command: list[str] = Field(default_factory=list)
    window: _Window | None = None


def add_routes(app: web.Application, runtime: Runtime) -> None:
    @mutating
    async def open_shell(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=streams.MAX_MESSAGE, compress=False)
        if not socket.can_prepare(request):
            raise Refused("this route takes a WebSocket")
        await socket.prepare(request)
        with suppress(ConnectionError):  # the caller has gone
            try:
                await _visit(runtime, request, socket)
            except HostlerError as error:
                message = runtime.logger.redact(str(error))
                await socket.send_json({"error": refusal_of(error)[1], "message": message})
        await socket.close()
        return socket

    summary = "A WebSocket for `hostler shell`: it may change in any release."
    path, refusals = f"{PREFIX}/machines/{{machine}}/shell", {400: "`bad_request`"}
    openapi.route(app, "GET", path, open_shell, summary, status=101, refusals=refusals)


async def _visit(runtime: Runtime, request: web.Request, socket: web.WebSocketResponse) -> None:
    granted = grant_of(runtime, bearer(request))
    if granted is None:  # a reload has removed it since the guard let it in
        raise Forbidden("this token is no longer valid")
    start = await first_message(socket, _Start)
    machine = await _find(View(runtime), request.match_info["machine"])
    _check_rights(runtime, granted.name, machine)
    _check_reachable(machine)

    def note(kind: str, what: str) -> None:
        message = runtime.logger.redact(f"token {granted.name} {what}")
        runtime.post(Noted(kind, message, machine.pool, machine.id))

    with closing(runtime.hub.open_shell(machine.id)) as shell:
        to_run = f" to run {quote(runtime.logger.redact(join(start.command)))}" * bool(
            start.command
        )
        origin = client_address(request)
        note("operator.shell", f"opened a shell on {machine.id}{to_run}, from {origin}")
        began = runtime.clock.now()
        try:
            has_terminal = await shell.can_have_terminal() and start.window is not None
            window = Window(**dict(start.window)) if start.window and has_terminal else None
            execution = shell.run(start.command, window, prompts=start.window is not None)
            await socket.send_json({"terminal": has_terminal})
            await _relay(socket, shell, execution)
        finally:
            lasted = duration(runtime.clock.now() - began)
            note("operator.shell_closed", f"closed its shell on {machine.id}, after {lasted}")


async def _relay(socket: web.WebSocketResponse, shell: Shell, execution: Execution) -> None:
    sizes: asyncio.Queue[tuple[int, int]] = asyncio.Queue(1)  # only the latest matters

    def obeys(text: str) -> bool:
        if text == streams.INTERRUPT:
            execution.signal("INT")
        elif size := _RESIZE.fullmatch(text):
            with suppress(asyncio.QueueEmpty):
                sizes.get_nowait()
            sizes.put_nowait((int(size[1]), int(size[2])))
        else:
            return False
        return True

    async def follow_window() -> None:
        while True:
            await shell.resize(*await sizes.get())

    await streams.feeding(follow_window(), Attachment(socket, execution, obeys).serve())


async def _find(view: View, name: str) -> Machine:
    """Return the machine by its id or the end of that, as `why` takes it."""
    for machine in (await view.records(Machine, full_ids(view, name))).values():
        return machine
    live = view.queries.machines if len(name) >= MIN_ID_SUFFIX else {}
    found = [machine for key, machine in live.items() if key.endswith(name)]
    if len(found) > 1:
        raise Refused(f'"{name}" may be any of {listed(machine.id for machine in found)}')
    if not found:
        raise MachineNotFound(f'no machine "{quote(name)}"; `hostler status` lists them')
    return found[0]


def _check_rights(runtime: Runtime, token: str, machine: Machine) -> None:
    """Keep further tokens out of the pools in which they could not lease a slot either."""
    table = runtime.setup.config.pools.get(machine.pool)
    if token != ADMIN and (table is None or table.only_repos or table.docker == "runner"):
        raise Forbidden(
            f"token {token} may not enter machines of pool {machine.pool}: in a pool with `repos` "
            'or docker = "runner", only server.token may'
        )


def _check_reachable(machine: Machine) -> None:
    name, logs = machine.id, f"`hostler logs {machine.id}` has what it printed"
    if machine.state in (MachineState.DELETING, MachineState.GONE):
        raise MachineLost(f"{name} has been removed; `keep_failed` keeps a machine that fails")
    if not machine.calls_home:
        raise Refused(
            f"{name} is agentless, so no guest on it takes orders; set server.url, or enter it at "
            f"provider {machine.provider}"
        )
    if machine.state in ASLEEP:
        raise Refused(f"{name} is {machine.state}, so its guest does not run")
    if machine.exit_code is not None or machine.power in (Power.STOPPED, Power.BROKEN):
        raise MachineLost(f"{name} has stopped, and its guest with it; {logs}")
    if not machine.key_digest:
        raise Refused(f"the guest of {name} has not called hostler yet; {logs}")
