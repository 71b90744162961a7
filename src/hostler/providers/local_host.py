"""The directories and processes of machines on this host. The plain functions block."""

import asyncio
import errno
import fcntl
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from hostler.core.reports import Power, Sighting
from hostler.errors import Misconfigured, NoCapacity, Unavailable

T = TypeVar("T")

MARK = "HOSTLER_LOCAL_MACHINE"  # in the environment of a machine's processes: its directory
TAIL_BYTES = 64 * 1024
KILL_TIMEOUT = 5.0
FREEZE_ROUNDS = 50
OUT_OF_REACH = (psutil.Error, ProcessLookupError, PermissionError)
WATCH_INTERVAL = 0.5
OUT_OF_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE}
NOT_ALLOWED = {errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR}


@contextmanager
def errors() -> Iterator[None]:
    """Turn the system's failures into the port's errors."""
    try:
        yield
    except OSError as error:
        message = f"{error.filename or 'this host'}: {error.strerror or error}"
        if error.errno in OUT_OF_ROOM:
            raise NoCapacity(message) from error
        if error.errno in NOT_ALLOWED:
            raise Misconfigured(message) from error
        raise Unavailable(message) from error


async def call(work: Callable[..., T], *args: object) -> T:
    """Run blocking work in a thread, within `errors`."""
    with errors():
        return await asyncio.to_thread(work, *args)


async def watch(
    read: Callable[[], Awaitable[Sequence[Sighting]]], changed: Callable[[str], None]
) -> None:
    """Call `changed` with each machine that stops, until cancelled."""
    named: set[str] = set()
    while True:
        stopped = {seen.id for seen in await read() if seen.power is Power.STOPPED}
        for machine_id in sorted(stopped - named):
            changed(machine_id)
        named = stopped
        await asyncio.sleep(WATCH_INTERVAL)


def directory_of(root: Path, machine_id: str) -> Path:
    if "/" in machine_id or machine_id in ("", ".", ".."):
        raise Misconfigured(f"{machine_id!r} is not a machine's id")
    return root / machine_id


def require_writable(root: Path) -> None:
    nearest = next(p for p in (root, *root.parents) if os.access(p, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise Misconfigured(f"cannot make machines in {nearest}: set `directory` to another")


def search_path() -> str:
    """Return hostler's PATH without its relative entries, and with the system's directories."""
    entries = [*os.get_exec_path(), "/usr/local/bin", "/usr/bin", "/bin"]
    return os.pathsep.join(dict.fromkeys(e for e in entries if e.startswith("/")))


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read(TAIL_BYTES).decode(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def remove_tree(path: Path) -> None:
    """Remove a directory, following no link. Read-only parts go too, such as Go's module cache."""
    shutil.rmtree(path, ignore_errors=True)
    if not path.exists():
        return
    pending = [path]
    while pending:
        directory = pending.pop()
        directory.chmod(0o700)
        pending += [p for p in directory.iterdir() if not p.is_symlink() and p.is_dir()]
    shutil.rmtree(path)


def processes(path: Path) -> set[psutil.Process]:
    """Return the machine's processes: those with `MARK` set, their descendants and their sessions.

    A job may leave its process group, its session and its parent, or clear its environment, so no
    one test is enough. No pid is ever stored, so a reused pid is never mistaken for ours.
    """
    mark = str(path.resolve())
    pending: list[psutil.Process] = []
    children: dict[int, list[psutil.Process]] = defaultdict(list)
    sessions: dict[int, list[psutil.Process]] = defaultdict(list)
    session_of: dict[int, int] = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(*OUT_OF_REACH):
            process = psutil.Process(pid)
            session_of[pid] = os.getsid(pid)
            sessions[session_of[pid]].append(process)
            children[process.ppid()].append(process)
            if process.environ().get(MARK) == mark:
                pending.append(process)
    # Session 0 stands for any that began outside our pid namespace.
    for foreign in (0, os.getsid(0)):
        sessions.pop(foreign, None)
    found: set[psutil.Process] = set()
    while pending:
        process = pending.pop()
        if process not in found:
            found.add(process)
            pending += children[process.pid]
            session = session_of[process.pid]
            # A session whose living leader is not the machine's is someone else's.
            if session == process.pid or not _is_alive(session):
                pending += sessions.pop(session, [])
    return {process for process in found if _is_alive(process.pid)}


def freeze(path: Path) -> set[psutil.Process]:
    """Stop every process of the machine, looking again until none has forked. Return them."""
    frozen: set[psutil.Process] = set()
    for _ in range(FREEZE_ROUNDS):
        fresh = processes(path) - frozen
        if not fresh:
            break
        for process in fresh:
            with suppress(*OUT_OF_REACH):
                process.suspend()
        frozen |= fresh
    return frozen


def thaw(path: Path) -> None:
    for process in processes(path):
        with suppress(*OUT_OF_REACH):
            process.resume()


def kill(path: Path) -> bool:
    """Kill the machine's processes, and return whether all are gone.

    They are frozen first, so that none can fork or lose its parent unseen.
    """
    doomed = freeze(path)
    for process in doomed:
        with suppress(*OUT_OF_REACH):
            process.kill()
    deadline = time.monotonic() + KILL_TIMEOUT
    while any(process.is_running() and _is_alive(process.pid) for process in doomed):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def cpus() -> int:
    """Return how many CPUs hostler may use, and so its children."""
    if hasattr(os, "sched_getaffinity"):  # macOS lacks it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
