"""Simulate the guests on the machines, and hostler's hub that they connect to."""

from dataclasses import dataclass, field
from functools import partial

from hostler.core import actions as a
from hostler.core import events as e
from hostler.core.reports import Usage
from hostler.sim.actors.context import Context
from hostler.sim.model.truth import TrueMachine, TrueRunner

PING_TIMEOUT = 5
CLEAR_TIMEOUT = 60.0  # hostler gives up on a slot that takes so long to clear
SILENCE = 15  # until the hub gives a guest up for lost
OFFLINE_TIMEOUT = 200  # until a guest that cannot call home, and has no job, halts


@dataclass(slots=True)
class Connection:
    """What the hub remembers of one guest, until hostler stops."""

    in_touch: bool = False
    calls: int = 0
    commands: list[a.GuestCommand] = field(default_factory=list)
    reported: dict[str, e.RunnerReported] = field(default_factory=dict)


class Guests:
    def __init__(self, world: Context) -> None:
        self.world, self.clock, self.dice = world, world.clock, world.dice
        self._connections: dict[str, Connection] = {}

    def boot(self, machine: TrueMachine) -> None:
        if not machine.running:
            return
        if machine.boot_runner:
            if self.dice.injects("boot_fails"):
                self._halt(machine)
            else:
                self.world.programs.start(machine.boot_runner, machine, 0)
        elif machine.cut_off:
            self._boot_again(machine)
        else:
            self.world.controller.submit(
                e.GuestEnrolled(machine.id, f"key of {machine.id}"),
                done=partial(self._prepare, machine),
                refused=lambda _: self._halt(machine),
                lost=partial(self._boot_again, machine),
            )

    def _boot_again(self, machine: TrueMachine) -> None:
        self.clock.after(5 * self.world.pace, self.boot, machine)

    def _prepare(self, machine: TrueMachine) -> None:
        if self.dice.injects("boot_fails"):
            self.world.controller.post(e.GuestFailed(machine.id, "the ready command failed"))
        else:
            machine.ready = True
            self._call(machine)

    def _halt(self, machine: TrueMachine) -> None:
        self.world.providers[machine.provider].stop(machine)

    def _connection(self, machine: TrueMachine) -> Connection:
        connection = self._connections.get(machine.id)
        if connection is None:
            connection = self._connections[machine.id] = Connection()
        return connection

    def _call(self, machine: TrueMachine) -> None:
        """Have a guest reconnect, report on its slots, and take its commands."""
        if not (machine.reachable and self.world.controller.up):
            return
        connection = self._connection(machine)
        connection.calls += 1
        if not connection.in_touch:
            connection.in_touch = True
            self.world.controller.post(e.GuestSeen(machine.id))
        for runner in machine.runners.values():
            if self._state_of(runner, machine) != connection.reported.get(runner.name):
                self.report(runner)
        self._obey(machine, connection)

    @staticmethod
    def _state_of(runner: TrueRunner, machine: TrueMachine) -> e.RunnerReported:
        usage = Usage(oom_kills=1) if runner.out_of_memory else None
        return e.RunnerReported(
            machine.id, runner.name, runner.had_job, runner.exit_code, usage=usage
        )

    def report(self, runner: TrueRunner) -> None:
        machine = runner.machine
        if (
            machine
            and machine.reachable
            and (connection := self._connections.get(machine.id))
            and connection.in_touch
        ):
            event = connection.reported[runner.name] = self._state_of(runner, machine)
            self.world.controller.post(event)

    def command(self, command: a.GuestCommand) -> None:
        machine = self.world.machines[command.machine]
        connection = self._connection(machine)
        if isinstance(command, a.PingGuest):
            connection.in_touch = False
            self.clock.after(1, self._call, machine)
            self.clock.after(PING_TIMEOUT, self._give_up, machine, connection, connection.calls)
            return
        connection.commands.append(command)
        delay = self.dice.between(1, 8 * self.world.pace) if self.dice.injects("slow_call") else 0
        if delay >= CLEAR_TIMEOUT:
            machine.faults["its guest was slow"] = self.clock.now + delay
        self.clock.after(delay, self._obey, machine, connection)

    def _obey(self, machine: TrueMachine, connection: Connection) -> None:
        if not (
            connection.in_touch
            and machine.reachable
            and self._connections.get(machine.id) is connection
        ):
            return
        programs, runners = self.world.programs, self.world.runners
        commands, connection.commands = connection.commands, []
        for command in commands:
            if isinstance(command, a.StartRunner):
                runner = runners[command.runner.name]
                if runner.machine is None:
                    programs.start(runner, machine, command.slot)
                self.report(runner)
            elif isinstance(command, a.StopRunner):
                runner = runners[command.runner]
                runner.machine = machine
                programs.stop(runner, command)
            elif isinstance(command, a.SendNotice):
                runners[command.runner].notice = command.text
            elif isinstance(command, a.ClearSlot):
                self.world.checks.safety.clearing(machine, command)
                if left_there := machine.runners.get(command.slot):
                    programs.kill(left_there, command)
                self.world.controller.post(e.SlotCleared(machine.id, command.lease))

    def _falls_silent(self, machine: TrueMachine) -> None:
        if (
            (connection := self._connections.get(machine.id))
            and connection.in_touch
            and not machine.dismissed
        ):
            self.clock.after(
                SILENCE * self.world.pace, self._give_up, machine, connection, connection.calls
            )

    def _give_up(self, machine: TrueMachine, connection: Connection, calls: int) -> None:
        if (
            self._connections.get(machine.id) is connection
            and connection.calls == calls
            and not machine.dismissed
        ):
            connection.in_touch = False
            self.world.controller.post(e.GuestLost(machine.id))

    def cut_off(self, machine: TrueMachine) -> None:
        if machine.running:
            self.world.trail.note(self.clock.now, f"{machine.id} cannot reach hostler")
            machine.cut_off, machine.cut_off_at = True, self.clock.now
            if not self._connection(machine).calls:  # hostler has not heard it since it started
                machine.cut_off_at = max(self.world.controller.started_at, machine.powered_at)
            self._falls_silent(machine)
            length = self.dice.pick((3, 20, 60, 150, OFFLINE_TIMEOUT)) * self.world.pace
            then = (
                self._reconnect
                if length < OFFLINE_TIMEOUT * self.world.pace
                else self._halt_when_idle
            )
            self.clock.after(length, then, machine)

    def _reconnect(self, machine: TrueMachine) -> None:
        machine.cut_off = False
        self._call(machine)

    def _halt_when_idle(self, machine: TrueMachine) -> None:
        if machine.suspended or any(runner.running_job for runner in machine.runners.values()):
            self.clock.after(SILENCE * self.world.pace, self._halt_when_idle, machine)
        else:
            self._halt(machine)

    def power_off(self, machine: TrueMachine, cause: a.Action | None) -> None:
        for runner in machine.runners.values():
            self.world.programs.kill(runner, cause)
        if cause and machine.running:
            self.world.checks.safety.evicting(machine, cause)
        self.world.checks.spending.powered_off(machine)
        machine.running = False
        self._falls_silent(machine)

    def freeze(self, machine: TrueMachine, cause: a.Action) -> None:
        self.power_off(machine, cause)
        machine.suspended = True

    def thaw(self, machine: TrueMachine) -> None:
        machine.suspended, machine.running = False, True
        machine.powered_at = self.clock.now
        self.clock.after(2 * self.world.pace, self._call, machine)

    def hub_stopped(self) -> None:
        self._connections = {}

    def hub_started(self) -> None:
        for machine in self.world.machines.values():
            if machine.reachable:
                self.clock.after(self.dice.between(0, 5), self._call, machine)
