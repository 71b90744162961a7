"""`hostler report`, beside the real server and without it."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from tests.explain.scene import READER
from tests.support import until


async def hostler(*words, **env):
    return await asyncio.to_thread(CliRunner().invoke, main, words, env=env)


@pytest.mark.slow
async def test_jobs_that_end_between_two_polls_are_reported_at_once_and_after_a_stop(scene):
    scene.provider["price"], scene.forge["poll"] = 3600, "1h"
    scene.tables["teams"] = {"web": {"repos": ["acme/web-*"]}}
    names = ("acme/web-a", "acme/web-b", "acme/api")
    jobs = [scene.gitea.queue(repo=name, name=f"=cmd() {scene.gitea.token}")[0] for name in names]
    report = "-c", scene.config_file(), "report", "--from", "2020-01-01"
    async with scene.running():
        await until(lambda: all(job.done for job in jobs), "the jobs to end")

        shown = {job.repo: (1, int(job.finished_at) - int(job.started_at)) for job in jobs}

        async def is_as_shown():
            rows = json.loads((await hostler(*report, "--json")).stdout)["rows"]
            return {r["name"]: (r["jobs"], r["seconds"]) for r in rows if r["jobs"]} == shown

        await until(is_as_shown, "the report's own poll")
        await scene.ran(*jobs)
        await until(lambda: not scene.state.machines)
        await scene.committed()
        by_job = await hostler(*report[2:], "--url", scene.url, "--by", "job", HOSTLER_TOKEN=READER)
        assert "acme/api / ci.yml / =cmd() [secret]\n" in by_job.stdout
        running = await hostler(*report, "--by", "team", "--csv")
    scene.forge["token"] = "env:NO_SUCH_SECRET"
    scene.config_file()
    stopped = await hostler(*report, "--by", "team", "--csv")
    assert stopped.stdout == running.stdout and "\nweb,2," in stopped.stdout
    assert "do not cover the whole period" in stopped.stderr


@pytest.mark.parametrize(
    ("words", "code", "error"),
    [
        (["--from", "yesterday"], 2, "--from: give a date"),
        (["--csv", "--json"], 2, "cannot go with"),
        ([], 1, "has `hostler run` been started here?"),
    ],
)
async def test_a_report_that_cannot_be_made_says_why(scene, words, code, error):
    result = await hostler("-c", scene.config_file(), "report", *words)
    assert (result.exit_code, result.stdout) == (code, "") and error in result.stderr
