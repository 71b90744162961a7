"""The guest's relay, as a process on this host."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files

from tests.support import need, wait_for_service

MAIN = files("hostler.guest") / "relay/main.js"


def _environment(engine):
    return {"PATH": os.environ["PATH"], "DOCKER_HOST": engine.host}


def clean(engine, machine):
    subprocess.run(["node", MAIN, "clean", machine, "0"], env=_environment(engine))


def _accepts(path):
    """A socket's file is there a moment before anything listens on it."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextmanager
def relay_of(engine, machine, mode):
    """Yields the engine as slot 0 of that container sees it."""
    need(shutil.which("node"), "Node")
    (sockets := engine.socket.parent / machine).mkdir()
    command = ["node", MAIN, "serve", machine, "1", sockets, mode, sockets / "usage"]
    with subprocess.Popen(command, env=_environment(engine)) as relay:
        wait_for_service(relay, lambda: _accepts(sockets / "0"))
        try:
            yield replace(engine, socket=sockets / "0")
        finally:
            relay.kill()
            clean(engine, machine)
            shutil.rmtree(sockets)
