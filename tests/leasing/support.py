"""A config of local machines that serves only leases, and ways to use it."""

import asyncio
import os
import subprocess

from tests.e2e.harness import HOSTLER, Hostler


def site(directory, server=None, provider=None, **pool):
    small = {"max_machines": 2, "max_uses": 0, **pool}
    providers = {"box": {"kind": "local", **(provider or {})}}
    return Hostler(directory, server=server, providers=providers, pools={"small": small})


async def output(pool, key, command, **options):
    pieces = []
    code = await pool.run(key, command, stdout=pieces.append, **options)
    assert code == 0
    return b"".join(pieces).decode()


def spawn(*arguments, cwd, env=None, stdin=subprocess.DEVNULL):
    """A `hostler` command in a process group of its own, as a shell or gitlab-runner starts it."""
    return subprocess.Popen(
        [*HOSTLER, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


async def finished(process, data=None):
    """Its exit code, output and errors."""
    try:
        out, err = await asyncio.to_thread(process.communicate, data, 120)
    finally:
        process.kill()
    return process.returncode, out.decode(), err.decode()
