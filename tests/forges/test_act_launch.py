"""The scripts that start Gitea's and Forgejo's runners, run by a real shell."""

import asyncio
import hashlib
import json
import os
import signal
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web

from hostler.core.reports import RunnerRef
from hostler.guest.scripts import runner_script
from hostler.testing.forge_conformance import POOL
from tests.support import until

RUNNER = RunnerRef("r1", POOL.name, "7", {"uuid": "u-1", "token": "one0job"})
PROGRAM = b'#!/bin/sh\nprintf "%s\\n" "$@" >given\n'
DIGEST = hashlib.sha256(PROGRAM).hexdigest()

both = pytest.mark.parametrize("kind", ["gitea", "forgejo"])


@pytest.fixture
def run(tmp_path):
    """Run a launch script on a machine of this architecture, whose image has these programs."""
    tools, home = tmp_path / "bin", tmp_path / "it's #1 100%"
    tools.mkdir(), home.mkdir()

    async def start(forge, runner=RUNNER, arch="x86_64", image=(), **more_env):
        uname = f'#!/bin/sh\n[ "$1" = -s ] && echo Linux || echo {arch}\n'.encode()
        for name, text in {"uname": uname, **dict.fromkeys(image, PROGRAM)}.items():
            (tools / name).write_bytes(text)
            (tools / name).chmod(0o755)
        script = runner_script(forge.launch(runner)).encode()
        env = {"PATH": f"{tools}:{os.defpath}", **more_env}
        done = await asyncio.to_thread(
            subprocess.run, ["sh"], input=script, cwd=home, env=env, capture_output=True
        )
        done.given = (home / "given").read_text().splitlines() if (home / "given").exists() else []
        return done

    start.home = home
    return start


@pytest.fixture
async def mirror(serve):
    async def handle(request):
        mirror.asked.append(request.path)
        published = f"{mirror.digest}  {request.path.rpartition('/')[2]}".encode()
        return web.Response(body=published if request.path.endswith(".sha256") else PROGRAM)

    mirror = SimpleNamespace(url=await serve(handle), asked=[], digest=DIGEST)
    return mirror


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "version", "arch", "path"),
    [
        ("gitea", "3.3.0", "x86_64", "/gitea-runner/3.3.0/gitea-runner-3.3.0-linux-amd64"),
        ("gitea", "0.2.13", "aarch64", "/act_runner/0.2.13/act_runner-0.2.13-linux-arm64"),
        ("forgejo", "12.13.1", "aarch64", "/v12.13.1/forgejo-runner-12.13.1-linux-arm64"),
    ],
)
async def test_a_missing_runner_is_fetched_by_its_published_digest(
    fake, run, mirror, kind, version, arch, path
):
    _, scene = await fake(kind, runner=None, runner_mirror=mirror.url, runner_version=version)
    assert "--config" in (await run(scene.forge, arch=arch)).given
    assert mirror.asked == [f"{path}.sha256", path]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("published", "pinned", "arch", "words"),
    [
        ("0" * 64, {}, "x86_64", f"has the SHA-256 {DIGEST}"),
        ("<html>", {}, "x86_64", "no digest at"),
        (DIGEST, {"linux-amd64": "0" * 64}, "x86_64", f"has the SHA-256 {DIGEST}"),
        (DIGEST, {"linux-amd64": DIGEST}, "aarch64", "no digest for linux-arm64"),
        (DIGEST, {}, "riscv64", "install it and set `runner`"),
    ],
)
async def test_a_runner_that_cannot_be_verified_is_not_run(
    fake, run, mirror, published, pinned, arch, words
):
    mirror.digest = published
    _, scene = await fake("gitea", runner=None, runner_mirror=mirror.url, runner_sha256=pinned)
    done = await run(scene.forge, arch=arch)
    assert (done.returncode, done.given) == (1, [])
    assert words in done.stderr.decode()


@pytest.mark.slow
async def test_a_pinned_digest_replaces_the_published_one(fake, run, mirror):
    mirror.digest, pinned = "0" * 64, {"linux-amd64": DIGEST.upper()}
    _, scene = await fake("gitea", runner=None, runner_mirror=mirror.url, runner_sha256=pinned)
    assert "daemon" in (await run(scene.forge)).given


@pytest.mark.slow
async def test_gitea_gets_its_registration_in_a_private_file(fake, run, mirror):
    changes = {"runner": None, "runner_mirror": mirror.url, "runner_url": "http://inside.invalid"}
    _, scene = await fake("gitea", **changes)
    scene.forge.pools = {POOL.name: replace(POOL, labels=("linux", "node:docker://node:22"))}
    done = await run(scene.forge, image=["act_runner"])
    assert done.given == ["daemon", "--config", "config.yaml", "--once"]
    assert mirror.asked == []
    assert (run.home / ".runner").stat().st_mode & 0o777 == 0o600
    assert json.loads((run.home / ".runner").read_text()) == {
        "id": 7,
        "name": "r1",
        **RUNNER.credentials,
        "address": "http://inside.invalid",
        "labels": ["linux:host", "node:docker://node:22"],
        "ephemeral": True,
    }


@pytest.mark.slow
async def test_forgejo_gets_its_handle_and_labels_as_flags_but_not_its_token(fake, run):
    _, scene = await fake("forgejo", runner="forgejo-runner")
    done = await run(scene.forge, replace(RUNNER, handle="-h $(x)"), image=["forgejo-runner"])
    flags = done.given
    assert {"one-job", "--wait", "--handle=-h $(x)", "--label=linux:host"} <= set(flags)
    assert flags[-1].endswith("/it's%20%231%20100%25/token")
    assert "one0job" not in str(flags) and (run.home / "token").read_text() == "one0job"


