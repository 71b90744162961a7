"""The guest's relay, as a process on this host."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files

from tests.support import need

MAIN = files("hostler.guest") / "relay/main.js"


def _environment(engine):
    return {"PATH": os.environ["PATH"], "DOCKER_HOST": engine.host}


def sweep(engine, machine):
    subprocess.run(["node", MAIN, "sweep", machine, "0"], env=_environment(engine))


@contextmanager
def relay_of(engine, machine, mode):
    """Yields the engine as slot 0 of that container sees it."""
    need(shutil.which("node"), "Node")
    (sockets := engine.socket.parent / machine).mkdir()
    command = ["node", MAIN, "serve", machine, "1", sockets, mode]
    with subprocess.Popen(command, env=_environment(engine)) as relay:
        while not (sockets / "0").exists():
            assert relay.poll() is None
            time.sleep(0.02)
        try:
            yield replace(engine, socket=sockets / "0")
        finally:
            relay.kill()
            sweep(engine, machine)
            shutil.rmtree(sockets)
