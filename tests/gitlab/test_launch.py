"""The start script, run by a real shell, with the stand-in for gitlab-runner."""

import asyncio
import hashlib
import os
import platform
import signal
import tomllib
from contextlib import suppress

import psutil
import pytest

from hostler.guest import scripts
from hostler.testing.standins.gitlab import install_runner
from tests.gitlab.support import pool, registered
from tests.support import until

pytestmark = pytest.mark.slow

ON_ARM = platform.machine() == "aarch64"
CPU, OTHER_CPU = ("arm64", "x64") if ON_ARM else ("x64", "arm64")
BINARY = f"binaries/gitlab-runner-linux-{'arm64' if ON_ARM else 'amd64'}"


@pytest.fixture
def program(tmp_path):
    (tmp_path / "bin").mkdir()
    return install_runner(tmp_path / "bin" / "gitlab-runner")


@pytest.fixture
async def start(tmp_path):
    """Registers a runner and starts it in tmp_path, with its output in the file `log`."""
    started = []

    async def run(adapter, **env):
        launch = adapter.launch(await registered(adapter))
        (tmp_path / "script").write_text(scripts.part("fetch") + launch.script)
        env = {"PATH": os.defpath, "HOSTLER_LOG": str(tmp_path / "log"), **env}
        with (tmp_path / "log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                "sh", "script", cwd=tmp_path, env=env, stderr=log, start_new_session=True
            )
        started.append(process)
        return process

    yield run
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def test_the_signal_lets_a_job_finish_and_takes_no_other(
    gitlab, forge, start, program, tmp_path
):
    job = gitlab.add_job("acme/app", ["linux"], "until [ -e go ]; do sleep 0.05; done")
    other = gitlab.add_job("acme/app", ["linux"])
    process = await start(forge(runner=str(program)))
    await until(lambda: job.status == "running")
    process.send_signal(signal.SIGQUIT)
    await until(lambda: "Requested quit" in (tmp_path / "log").read_text())
    (tmp_path / "go").touch()
    assert await process.wait() == 0
    assert (job.status, other.status) == ("success", "pending")


async def test_the_token_is_in_no_argument_and_not_in_the_jobs_environment(
    gitlab, forge, start, program, tmp_path
):
    process = await start(forge(runner=str(program)))
    (runner,) = gitlab.runners.values()
    await until(lambda: runner.contacted_at)
    assert runner.token not in " ".join(psutil.Process(process.pid).cmdline())
    assert (tmp_path / "config.toml").stat().st_mode & 0o077 == 0
    job = gitlab.add_job("acme/app", ["linux"], "env")
    await process.wait()
    assert b"CI_JOB_ID" in job.trace and runner.token.encode() not in job.trace


async def test_a_runner_whose_job_was_cancelled_as_it_arrived_leaves(gitlab, forge, start, program):
    job = gitlab.add_job("acme/app", ["linux"])
    gitlab.on_change.append(lambda _: job.status == "running" and gitlab.cancel(job))
    process = await start(forge(runner=str(program)), LOG_LEVEL="error")
    await until(lambda: process.returncode is not None, "the runner to leave", timeout=30)
    assert (process.returncode, job.status) == (0, "canceled")


async def test_a_deleted_runner_leaves(gitlab, forge, start, tmp_path):
    process = await start(forge(runner=str(install_runner(tmp_path / "quick", 0.005))))
    gitlab.runners.clear()
    await until(lambda: process.returncode is not None, "the runner to leave", timeout=30)
    assert process.returncode == 0


async def test_the_pools_executor_image_and_cache_reach_the_runner_as_written(
    gitlab, forge, start, program, tmp_path, monkeypatch
):
    odd = "a \"b\" 'c' \\ $(touch oops) %s\nEND\né\U0001f434\x7f"
    monkeypatch.setenv("CACHE_KEY", "the-cache-key")
    cache = {"Type": "s3", "Shared": True, "Path": odd, "s3": {"SecretKey": "env:CACHE_KEY"}}
    docker = {"privileged": True, "volumes": ["/cache"], "shm_size": 1024}
    small = pool("linux", executor="docker", image="debian:12", docker=docker, cache=cache)
    adapter = forge(runner=str(program), pools=[small], runner_url=gitlab.url)
    job = gitlab.add_job("acme/app", ["linux"])
    await (await start(adapter)).wait()
    assert job.trace.startswith(b"Using docker executor with image debian:12")
    (entry,) = tomllib.loads((tmp_path / "config.toml").read_text())["runners"]
    assert entry["docker"] == docker | {"image": "debian:12"}
    assert entry["cache"] == cache | {"s3": {"SecretKey": "the-cache-key"}}
    assert entry["clone_url"] == gitlab.url
    assert "the-cache-key" in adapter.launch(await registered(adapter)).secrets
    assert "the-cache-key" not in repr(small) and not (tmp_path / "oops").exists()


async def test_a_runner_url_that_names_the_api_still_clones_from_the_root(
    gitlab, forge, start, program, tmp_path
):
    gitlab.add_job("acme/app", ["linux"])
    await (await start(forge(runner=str(program), runner_url=f"{gitlab.url}/api/v4/"))).wait()
    (entry,) = tomllib.loads((tmp_path / "config.toml").read_text())["runners"]
    assert entry["url"] == entry["clone_url"] == gitlab.url


@pytest.mark.parametrize("source", ["image", "pinned", "published"])
async def test_the_runner_comes_from_the_image_or_the_mirror(gitlab, forge, start, program, source):
    digest = hashlib.sha256(program.read_bytes()).hexdigest()
    if source != "image":
        gitlab.files[f"v1.2.3/{BINARY}"] = program.read_bytes()
    if source == "published":
        listing = f"{'0' * 64}\t{BINARY}-fips\n{digest}\t{BINARY}\n"
        gitlab.files["v1.2.3/release.sha256"] = listing.encode()
    adapter = forge(
        runner_mirror=f"{gitlab.url}/downloads",
        runner_version="v1.2.3",
        runner_sha256={CPU: digest.upper()} if source == "pinned" else {},
    )
    job = gitlab.add_job("acme/app", ["linux"])
    path = f"{program.parent}:{os.defpath}" if source == "image" else os.defpath
    assert await (await start(adapter, PATH=path)).wait() == 0
    assert job.status == "success"


@pytest.mark.parametrize(
    ("digests", "cause"),
    [
        ("0" * 64, "has the SHA-256"),
        ({OTHER_CPU: "0" * 64}, "set runner_sha256"),
        ({}, "set runner_sha256"),
    ],
)
async def test_a_download_that_no_digest_proves_is_never_run(
    gitlab, forge, start, tmp_path, digests, cause
):
    gitlab.files[f"v19.3.0/{BINARY}"] = b"#!/bin/sh\ntouch ran\n"
    process = await start(forge(runner_mirror=f"{gitlab.url}/downloads", runner_sha256=digests))
    assert await process.wait() == 1
    assert cause in (tmp_path / "log").read_text() and not (tmp_path / "ran").exists()
