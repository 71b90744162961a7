"""Signals at awkward moments, and a log that nobody reads."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import pytest

from tests.e2e.harness import HOSTLER, TOKEN, Hostler
from tests.support import until

pytestmark = pytest.mark.slow

# The command as `python -m hostler` runs it, but it sends itself a signal at one import.
SIGNALLED = """
import os, runpy, sys
sys.addaudithook(lambda event, about: event == "import" and about[0] == {module!r}
                 and os.kill(os.getpid(), {number}))
runpy.run_module("hostler", run_name="__main__")
"""


def signalled_at(module, number):
    return sys.executable, "-c", SIGNALLED.format(module=module, number=int(number))


def idle(directory, **options):
    tables = {"providers": {"box": {"kind": "local"}}, "pools": {"small": {}}}
    return Hostler(directory, **tables, **options)


@pytest.mark.parametrize("role", ["alone", "follower"])
async def test_sighups_from_the_first_import_to_the_exit_never_end_it(role, request, tmp_path):
    server = {}
    if role == "follower":
        server = {"state": request.getfixturevalue("postgres").new_database()}
        server |= {"state_key": "ab" * 32, "name": "both"}
    program = signalled_at("click", signal.SIGHUP)
    async with (
        idle(tmp_path / "leader", server=server) as leader,
        idle(tmp_path / "hostler", server=server, program=program) as hostler,
    ):
        if server:
            await leader.start()
        hostler.spawn()
        process = hostler.process

        def hang_up():
            process.send_signal(signal.SIGHUP)
            return process.poll() is not None

        await hostler.until(lambda: catches(process, signal.SIGHUP), every=0.005)
        storm = asyncio.create_task(until(hang_up, "its exit", every=0.005))
        await hostler.until(lambda: hostler.logged("started", "replica.following"))
        await hostler.until(lambda: hostler.logged("config.reloaded"))
        assert await hostler.stop() == 0
        await storm
        assert "Traceback" not in hostler.log_text


def catches(process, number):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> number - 1 & 1


@pytest.mark.parametrize(
    ("module", "number"), [("click", signal.SIGINT), ("aiohttp", signal.SIGTERM)]
)
def test_a_stop_while_starting_is_a_clean_exit(tmp_path, module, number):
    done = subprocess.run([*signalled_at(module, number), "run"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_any_other_command_ends_at_a_hangup():
    done = subprocess.run([*signalled_at("click", signal.SIGHUP), "schema"], capture_output=True)
    assert (done.returncode, done.stdout) == (-signal.SIGHUP, b"")


async def test_a_sighup_does_not_end_the_one_line_run_while_it_asks_the_forge(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as forge:
        forge.settimeout(90)
        url = f"http://127.0.0.1:{forge.getsockname()[1]}"
        words = [*HOSTLER, "run", "--forge", url, "--token", "a-token"]
        process = subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        with forge.accept()[0]:
            process.send_signal(signal.SIGHUP)
    assert url in process.communicate()[1]
    assert process.returncode in (1, 2)


async def test_a_stop_that_hangs_is_cut_short(tmp_path):
    hasty = "from hostler.cli import main\nfrom hostler.cli.commands import run\n"
    hasty += "run.STOP_TIMEOUT = 1; main()"
    async with idle(tmp_path, program=(sys.executable, "-c", hasty)) as hostler:
        await hostler.start()
        hostler.path.unlink()
        os.mkfifo(hostler.path)  # as a file server that does not answer
        hostler.process.send_signal(signal.SIGHUP)
        with await asyncio.to_thread(hostler.path.open, "w"):
            assert await hostler.stop() == 1
        assert hostler.logged("stop.cut_short")


@contextmanager
def with_a_full_log(hostler):
    """Gives the pipe's other end."""
    hostler.prepare()
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    words = [*hostler.program, "run", "-c", hostler.path, "--json"]
    hostler.process = subprocess.Popen(words, stderr=writer)
    os.close(writer)
    with os.fdopen(reader) as log:
        yield log


async def healthy(hostler):
    try:
        async with hostler.http.get("/healthz", timeout=aiohttp.ClientTimeout(5)) as reply:
            return reply.status == 200
    except (aiohttp.ClientError, TimeoutError):
        return False


@pytest.mark.parametrize("reader", ["stays away", "comes back", "has gone"])
async def test_a_log_that_nobody_reads_holds_up_nothing(tmp_path, reader):
    small = "from hostler import cli; import hostler.runtime.logs.buffer as buffer\n"
    small += "buffer.MAX_BYTES = 999; cli.main()"
    program = (sys.executable, "-c", small) if reader == "comes back" else HOSTLER
    async with idle(tmp_path, program=program) as hostler:
        with with_a_full_log(hostler) as log:
            await hostler.until(lambda: healthy(hostler), "an answer", timeout=45)
            if reader == "has gone":
                log.close()
            calls = 800 if reader == "stays away" else 10
            headers = {"Authorization": f"Bearer {TOKEN}"}
            for verb in ("pause", "resume") * (calls // 2):
                async with hostler.http.post(f"/api/v1/pools/small/{verb}", headers=headers) as got:
                    assert got.status == 200
            assert await healthy(hostler)
            if reader == "comes back":
                notice = json.loads(next(line for line in log if "log.dropped" in line))
                assert notice["level"] == "warning" and int(notice["message"].split()[0]) > 0
            assert await hostler.stop() == 0
            if reader == "comes back":
                assert json.loads(log.readlines()[-1])["kind"] == "stopped"
