"""The real BuildKit keeps its layers in the cache service. It needs `buildkitd` and `buildctl`."""

import asyncio
import json
import os
import secrets
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import jwt
import pytest

from tests.caching.conftest import rig
from tests.caching.support import MB
from tests.real import programs
from tests.support import scratch, until

__all__ = ["rig"]


@asynccontextmanager
async def new_builder():
    """With nothing cached. It yields the start of a command that builds there."""
    daemon, client = map(programs.program, ("buildkitd", "buildctl"))
    with scratch("buildkit-") as home:
        address = ("--addr", f"unix://{home}/socket")
        flags = f"--root {home}/root --otel-socket-path {home}/otel --containerd-worker=false"
        flags += " --oci-worker-snapshotter native --oci-worker-net host"
        process = subprocess.Popen(["unshare", "--mount", daemon, *address, *flags.split()])
        try:
            await until(lambda: process.poll() is not None or Path(home, "socket").exists())
            yield [client, *address, "build", "--progress", "plain", "--frontend", "dockerfile.v0"]
        finally:
            process.kill()
            process.wait()


async def build(job, version, context):
    """Return whether its layer came from the cache."""
    now, scopes = int(time.time()), json.dumps([{"Scope": "", "Permission": 2}])  # as Gitea's
    claims = {"ac": scopes, "nbf": now - 60, "exp": now + 3600, "TaskID": job.runner}
    await job.register(token := jwt.encode(claims, secrets.token_hex(32)))
    url = f"url{'_v2' if version == 2 else ''}={job.rig.url}/"
    cache, out = f"type=gha,version={version},{url},token={token}", job.deps
    flags = [f"--local={name}={context}" for name in ("context", "dockerfile")]
    flags += ["--import-cache", cache, "--export-cache", f"{cache},mode=max"]
    async with new_builder() as command:
        command += [*flags, "--output", f"type=local,dest={out}"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (out / "file").read_bytes() == (context / "file").read_bytes()
    return "extracting sha256:" in done.stderr


@pytest.mark.parametrize("version", [1, 2])
async def test_a_new_builder_hits_and_a_full_cache_fails_no_build(rig, tmp_path, version):
    (context := tmp_path / "context").mkdir()
    (context / "Dockerfile").write_text("FROM scratch\nCOPY file /file\n")
    (context / "file").write_bytes(os.urandom(5 * MB))
    assert not await build(rig.job(), version, context)
    assert await build(rig.job(ref="refs/pull/1/head"), version, context)
    await rig.settled()
    await rig.start(max_entry=MB)
    for _ in range(2):  # the second finds an index whose layer was not kept
        await build(rig.job("acme/other"), version, context)
    assert rig.cache.problem == ""
    assert all(row.size < MB for row in rig.cache.report().repos if row.repo == "acme/other")
