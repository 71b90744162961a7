"""Runs a command over SSH, for a caller that can reach its machine directly."""

import asyncio
import shlex
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from hostler.errors import HostlerError, MachineLost, Refused
from hostler.leasing import streams
from hostler.leasing.values import Command, Sink
from hostler.providers.port import ConnectInfo

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection, SSHClientProcess, SSHReader

CONNECT_TIMEOUT = 30.0
# sshd makes the command a process group. It names that, then waits until the guard is in place.
_OPENING = 'echo "hostler-group $$"; read -r _ || exit'
# sshd leaves a command running when its client goes. A second session notices, and ends it.
_GUARD = "cat >/dev/null; kill -s TERM -- -{0} || exit; sleep 10; kill -s KILL -- -{0}"


async def run(info: ConnectInfo, command: Command) -> int:
    try:
        with warnings.catch_warnings():  # about its own ciphers, into the command's output
            warnings.simplefilter("ignore")
            import asyncssh
    except ImportError:
        raise HostlerError("SSH needs an extra: pip install 'hostler[ssh]'") from None
    if info.protocol != "ssh" or not (info.private_key and info.host_key):
        raise Refused(f"this is a {info.protocol} machine, which offers no SSH")
    try:
        async with asyncssh.connect(
            info.address,
            info.port or 22,
            username=info.username,
            client_keys=[asyncssh.import_private_key(info.private_key)],
            known_hosts=([asyncssh.import_public_key(info.host_key)], [], []),
            agent_path=None,
            config=None,
            connect_timeout=CONNECT_TIMEOUT,
            keepalive_interval=15,
        ) as connection:
            return await _execute(connection, command)
    except asyncssh.HostKeyNotVerifiable:
        message = f"what answers at {info.address} does not have the machine's host key"
        raise MachineLost(message) from None
    except BrokenPipeError:
        raise  # the caller's own output
    except (asyncssh.Error, OSError) as error:
        raise MachineLost(f"SSH to {info.address} failed: {str(error) or 'no answer'}") from None


async def _execute(connection: "SSHClientConnection", command: Command) -> int:
    words = ["sh", "-c", command.words] if isinstance(command.words, str) else command.words
    settings = (f"{name}={value}" for name, value in command.env.items())
    script = f"{_OPENING}; exec {shlex.join(['env', '--', *settings, *words])}"
    process: SSHClientProcess[bytes] = await connection.create_process(
        f"exec sh -c {shlex.quote(script)}", encoding=None
    )
    while not (line := await process.stdout.readline()).startswith(b"hostler-group "):
        if not line:  # other lines come from the login's own start-up files
            raise MachineLost("its login gives no shell")
    guard = _GUARD.format(int(line.split()[1]))
    await connection.create_process(f"exec sh -c {shlex.quote(guard)} >/dev/null 2>&1")
    process.stdin.write(b"\n")
    return await streams.feeding(_feed(process, command), _drain(process, command))


async def _feed(process: "SSHClientProcess[bytes]", command: Command) -> None:
    with suppress(BrokenPipeError):  # the command has ended
        async for data in command.stdin:
            process.stdin.write(data)
            await process.stdin.drain()
        process.stdin.write_eof()


async def _drain(process: "SSHClientProcess[bytes]", command: Command) -> int:
    async def copy(source: "SSHReader[bytes]", sink: Sink) -> None:
        while data := await source.read(streams.PIECE):
            await streams.deliver(sink, data)

    await asyncio.gather(copy(process.stdout, command.stdout), copy(process.stderr, command.stderr))
    await process.wait_closed()
    if (code := process.returncode) is None:
        raise MachineLost("the SSH connection closed before the command ended")
    return code if code >= 0 else 128 - code
