"""SSH machines: local ones, each with a real sshd that reads that machine's own keys."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

import hostler
from hostler.config import load
from hostler.config.plugins import Kinds
from hostler.leasing import ssh
from hostler.leasing.pool import _once
from hostler.leasing.values import Command
from hostler.providers.local import Local
from hostler.server.app import serve
from tests.e2e.harness import TOKEN
from tests.leasing.support import finished, output, site, spawn
from tests.support import free_port, need, runs, until

pytestmark = pytest.mark.slow
SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")


class WithSshd(Local):
    ports: dict

    async def create(self, request):
        port = self.ports[request.id] = free_port()
        start = (
            'ssh-keygen -q -t ed25519 -N "" -f "$HOME/host_key"\n'
            f'{SSHD} -f /dev/null -h "$HOME/host_key" -o ListenAddress=127.0.0.1:{port}'
            ' -o "AuthorizedKeysFile=$HOME/.ssh/authorized_keys" -o StrictModes=no'
            ' -o "SetEnv=HOME=$HOME"'  # or a login would run this host's own start-up files
            " -o PasswordAuthentication=no -o PidFile=none -o UsePAM=yes -D &\n"
            f"until ssh-keyscan -p {port} 127.0.0.1; do sleep 0.1; done\n"
        )
        return await super().create(replace(request, boot_script=start + request.boot_script))

    async def connect_info(self, machine):
        port = self.ports[machine.id]
        return hostler.ConnectInfo("ssh", "127.0.0.1", port, private_key="the provider's own")


@pytest.fixture
async def server(tmp_path):
    need(SSHD and shutil.which("ssh-keyscan"), "OpenSSH")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # its service would make it
    WithSshd.ports = {}
    async with site(tmp_path) as place:
        place.prepare()
        with patch.object(Kinds, "load", lambda *_: WithSshd):
            config = load(place.path)
        async with serve(config) as running:
            place.runtime = running.runtime
            yield place


async def test_each_machine_has_its_own_key_and_must_show_its_own_host_key(server, tmp_path):
    async with hostler.Client(server.url, TOKEN) as client:
        pool = client.pool("small")
        await pool.acquire("a")
        await pool.acquire("b")
        a, b = await pool.connect_info("a"), await pool.connect_info("b")
        await pool.connect_info("a")
        assert await output(pool, "a", "grep -c ssh- ~/.ssh/authorized_keys") == "1\n"
    out = []
    command = Command("echo $SSH_CONNECTION", {}, _once(b""), out.append, len)
    assert await ssh.run(a, command) == 0 and b"".join(out).split()[-1] == b"%d" % a.port
    with pytest.raises(hostler.MachineLost, match="Permission denied"):
        await ssh.run(replace(a, private_key=b.private_key), command)
    with pytest.raises(hostler.MachineLost, match="host key"):
        await ssh.run(replace(a, host_key=b.host_key), command)

    key, known = tmp_path / "key", tmp_path / "known"
    key.touch(0o600)
    key.write_text(a.private_key)
    known.write_text(f"[{a.address}]:{a.port} {a.host_key}\n")
    options = f"-F /dev/null -o BatchMode=yes -o UserKnownHostsFile={known} -i {key} -p {a.port}"
    subprocess.run(["ssh", *options.split(), f"{a.username}@{a.address}", "true"], check=True)


async def test_a_leases_key_and_sessions_end_with_it_and_spare_its_neighbours(server, tmp_path):
    server.config["pools"]["small"] |= {"slots": 2, "max_machines": 1}
    server.write()
    with patch.object(Kinds, "load", lambda *_: WithSshd):
        await server.runtime.reload(load(server.path))

    def command(script):
        return Command(script, {}, _once(b""), len, len)

    async with hostler.Client(server.url, TOKEN) as client:
        pool, pid = client.pool("small"), tmp_path / "pid"
        slots = [await pool.acquire(key) for key in "ab"]
        a, b = [await pool.connect_info(key) for key in "ab"]
        assert slots[0].machine_id == slots[1].machine_id and a.private_key != b.private_key
        script = f"setsid sleep 300 </dev/null >/dev/null 2>&1 & echo $! >{pid}; sleep 300"
        session = asyncio.create_task(ssh.run(a, command(script)))
        await until(lambda: pid.exists() and pid.read_text())
        assert "no-port-forwarding" in await output(pool, "a", "cat ~/.ssh/authorized_keys")
        await pool.release("a")
        assert (await pool.acquire("c")).machine_id == slots[0].machine_id
        assert not runs(pid.read_text())
        with suppress(hostler.MachineLost):
            assert await session != 0
        with pytest.raises(hostler.MachineLost, match="Permission denied"):
            await ssh.run(a, command("true"))
        assert await ssh.run(b, command("exit 3")) == 3


async def test_exec_dials_and_ctrl_c_ends_what_it_started_there(server, tmp_path):
    script = 'cat; echo "$V" >&2; test -n "$SSH_CONNECTION" && exit 4'
    process = spawn(
        "exec", "--ssh", "-e", "V=it's $x", "sh", "-c", script, cwd=tmp_path, stdin=subprocess.PIPE
    )
    code, out, err = await finished(process, b"in\n")
    assert (code, out) == (4, "in\n") and err.endswith("it's $x\n")

    pid = tmp_path / "pid"
    process = spawn("exec", "--ssh", "sh", "-c", f"sleep 300 & echo $! >{pid}; wait", cwd=tmp_path)
    await until(lambda: pid.exists() and pid.read_text())
    process.send_signal(signal.SIGINT)
    assert (await finished(process))[0] == 130
    await until(lambda: not runs(pid.read_text()), "the command to end")


async def test_a_machine_that_does_not_answer_is_said_not_to(monkeypatch):
    monkeypatch.setattr(ssh, "CONNECT_TIMEOUT", 0.1)
    key = pytest.importorskip("asyncssh").generate_private_key("ssh-ed25519")
    keys = {
        "private_key": key.export_private_key().decode(),
        "host_key": key.export_public_key().decode(),
    }
    with socket.create_server(("127.0.0.1", 0)) as silent:
        info = hostler.ConnectInfo("ssh", *silent.getsockname(), username="ci", **keys)
        with pytest.raises(hostler.MachineLost, match="failed: no answer"):
            await ssh.run(info, Command("true", {}, _once(b""), len, len))
