"""Helpers for tests that use real processes and services."""

import asyncio
import inspect
import os
import shutil
import socket
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools"
MEMORY = Path("/dev/shm")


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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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
