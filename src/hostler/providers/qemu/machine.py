"""One machine's directory and processes. Every method here blocks."""

import fcntl
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from hostler.core.reports import Power, Shortage, Sighting
from hostler.errors import Misconfigured, Unavailable
from hostler.providers import local_host
from hostler.providers.qemu import command, firewall, host
from hostler.util.http_client import excerpt

BASE = "base.qcow2"  # a hard link to its image, which may be replaced or deleted meanwhile
MAX_CONSOLE = 8 * 1024 * 1024
MONITOR_TIMEOUT = 100.0


@dataclass(frozen=True, slots=True)
class Definition:
    """How to start a machine. It is stored, since the config may change during a suspension."""

    command: Sequence[str]
    memory: int
    open_endpoints: Sequence[str]


class Machine:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.disk = path / command.DISK
        self._definition = path / "machine.json"
        self._alive = path / "alive"  # QEMU holds its lock, whatever becomes of its pid
        self._errors = path / "qemu.log"
        self._snapshot = path / "suspended"  # names the snapshot that holds its memory
        self._filled_disk = path / "filled-disk"
        self._console = path / command.CONSOLE
        self._replies = path / f"{command.MONITOR}.out"

    @property
    def is_running(self) -> bool:
        return local_host.is_locked(self._alive)

    @property
    def is_suspended(self) -> bool:
        return self._snapshot.exists()

    @property
    def has_filled_disk(self) -> bool:
        return self._filled_disk.exists()

    @property
    def definition(self) -> Definition:
        return Definition(**json.loads(self._definition.read_text()))

    def define(self, definition: Definition, seed: bytes) -> None:
        self._definition.write_text(json.dumps(asdict(definition)))
        (self.path / command.SEED).write_bytes(seed)
        for name in (command.MONITOR, command.CLOCK):
            os.mkfifo(self.path / f"{name}.in")
        (self.path / f"{command.CLOCK}.out").symlink_to(os.devnull)

    def sighting(self) -> Sighting | None:
        name = self.path.name
        if self.is_running:
            return Sighting(name, Power.RUNNING, name)
        if not self.path.is_dir():
            return None
        if self.has_filled_disk:
            why = "hostler stopped it, since it was filling the host's disk"
            return Sighting(name, Power.STOPPED, name, why, shortage=Shortage.DISK)
        if self.is_suspended:
            return Sighting(name, Power.SUSPENDED, name)
        return Sighting(name, Power.STOPPED, name, self._last_error() or "it is powered off")

    def console(self) -> str:
        return local_host.tail(self._console)

    def trim_console(self) -> None:
        """Keep only the console's end once it is large, so that a job cannot fill the disk."""
        with suppress(FileNotFoundError):
            if self._console.stat().st_size > MAX_CONSOLE:
                self._console.write_text(self.console())

    def launch(self) -> None:
        """Start QEMU and the firewall, from the snapshot if there is one."""
        definition = self.definition
        restore = ["-loadvm", self._snapshot.read_text()] if self.is_suspended else []
        self._replies.write_bytes(b"")
        with ExitStack() as stack:
            pairs = [list(map(stack.enter_context, socket.socketpair())) for _ in range(3)]
            qemus, firewalls = ([pair[side].fileno() for pair in pairs] for side in (0, 1))
            alive = stack.enter_context(self._alive.open("wb"))
            fcntl.flock(alive, fcntl.LOCK_EX)
            program = [sys.executable, "-I", firewall.__file__, *map(str, firewalls)]
            self._spawn([*program, *definition.open_endpoints], firewalls)
            words = [*definition.command, *command.through_firewall(*qemus), *restore]
            self._spawn(words, [*qemus, alive.fileno()])

    def await_running(self) -> None:
        """Wait until the launched machine runs, or raise with what QEMU said."""
        with self._send(command.MONITOR, "info status"):
            self._wait(lambda: "VM status: running" in local_host.tail(self._replies))
        if not self.is_running:
            raise Misconfigured(f"QEMU did not start: {self._last_error() or 'it said nothing'}")

    def suspend(self) -> None:
        """Save the memory in the machine's disk file and end QEMU, which frees the memory."""
        if self.is_running and not self.is_suspended:
            host.require_disk(self.path, self.definition.memory)
            # A name of its own, so that a save that fails cannot bring back an earlier one.
            self._snapshot.write_text(f"suspended-{secrets.token_hex(4)}")
        if not self.is_suspended:
            raise Unavailable(f"machine {self.path.name} has stopped")
        with self._send(command.MONITOR, f"stop\nsavevm {self._snapshot.read_text()}\nquit"):
            self._wait(lambda: False)
        if "Error" in (replies := local_host.tail(self._replies)):
            self._snapshot.unlink()
            cause = replies[replies.index("Error") :].splitlines()[0]
            raise Unavailable(f"QEMU could not save machine {self.path.name}: {excerpt(cause)}")

    def finish_resume(self) -> None:
        """Tell the machine the time, since its clock stood still, and drop its snapshot."""
        name = self._snapshot.read_text()
        self._snapshot.unlink()
        self._send(command.CLOCK, f"{time.time():.0f}").close()
        self._send(command.MONITOR, f"delvm {name}").close()

    def disk_used(self) -> int:
        with suppress(FileNotFoundError):
            return self.disk.stat().st_blocks * 512
        return 0

    def stop_for_disk(self) -> None:
        """Kill the machine, and give its disk's space back at once."""
        with suppress(OSError):  # there may be no room even for this
            self._filled_disk.touch()
        local_host.kill(self.path)
        self.disk.unlink(missing_ok=True)

    def remove(self) -> bool:
        """Kill its processes and delete its files. Return whether it is gone."""
        if not local_host.kill(self.path):
            return False
        local_host.remove_tree(self.path)
        return True

    def _spawn(self, words: Sequence[str], descriptors: Sequence[int]) -> None:
        with self._errors.open("ab") as errors:
            process = subprocess.Popen(
                words,
                cwd=self.path,
                env={"PATH": local_host.search_path(), local_host.MARK: str(self.path.resolve())},
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                pass_fds=descriptors,
                start_new_session=True,  # neither our exit nor a Ctrl-C reaches it
            )
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie

    def _send(self, channel: str, lines: str) -> BinaryIO:
        """Write to one of QEMU's pipes. Keep the result open if QEMU may not have opened it yet."""
        pipe = (self.path / f"{channel}.in").open("r+b", buffering=0)
        pipe.write(f"{lines}\n".encode())
        return pipe

    def _wait(self, is_done: Callable[[], bool]) -> None:
        """Wait until `is_done` returns True, or QEMU has exited."""
        deadline = time.monotonic() + MONITOR_TIMEOUT
        while self.is_running and not is_done():
            if time.monotonic() > deadline:
                raise Unavailable(f"QEMU does not answer for machine {self.path.name}")
            time.sleep(0.02)

    def _last_error(self) -> str:
        lines = [x for x in local_host.tail(self._errors).splitlines() if ": warning: " not in x]
        return excerpt(" ".join(lines[-2:]), 400)
