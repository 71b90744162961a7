"""hostler's end of every guest: the core's actions become orders, and reports become events."""

import hashlib
import hmac
import secrets
from collections.abc import Mapping, Sequence

from hostler.core.actions import ClearSlot, PingGuest, SendNotice, StartRunner, StopRunner
from hostler.core.events import GuestEnrolled
from hostler.core.model.records import Machine, MachineState
from hostler.errors import MachineNotFound, Refused, StateError, Unavailable
from hostler.guest import protocol, scripts
from hostler.guest.execution import Execution, Progress, Stream
from hostler.guest.launch import Launch
from hostler.guest.link import LaterReply, Timing
from hostler.guest.protocol import COMMAND, LEASE, PREPARATION, RUNNER, Identity, wire_id
from hostler.guest.session import HubRuntime, Session
from hostler.guest.shells import Shell

__all__ = ["Execution", "GuestHub", "HubRuntime", "Progress", "Timing"]

# For each slot of a machine. Real use stays far below them.
PIECES_A_SECOND = 1000
MAX_COMMANDS = 16  # at once
MAX_LINES = 64  # of a report


class GuestHub:
    """Holds a session for each machine.

    Use it only on the event loop. The methods for the core's actions never wait.
    """

    def __init__(self, runtime: HubRuntime, secret: bytes, timing: Timing = Timing()) -> None:  # noqa: B008
        self._runtime = runtime
        self._secret = secret
        self._timing = timing
        self._sessions: dict[str, Session] = {}
        self._closed = False

    def boot_token(self, machine_id: str) -> str:
        """Return the token with which a machine enrols its own key, on its first call."""
        return hmac.new(self._secret, f"boot token {machine_id}".encode(), "sha256").hexdigest()

    def start_runner(self, action: StartRunner, launch: Launch) -> None:
        task = scripts.runner_task(wire_id(RUNNER, action.runner.name), launch, action.slot)
        if session := self._session(action.machine):
            session.link.order_once("start", *task)

    def stop_runner(self, action: StopRunner) -> None:
        """Order a runner to stop. The guest knows from the runner's launch which signal to use."""
        if session := self._session(action.machine):
            session.stop_runner(wire_id(RUNNER, action.runner), action.only_if_idle)

    def send_notice(self, action: SendNotice) -> None:
        if session := self._session(action.machine):
            session.link.order_once("notice", wire_id(RUNNER, action.runner), action.text)

    def clear_slot(self, action: ClearSlot) -> None:
        if session := self._session(action.machine):
            session.clear(wire_id(LEASE, action.directory), action.lease)

    def ping(self, action: PingGuest) -> None:
        if session := self._session(action.machine):
            session.ping()

    def execute(
        self,
        machine_id: str,
        slot: int,
        directory: str,
        command: str | Sequence[str],
        env: Mapping[str, str] | None = None,
        resuming: tuple[str, Progress] | None = None,
    ) -> Execution:
        """Start a shell script or an argument list in a lease's directory.

        `resuming` gives the command a name of the caller's choice, by which the caller can attach
        to it again.
        """
        task, progress = wire_id(COMMAND, secrets.token_hex(8)), None
        if resuming:
            task = protocol.resumable_task(wire_id(LEASE, directory), resuming[0])
            progress = resuming[1]
        words = scripts.command_task(task, wire_id(LEASE, directory), slot, command, env or {})
        session = self._session(machine_id)
        if self._closed and resuming:
            raise StateError("hostler is stopping")
        if session is None:
            raise MachineNotFound(f"machine {machine_id} is gone, or has no guest that calls home")
        if (
            sum(each.task != task for each in session.commands.in_directory(words[1]))
            >= MAX_COMMANDS
        ):
            raise Refused(f"a lease is limited to {MAX_COMMANDS} commands at once")
        return session.execute(words, progress)

    def open_shell(self, machine_id: str) -> Shell:
        """Begin an operator's visit. Raises `MachineNotFound`, `MachineLost` or `Refused`."""
        if (session := self._session(machine_id)) is None:
            raise MachineNotFound(f"machine {machine_id} is gone, or has no guest that calls home")
        return session.open_shell()

    def outputs(self, machine_id: str) -> dict[str, str]:
        """Return the last output of each runner by name, and the bootstrap script's as ""."""
        session = self._sessions.get(machine_id)
        outputs = {
            "" if task == PREPARATION else task.removeprefix(RUNNER): text
            for task, text in (session.outputs if session else {}).items()
        }
        if step := self.step(machine_id):
            outputs[""] = f"{outputs.get('', '')}\nhostler: still {protocol.STEPS[step]}".lstrip()
        return outputs

    def step(self, machine_id: str) -> str:
        """Return which of `protocol.STEPS` a machine's bootstrap script is at, or ""."""
        session = self._sessions.get(machine_id)
        return session.step if session else ""

    def fail_commands(self, machine_id: str, why: str) -> None:
        """End a machine's commands at once, since it is known to be lost."""
        if session := self._sessions.get(machine_id):
            session.fail_executions(why)

    def forget(self, machine_id: str) -> None:
        if session := self._sessions.pop(machine_id, None):
            session.close("it is being removed")

    def close(self) -> None:
        """Answer every waiting call.

        Jobs go on, and the guests keep calling until hostler is back.
        """
        self._closed = True
        while self._sessions:
            session = self._sessions.popitem()[1]
            session.commands.hand_over()
            session.close("hostler is stopping")

    # Guests' calls. They raise `BadPayload`, `Throttled` or `Unavailable`.

    async def poll(self, body: bytes) -> bytes | LaterReply:
        """Handle the report of a guest's long poll. Return the reply, or what waits for it.

        The server must cancel that wait if the guest hangs up. It keeps nothing of the report.
        """
        identity, rest = protocol.split_call(body)
        if (caller := await self._authenticate(identity)) is None:
            return protocol.UNKNOWN
        machine, session = caller
        session.admit_poll(machine)
        report = protocol.parse_report(rest, MAX_LINES * machine.slots)
        return await session.poll(machine, report)

    async def stream(self, stream: Stream | None, body: bytes) -> bytes:
        """Take a piece of a command's output or, with no stream, give a piece of its input."""
        identity, rest = protocol.split_call(body)
        if (caller := await self._authenticate(identity)) is None:
            return protocol.UNKNOWN
        machine, session = caller
        session.pieces.spend(PIECES_A_SECOND * machine.slots)
        piece = protocol.parse_piece(rest)
        if (execution := session.commands.executions.get(piece.task)) is None:
            if session.commands.awaits_caller(piece.task):
                raise Unavailable("the command's caller is away")
            return protocol.END
        if stream is None:
            return await execution.give_input(piece.number, self._timing.hold)
        session.output_arrived()
        return await execution.take_output(stream, piece, self._timing.hold)

    async def _authenticate(self, identity: Identity) -> tuple[Machine, Session] | None:
        """Return the caller's machine and session, or None.

        A first call enrols the machine's key.
        """
        machine = self._machine(identity.machine)
        digest = hashlib.sha256(identity.key.encode()).hexdigest()
        if machine is not None and not machine.key_digest:
            if not hmac.compare_digest(identity.boot_token, self.boot_token(machine.id)):
                return None
            try:
                await self._runtime.submit(GuestEnrolled(machine.id, digest))
            except Refused as refusal:  # the next try learns whether another key won
                raise Unavailable(str(refusal)) from None
            machine = self._machine(identity.machine)
        if self._closed:
            raise Unavailable("hostler is stopping")
        if machine is None or not hmac.compare_digest(machine.key_digest, digest):
            return None
        session = self._session(machine.id)
        return (machine, session) if session else None

    def _machine(self, machine_id: str) -> Machine | None:
        machine = self._runtime.machine(machine_id)
        if machine is None or machine.state in (MachineState.DELETING, MachineState.GONE):
            return None
        return machine if machine.calls_home else None

    def _session(self, machine_id: str) -> Session | None:
        if machine_id not in self._sessions and not self._closed and self._machine(machine_id):
            self._sessions[machine_id] = Session(machine_id, self._runtime, self._timing)
        return self._sessions.get(machine_id)
