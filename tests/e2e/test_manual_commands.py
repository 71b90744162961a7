"""Every `hostler` line in the manual's code blocks is run by a shell, beside a real Gitea.

The guides that `test_guides.py` follows step by step are left to it.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hostler.testing.fakes.github import FakeGitHub
from tests.e2e.stage import Stage
from tests.e2e.test_guides import FOLLOWED
from tests.onboarding.importers.test_import import SAMPLES
from tests.support import free_port, until
from tests.test_manual import blocks

pytestmark = pytest.mark.slow

# By tests/deploying, in a container, and by tests/cli/test_running.py.
TESTED_ELSEWHERE = "start/installing.md", "guides/notifications.md"
LINES = list(
    dict.fromkeys(
        line.removeprefix("$ ").partition("  #")[0].strip()
        for page, text in blocks("sh", "console")
        for line in text.splitlines()
        if page not in (*FOLLOWED, *TESTED_ELSEWHERE) and re.search(r"(^|[|$] )hostler ", line)
    )
)
IMPORTS = [line for line in LINES if "hostler import" in line]
STARTS = [line for line in LINES if line.startswith("hostler run")]
SCALE_SETS = [line for line in LINES if line.startswith("hostler scalesets")]
IMAGES = [line for line in LINES if line.startswith("hostler image")]  # tests/baking runs these
# A trace is exported before it is read, and the pool is drained when nothing else needs it.
OTHERS = sorted(
    (line for line in LINES if line not in IMPORTS + STARTS + SCALE_SETS + IMAGES),
    key=lambda line: ("trace export" not in line, "drain" in line),
)


def shell(line, directory, ours, **env):
    """`ours` replaces what a reader would: addresses, paths and names."""
    for theirs, own in ours.items():
        line = line.replace(theirs, str(own))
    assert not re.search("https://|/etc/|--system", line), "it would reach beyond the test"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", line],
        cwd=directory,
        env=os.environ | {"PATH": path, "BROWSER": "true", **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def succeeds(process):
    try:
        output, _ = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, f"{process.args[-1]}\n{output}"


@pytest.mark.parametrize("line", IMPORTS)
def test_an_import_writes_a_config(line, tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    ours = {
        "/etc/gitlab-runner/config.toml": "gitlab-runner.toml",
        "/etc/garm/config.toml": "garm-config.toml",
        "garm-cli pool list --format json": "cat garm-pools.json",
        "helm get values arc-large -o yaml": "cat arc-values.yaml",
        "main.tf variables.tf terraform.tfvars": "terraform.tfvars.json",
    }
    succeeds(shell(line, tmp_path, ours))
    assert "[pools." in (tmp_path / "hostler.toml").read_text()


@pytest.mark.parametrize("line", STARTS)
async def test_a_start_serves_until_it_is_stopped(line, project):
    async with project.hostler() as hostler:
        hostler.prepare()
        directory, log = hostler.directory, hostler.directory / "hostler.log"
        if "--forge" in line:
            directory = project.directory  # it has no config
            line += f" --provider local --listen {free_port()}"
            line += f" --set forges.main.runner={project.runner}"
        ours = {
            "https://git.example.org/acme": f"{project.gitea.url}/{project.owner}",
            "/etc/hostler": hostler.directory,
        }
        process = shell(f"exec {line} 2>{log}", directory, ours, GITEA_TOKEN=project.gitea.token)
        try:
            await until(lambda: "is listening on" in log.read_text() or process.poll() is not None)
        finally:
            process.terminate()
            succeeds(process)
        assert "is listening on" in log.read_text()


async def test_a_scale_set_that_was_left_is_listed_and_deleted(tmp_path):
    async with FakeGitHub() as github:
        main = {"kind": "github", "url": github.url, "scope": "org:acme", "token": github.token}
        async with Stage(tmp_path).hostler({"main": main}) as hostler:
            await hostler.start()
            (left,) = (await hostler.until(lambda: github.scale_sets.sets, "a set")).values()
            await hostler.stop()
            ours = {"github.com": github.url, "hostler-small": left.name}
            for line in SCALE_SETS:
                process = shell(line, hostler.directory, ours, GITHUB_TOKEN=github.token)
                await asyncio.to_thread(succeeds, process)
        assert not github.scale_sets.sets


async def test_every_other_line_succeeds_after_a_job_and_a_failure(project):
    async with project.hostler() as hostler:
        await hostler.start()
        await project.push(2, then='[ "$N" = 0 ] || kill -9 $PPID')
        await project.conclusions(hostler, 2)
        await hostler.drained()
        job = max(await project.jobs("completed"), key=lambda job: job["conclusion"] != "success")
        hostler.config["pools"]["small"]["warm"] = {"min_idle": 1}
        ready = len(hostler.logged("machine.ready"))
        assert await hostler.reload()
        (spare,) = await hostler.until(lambda: hostler.logged("machine.ready")[ready:])
        ours = {
            "shell MACHINE": f"shell {spare['machine']}",
            "https://git.example.org/acme/app/actions/runs/812/jobs/3": job["html_url"],
            "JOB_URL": job["html_url"],
            "MACHINE": job["runner_name"],
            "https://github.com/acme": f"{project.gitea.url}/{project.owner}",
            "jobs.csv ": "jobs.csv.gz ",
            "--learn 7d": "--learn 0s",
            "--seeds 1000": "--seeds 2",
            "--seeds 100": "--seeds 2",
            "make test": "make --version",
        }
        for line in OTHERS:
            process = shell(line, hostler.directory, ours, GITHUB_TOKEN=project.gitea.token)
            await asyncio.to_thread(succeeds, process)
