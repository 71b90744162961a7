"""For stories that change a host's network: a process with a network and a /run of its own.

Nothing leads out of that network, and none of the machine's sockets is in that /run.
"""

import asyncio
import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import ROOT, kernel_refuses, need

UNSHARE = ("unshare", "--net", "--mount")
CLONE_NEWNS, CLONE_NEWNET = 0x20000, 0x40000000
WHAT_DOCKER_NEEDS = (
    "busybox ip link add b type bridge && busybox ip link add v type veth"
    " && iptables -t nat -A POSTROUTING -j MASQUERADE"
)


def tell(story, directory):
    """Run the module `story` there."""
    check_kernel()
    subprocess.run([*UNSHARE, sys.executable, "-m", story, directory], cwd=ROOT, check=True)


def move_there():
    """Give this thread, and all that it starts from now on, such a network and /run."""
    check_kernel()
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET | CLONE_NEWNS) == 0
    subprocess.run(["busybox", "mount", "--make-rprivate", "/"], check=True)


def run_there(story):
    """Run an async function in a thread that has such a network, with its loopback up."""

    def run():
        move_there()
        enter()
        subprocess.run(["busybox", "mount", "-t", "sysfs", "own", "/sys"], check=True)
        return asyncio.run(story())

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


@contextmanager
def visiting_a_network():
    """Give this thread, and all that it starts, such a network for a while."""
    check_kernel()
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as usual:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(usual.fileno(), CLONE_NEWNET) == 0


def check_kernel():
    for program in ("dockerd", "busybox", "iptables", "unshare"):
        need(shutil.which(program), program)
    if subprocess.run([*UNSHARE, "sh", "-c", WHAT_DOCKER_NEEDS], capture_output=True).returncode:
        kernel_refuses("a network namespace with a bridge and NAT")


def enter():
    """The story's first step."""
    assert not any(nic.isup for nic in psutil.net_if_stats().values()), "this is a real network"
    subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
    keep_in_memory(Path("/run"))


def keep_in_memory(directory):
    directory.mkdir(exist_ok=True)
    subprocess.run(["busybox", "mount", "-t", "tmpfs", "memory", directory], check=True)