@pytest.mark.slow
@both
async def test_a_pools_runner_config_is_merged_into_the_forges(fake, run, kind):
    odd = "it's $(not) `run` \U0001f600\nEOF"
    of_forge = {"runner": {"envs": {"A": odd, "B": "forge"}}, "cache": {"secret": "shh"}}
    _, scene = await fake(kind, runner="program", runner_config=of_forge)
    options = scene.forge.PoolOptions(runner_config={"runner": {"envs": {"B": "on"}}})
    scene.forge.pools = {POOL.name: replace(POOL, options=options)}
    await run(scene.forge, image=["program"])
    written = yaml.safe_load((run.home / "config.yaml").read_bytes())
    assert written["runner"]["envs"] == {"A": odd, "B": "on"}
    assert written["cache"] == {"secret": "shh", "dir": f"{run.home}/cache"}
    assert written["host"]["workdir_parent"] == f"{run.home}/w"
    assert set(scene.forge.launch(RUNNER).secrets) == {"one0job", "shh"}


@pytest.fixture
def config_of(fake, run):
    async def write(kind, pool, **env):
        _, scene = await fake(kind, runner="program")
        scene.forge.pools = {POOL.name: replace(POOL, **pool)}
        await run(scene.forge, image=["program"], **env)
        return yaml.safe_load((run.home / "config.yaml").read_bytes())

    return write


@pytest.mark.slow
@pytest.mark.parametrize(("hours", "limit"), [(6, "25200s"), (8760, "999000s")])
async def test_the_runners_time_limit_is_one_that_busybox_can_sleep(config_of, hours, limit):
    config = await config_of("gitea", {"max_job_time": hours * 3600.0})
    assert config["runner"]["timeout"] == limit and config["runner"]["fetch_timeout"] == "30s"


@pytest.mark.slow
@both
@pytest.mark.parametrize(
    ("mode", "mounted"), [("runner", "-"), ("host", "unix:///its/socket"), (None, "")]
)
async def test_only_a_pool_that_gives_jobs_the_engine_mounts_it(config_of, kind, mode, mounted):
    machine = {"DOCKER_HOST": "unix:///its/socket", "HOSTLER_HOSTS": "forge:192.0.2.1 "}
    config = await config_of(kind, {"docker": mode}, HOSTLER_DOCKER=mode or "", **machine)
    assert config["container"]["docker_host"] == mounted
    assert "--add-host=forge:192.0.2.1" in config["container"]["options"].split()


@pytest.mark.slow
@both
async def test_with_the_engine_kept_from_jobs_none_runs_on_the_machine(fake, run, kind):
    _, scene = await fake(kind, runner="program")
    scene.forge.pools = {POOL.name: replace(POOL, docker="runner", image="golang:1")}
    assert "linux:docker://golang:1" in scene.forge.launch(RUNNER).script
    with pytest.raises(ValueError, match="would be root on its host"):
        scene.forge.offer(replace(POOL, docker="runner", labels=("linux:host",)))


@pytest.mark.slow
async def test_gitea_keeps_the_machines_tool_cache_and_removes_nothing_of_the_hosts(config_of, run):
    config = await config_of("gitea", {}, RUNNER_TOOL_CACHE="/opt/tools", HOSTLER_WORK="/w/0")
    assert config["container"]["workdir_parent"] == "/w/0/workspace"
    assert (
        run.home / config["runner"]["env_file"]
    ).read_text() == "RUNNER_TOOL_CACHE='/opt/tools'\n"


@pytest.mark.slow
@both
async def test_the_probe_sees_a_job_however_quiet_the_user_wants_the_runner(fake, tmp_path, kind):
    server, scene = await fake(kind, runner_config={"log": {"level": "error"}})
    server.queue(run="sleep 300")
    async with scene.started(await scene.registered(), tmp_path) as (_, probe):
        await until(probe)
        assert server.jobs[0].status == "running"


@pytest.mark.slow
async def test_the_stop_signal_lets_a_gitea_job_finish(fake, tmp_path):
    server, scene = await fake("gitea", runner_config={"runner": {"state_report_interval": "20ms"}})
    server.queue(run=f"until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    async with scene.started(await scene.registered(), tmp_path) as (process, probe):
        await until(probe)
        process.send_signal(signal.SIGUSR2)
        beats = server.calls["UpdateTask"]
        await until(lambda: server.calls["UpdateTask"] > beats + 3 or server.jobs[0].done)
        (tmp_path / "go").touch()
        await asyncio.to_thread(process.wait, 90)
    assert server.jobs[0].status == "success"


@pytest.mark.slow
async def test_a_forgejo_job_runs_once_though_the_answer_to_its_fetch_is_lost(fake, tmp_path):
    server, scene = await fake("forgejo", runner_config={"runner": {"fetch_interval": "20ms"}})
    (job,) = await scene.queued()
    server.faults.lost_replies["FetchSingleTask"] = 1
    async with scene.started(await scene.registered(job.handle), tmp_path) as (process, _):
        await asyncio.to_thread(process.wait, 90)
    assert (server.jobs[0].status, server.jobs[0].starts) == ("success", 1)
