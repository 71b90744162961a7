"""The start script, run by a real shell, with the fake for gitlab-runner."""

import hashlib
import os
import platform
import signal
import tomllib
from dataclasses import replace

import pytest

from tests.forges.gitlab.support import pool, registered, runner_of, shell, with_the_runners_token
from tests.support import free_port, until

pytestmark = pytest.mark.slow

ON_ARM = platform.machine() == "aarch64"
CPU, OTHER_CPU = ("arm64", "x64") if ON_ARM else ("x64", "arm64")
BINARY = f"binaries/gitlab-runner-linux-{'arm64' if ON_ARM else 'amd64'}"


async def test_the_signal_lets_a_job_finish_and_takes_no_other(
    gitlab, forge, start, program, tmp_path
):
    job = gitlab.add_job("acme/app", ["linux"], f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")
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
    assert runner.token not in " ".join(runner_of(process).cmdline())
    assert (tmp_path / "config.toml").stat().st_mode & 0o077 == 0
    job = gitlab.add_job("acme/app", ["linux"], "env")
    await process.wait()
    assert b"CI_JOB_ID" in job.trace and runner.token.encode() not in job.trace


async def test_a_job_that_reads_its_runners_token_finds_it_revoked(
    gitlab, forge, start, program, tmp_path
):
    job = gitlab.add_job("acme/app", ["linux"], with_the_runners_token(gitlab, tmp_path))
    other = gitlab.add_job("acme/app", ["linux"])
    assert await (await start(forge(runner=str(program)))).wait() == 0
    assert b"with glrt-: 403" in job.trace
    assert (job.status, other.status) == ("success", "pending")


async def test_no_stage_runs_while_the_token_cannot_be_revoked(
    gitlab, forge, start, program, tmp_path
):
    (program.parent / "curl").write_text("#!/bin/sh\nprintf '<h1>Blocked</h1> 403'\n")
    (program.parent / "curl").chmod(0o755)
    job = gitlab.add_job("acme/app", ["linux"], f"touch {tmp_path}/ran")
    await (await start(forge(runner=str(program)), PATH=f"{program.parent}:{os.defpath}")).wait()
    assert job.status == "failed" and b"did not revoke" in job.trace
    assert not (tmp_path / "ran").exists()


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
    assert b"Using docker executor with image debian:12" in job.trace
    (entry,) = tomllib.loads((tmp_path / "config.toml").read_text())["runners"]
    written = docker | {"image": "debian:12", "volumes": ["/cache", "/certs/client"]}
    assert written.items() <= entry["docker"].items()
    assert entry["cache"] == cache | {"s3": {"SecretKey": "the-cache-key"}}
    assert entry["clone_url"] == gitlab.url
    assert "the-cache-key" in adapter.launch(await registered(adapter)).secrets
    assert "the-cache-key" not in repr(small) and not (tmp_path / "oops").exists()


@pytest.mark.parametrize(("mode", "used"), [("runner", True), ("private", False)])
async def test_a_job_beside_its_machine_gets_the_pools_image(forge, mode, used):
    adapter = forge(pools=[replace(pool("linux", executor="docker"), docker=mode, image="go:1")])
    assert ("go:1" in adapter.launch(await registered(adapter)).script) == used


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


async def test_a_runner_that_is_there_is_found_without_a_write(gitlab, forge, program, tmp_path):
    gitlab.files[f"v19.3.0/{BINARY}"] = program.read_bytes()
    digest = hashlib.sha256(program.read_bytes()).hexdigest()
    needs = forge(runner_mirror=f"{gitlab.url}/downloads", runner_sha256=digest).needs(pool("a"))
    runners, changes = tmp_path / "runners", []
    for _ in range(2):
        assert (await shell(needs.script, tmp_path, HOSTLER_RUNNERS=str(runners)))[0] == 0
        changes.append({path: path.stat().st_ctime_ns for path in runners.rglob("*")})
        gitlab.files.clear()
    assert changes[0] == changes[1] != {}
    assert (await shell(needs.script, tmp_path, HOSTLER_RUNNERS=str(tmp_path / "new")))[0] == 1


@pytest.mark.parametrize("reachable", [True, False])
async def test_the_trial_passes_only_if_gitlab_answers_the_runner(
    gitlab, forge, program, tmp_path, reachable
):
    url = gitlab.url if reachable else f"http://127.0.0.1:{free_port()}"
    script = await forge(runner=str(program), runner_url=url).trial(pool("linux"))
    code, said = await shell(script, tmp_path)
    assert (code == 0, f"no answer from {url}" in said) == (reachable, not reachable)
    assert gitlab.runners == {}
