"""Helpers for tests that use real processes and services."""

import asyncio
import fcntl
import inspect
import os
import random
import shutil
import socket
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools"
MEMORY = Path("/dev/shm")
PORTS = range(15000, 30000, 2)  # below those that the kernel picks; a cache takes the next
# After each of these a poll goes on without an answer, which a busy host can bring about.
SHORT_WAITS = tuple(
    f"hostler.forges.{name}"
    for name in (
        "act.lookups.LOOKUP_TIMEOUT",
        "act.running_jobs.READ_TIMEOUT",
        "blocked_jobs.PATIENCE",
        "forgejo.endings.TIMEOUT",
        "forgejo.forge.TRIES_TIMEOUT",
        "forgejo.runs.TASK_TIMEOUT",
        "gitea.endings.TIMEOUT",
        "github.origins.POLL_WAITS",
        "repo_reads.ROUND_TIMEOUT",
        "repo_reads.STALLED_AFTER",
        "repo_runners.LIST_TIMEOUT",
    )
)

_given = set()


def need(present, what):
    """Skip by name when a service is missing; in CI, fail."""
    if present:
        return
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{what} is missing, and CI must have every service")
    pytest.skip(f"{what} is missing")


def kernel_refuses(what):
    pytest.skip(f"this machine's kernel refuses {what}")


def scratch(prefix):
    """A temporary directory for a service: in memory if there is room, since a disk may be slow."""
    roomy = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 4 * 2**30
    usable = roomy and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    return tempfile.TemporaryDirectory("", prefix, MEMORY if usable else None, True)


@cache
def _claims():
    """A lock on one of its bytes claims that port, until this process ends."""
    return Path(tempfile.gettempdir(), f"hostler-test-ports-{os.getuid()}").open("a")


def free_port():
    """One that stays free: the kernel gives it to nobody, and no other process of tests does."""
    claims = _claims()
    while True:
        port = random.SystemRandom().choice(PORTS)
        with suppress(OSError), socket.socket() as probe:
            if port not in _given:
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                probe.bind(("127.0.0.1", port))
                _given.add(port)
                return port


async def until(condition, what="the condition", timeout=90.0, every=0.05):
    """Return the first true value of a plain or async function. The time-out only ends a hang."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(every)


def wait_for_service(process, is_up, log=None):
    """Block until a service that has been started is up. If it exits or hangs, show its log."""
    deadline = time.monotonic() + 180
    while not is_up():
        alive = process.poll() is None and time.monotonic() < deadline
        assert alive, f"{process.args[0]} did not start\n{log.read_text() if log else ''}"
        time.sleep(0.05)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def runs(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def words_of(process):
    """Its command line, which is empty once it has ended."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


def files_under(directory):
    """Each file's bytes by its path. A guest that runs there makes and removes files meanwhile."""
    found = {}
    for folder, _, names in os.walk(directory):
        for path in filter(Path.is_file, (Path(folder, name) for name in names)):
            with suppress(FileNotFoundError):
                found[path] = path.read_bytes()
    return found
