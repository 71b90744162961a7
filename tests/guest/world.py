"""A real hub on loopback, a home that records events, and real guests in directories."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
from collections import Counter

import psutil
from aiohttp import web

from hostler.config.own_certificate import OwnCertificate
from hostler.config.server import ServerConfig
from hostler.core.actions import StartRunner, StopRunner
from hostler.core.events import GuestEnrolled, GuestSeen, RunnerReported
from hostler.core.model.records import Machine, MachineState
from hostler.core.reports import RunnerRef
from hostler.errors import Refused
from hostler.guest import boot
from hostler.guest.hub import GuestHub, Timing
from hostler.guest.launch import Launch, Preparation
from hostler.server.guests import add_routes
from hostler.server.http.listeners import bind, serving
from hostler.server.http.long_polls import LONG_POLLS
from tests.support import free_port, need, until

SECRET = b"the installation's secret"
# Slow enough for a loaded machine. A test of a deadline shortens that one.
PATIENT = Timing(overdue=120, dropped=120, ping=120)


class Home:
    def __init__(self):
        self.events = []
        self.machines = {}
        self.script = self.after_reboot = ""
        self.steps, self.given_up = [], []
        self.usages = {}  # by runner. No two are alike, so they are kept out of the events

    def add(self, name, **fields):
        self.machines[name] = Machine(name, "p", "box", MachineState.BOOTING, 0, "", 0, **fields)

    def post(self, event):
        if isinstance(event, RunnerReported):
            self.usages[event.runner], event.usage = event.usage, None
        self.events.append(event)

    async def submit(self, event):
        if isinstance(event, GuestEnrolled):
            machine = self.machines[event.machine]
            if machine.key_digest not in ("", event.key_digest):
                raise Refused("it has a key")
            machine.key_digest = event.key_digest
        self.post(event)

    def machine(self, machine_id):
        return self.machines.get(machine_id)

    def preparation(self, machine):
        return Preparation(self.script, ("hush",), self.after_reboot)

    def reached_step(self, machine, step):
        self.steps.append(step)

    def gave_up(self, machine_id):
        self.given_up.append(machine_id)

    def all(self, kind, **fields):
        return [
            event
            for event in self.events
            if isinstance(event, kind) and all(getattr(event, k) == v for k, v in fields.items())
        ]

    async def hears(self, kind, **fields):
        return (await until(lambda: self.all(kind, **fields), f"{kind.__name__} {fields}", 60))[-1]

    async def hears_exit(self, runner="r1"):
        def exits():
            return [e for e in self.all(RunnerReported, runner=runner) if e.exit_code is not None]

        return (await until(exits, f"the exit of {runner}", 60))[-1]


class Server:
    """The hub of machine m1."""

    def __init__(self, tls=False):
        self.certificate = OwnCertificate(SECRET)
        self.home = Home()
        self.home.add("m1", slots=2)
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._serving = contextlib.AsyncExitStack()
        self.polls, self.refuses_chunked = [], False
        self.replies = Counter()  # by route and first line

    async def start(self, timing=PATIENT):
        """Each start has a new hub that remembers nothing, and a clean list of events."""
        await self.stop()
        self.home.events.clear()
        self.hub = GuestHub(self.home, SECRET, timing)
        app = web.Application(middlewares=[self._count])
        add_routes(app, self.hub)
        app.router.add_get("/file", self._file)
        ports = self._serving.enter_context(bind(ServerConfig(listen=f"127.0.0.1:{self.port}")))
        await self._serving.enter_async_context(serving(ports, app, self.certificate))
        self._polls = app[LONG_POLLS]

    async def stop(self):
        await self._serving.aclose()

    @property
    def polls_held(self):
        return len(self._polls)

    @web.middleware
    async def _count(self, request, handler):
        route = request.path.rpartition("/")[2]
        if route == "poll":
            self.polls.append("sized" if request.content_length else "chunked")
        if self.refuses_chunked and "Transfer-Encoding" in request.headers:
            raise web.HTTPLengthRequired
        response = await handler(request)
        self.replies[route, b"".join(response.body.partition(b"\n")[:2])] += 1
        return response

    async def _file(self, _):
        return web.Response(body=b"a runner")

    def start_runner(self, script, name="r1", probe="test -e job", slot=0, **launch):
        action = StartRunner("", "m1", slot, "forge", RunnerRef(name, "p"))
        self.hub.start_runner(action, Launch(script, probe, **launch))

    def stop_runner(self, name="r1", only_if_idle=True):
        self.hub.stop_runner(StopRunner("", "m1", 0, name, only_if_idle))


class Box:
    """A machine. With busybox it has no other program, so no curl. $OUT is for the test's files."""

    def __init__(self, root, shell):
        program = shutil.which(shell)
        need(program, shell)
        self.out, self.dir, tools = root / "out", root / "the guest's", root / "bin"
        self.out.mkdir(parents=True)
        tools.mkdir()
        self.console = root / "console"
        self.sh = tools / "sh"
        if shell == "busybox":
            for applet in subprocess.check_output([program, "--list"], text=True).split():
                if applet not in ("halt", "poweroff", "reboot"):
                    (tools / applet).symlink_to(program)
            path = str(tools)
        else:
            self.sh.symlink_to(program)
            path = f"{tools}:{os.defpath}"
        self.env = {"PATH": path, "HOSTLER_DIR": str(self.dir), "OUT": str(self.out)}
        self.started = []

    def boot(self, script):
        file = self.console.with_name("boot.sh")
        file.write_text(script)
        with self.console.open("ab") as console:
            self.process = subprocess.Popen(
                [self.sh, file], env=self.env, stdin=subprocess.DEVNULL, stdout=console,
                stderr=console, start_new_session=True,
            )  # fmt: skip
        self.started.append(self.process)

    def call_home(self, server, **options):
        token = server.hub.boot_token("m1")
        halt = 'echo halted >>"$OUT/halted"'
        options = {"grace": 1, "pin": server.certificate.pin, **options}
        self.boot(boot.calling_home("m1", server.url, token, halt, **options))

    async def ready(self, server, **options):
        self.call_home(server, **options)
        await server.home.hears(GuestSeen)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("OUT") == str(self.out):
                    found.append(process)
        return found

    def signal_all(self, number):
        found = self.processes()
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        return found

    async def power_off(self):
        while self.signal_all(signal.SIGSTOP):
            self.signal_all(signal.SIGKILL)
            await asyncio.sleep(0.01)
        for process in self.started:
            process.kill()
            process.wait()

    async def exits(self):
        await until(lambda: self.process.poll() is not None, "the guest's exit", 60)
        return self.process.returncode

    async def file(self, name):
        path = self.out / name
        return await until(lambda: path.exists() and path.read_text(), f"the file {name}", 60)

    def touch(self, name):
        (self.out / name).touch()


def waits_for(name):
    return f'until [ -e "$OUT/{name}" ]; do sleep 0.05; done'
