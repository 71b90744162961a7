"""`hostler gitlab`, called as gitlab-runner's source calls a custom executor."""

import asyncio
import json
import os
import re
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest

from hostler.providers import local_host
from tests.e2e.stage import pull_the_plug
from tests.leasing.support import finished, site, spawn
from tests.support import ROOT, runs, until

pytestmark = pytest.mark.slow
BUILD_FAILURE, SYSTEM_FAILURE = 41, 42  # a driver must take them from its environment
PAGE = (ROOT / "docs/forges/gitlab-custom-executor.md").read_text()
CUSTOM = tomllib.loads(re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)[-1])["runners"][0][
    "custom"
]


class Job:
    """Its arguments are those of the manual's example."""

    def __init__(self, server, directory):
        self.server, self.directory = server, directory
        self.response, self.code_file = directory / "response.json", directory / "code"
        self.response.write_text(json.dumps({"id": 41, "token": "job-41", "job_info": {}}))

    def start(self, stage, *more):
        words = [w for w in CUSTOM[f"{stage}_args"] if w != "/etc/hostler/hostler.toml"]
        words.insert(words.index("-c") + 1, self.server.path)
        env = {
            "JOB_RESPONSE_FILE": str(self.response),
            "BUILD_EXIT_CODE_FILE": str(self.code_file),
            "BUILD_FAILURE_EXIT_CODE": str(BUILD_FAILURE),
            "SYSTEM_FAILURE_EXIT_CODE": str(SYSTEM_FAILURE),
            "CUSTOM_ENV_CI_JOB_ID": stage,  # which a pipeline can set to anything
        }
        return spawn(*words, "--directory", self.directory, *more, cwd=self.directory, env=env)

    def script(self, text, step="build_script"):
        (self.directory / "script").write_text(text)
        return self.start("run", self.directory / "script", step)

    async def stage(self, name):
        return await finished(self.start(name))


async def warm_machine(server):
    async def ready():
        return [m["id"] for m in (await server.status())["machines"] if m["state"] == "ready"]

    (machine,) = await server.until(ready, "a warm machine")
    return machine, next(server.directory.glob(f"*-data/machines/*/*/{machine}")).resolve()


async def boot_on_a_blank_disk(place):
    """What the machine's boot script prints before it halts, run again with no key to find."""
    (disk := place / "blank").mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": disk, "HOSTLER_DIR": disk, local_host.MARK: place}
    boot = ["sh", place / "boot.sh"]
    return await asyncio.to_thread(subprocess.check_output, boot, env=env, text=True, timeout=30)


async def test_a_job_runs_its_stages_on_one_machine_and_leaves_nothing(tmp_path):
    async with site(tmp_path / "hostler", max_uses=1) as server:
        await server.start()
        job = Job(server, tmp_path)
        builds = Path(json.loads((await job.stage("config"))[1])["builds_dir"])
        code, _, said = await job.stage("prepare")
        assert code == 0 and "running on" in said
        assert await finished(job.script(f"echo source >{builds}/file")) == (0, "", "")

        failing = f"cat {builds}/file; echo ${{BASH:+bash}} >&2; exit 2"
        assert await finished(job.script(failing)) == (BUILD_FAILURE, "source\n", "bash\n")
        assert job.code_file.read_text() == "2\n"

        pid = tmp_path / "pid"
        cancelled = job.script(f"sleep 300 & echo $! >{pid}; wait")
        await until(lambda: pid.exists() and pid.read_text())
        os.killpg(cancelled.pid, signal.SIGTERM)
        await finished(cancelled)
        await until(lambda: not runs(pid.read_text()), "the script to end")

        await server.stop()
        after = job.script(f"cat {builds}/file", "after_script")
        await server.start()
        assert await finished(after) == (0, "source\n", "")
        assert await job.stage("cleanup") == await job.stage("cleanup") == (0, "", "")
        await server.drained()
        assert not builds.parent.is_symlink()


@pytest.mark.parametrize("fault", ["back without its key", "removed while we dial"])
async def test_a_job_whose_first_machine_fails_is_prepared_on_another(tmp_path, fault):
    async with site(tmp_path / "hostler", warm={"min_idle": 1}) as server:
        await server.start()
        first, place = await warm_machine(server)
        local_host.freeze(place)  # unreachable, though its provider shows it running
        if fault == "back without its key":
            assert "hostler does not know this machine" in await boot_on_a_blank_disk(place)
        job = Job(server, tmp_path)
        preparing = job.start("prepare")
        await server.until(lambda: server.logged("lease.held"), "the lease to land")
        if fault == "removed while we dial":
            pull_the_plug(str(place))
        code, _, said = await finished(preparing)
        assert code == 0 and re.findall(r"(\S+) is of no use", said) == [first]
        code, out, _ = await finished(job.script("echo $HOME"))
        assert code == 0 and "/machines/" in out and first not in out


async def test_what_is_not_the_scripts_fault_is_a_system_failure(tmp_path):
    async with site(tmp_path / "hostler", warm={"min_idle": 1}, max_machines=1) as server:
        await server.start()
        _, place = await warm_machine(server)
        job = Job(server, tmp_path)
        results = [await finished(job.script("true"))]  # nothing is leased
        await job.stage("prepare")
        results.append(await finished(job.start("run", tmp_path / "missing", "step")))
        dying = job.script(f"touch {tmp_path}/up; sleep 300")
        await until((tmp_path / "up").exists)
        pull_the_plug(str(place))
        results.append(await finished(dying))
        job.response.write_text("[]")
        results.append(await job.stage("config"))
        for code, _, said in results:
            assert code == SYSTEM_FAILURE and said.startswith("hostler: ") and said.count("\n") == 1
        assert not job.code_file.exists()


@pytest.mark.parametrize(
    "keywords", [{"image": {"name": "golang"}}, {"services": [{"name": "db"}]}]
)
async def test_a_job_that_needs_containers_fails_unless_they_are_ignored_on_purpose(
    tmp_path, keywords
):
    async with site(tmp_path / "hostler") as server:
        await server.start()
        job = Job(server, tmp_path)
        job.response.write_text(json.dumps({"id": 41, "token": "job-41"} | keywords))
        code, _, said = await job.stage("prepare")
        assert code == BUILD_FAILURE and "--ignore-images" in said
        assert await server.machines() == []
        code, _, said = await finished(job.start("prepare", "--ignore-images"))
        assert code == 0 and "are ignored" in said
