"""Overlapping scopes, from the config file through the real process."""

import json

import pytest

from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.machines.support import command, forge_table


@pytest.mark.slow
async def test_three_jobs_are_three_in_machines_history_and_metrics(stage, tmp_path):
    async with FakeGitea() as gitea:
        gitea.repos.append("acme/infra")
        wide = forge_table(gitea, runner_program(tmp_path))
        forges = {"main": wide, "infra": wide | {"scope": "repo:acme/infra"}}
        async with stage.hostler(forges) as hostler:
            pools = hostler.config["pools"]
            pools["small"]["forges"] = ["main"]
            pools["deploy"] = pools["small"] | {"labels": ["deploy"], "forges": ["infra"]}
            await hostler.start()
            asks = (("deploy", "acme/infra"), ("linux", "acme/infra"), ("linux", "acme/app"))
            jobs = [gitea.queue([label], repo=repo, run=stage.held("a"))[0] for label, repo in asks]
            await hostler.until(lambda: len(hostler.logged("job.running")) >= 3)
            stage.let_go()
            await hostler.until(lambda: all(job.done for job in jobs))
            await hostler.until(lambda: len(hostler.logged("job.done")) >= 3)
            await hostler.drained()
            assert len(hostler.logged("machine.creating")) == len(hostler.logged("job.done")) == 3
            assert await hostler.metric("hostler_job_wait_seconds_count") == 3
            answer = json.loads((await command(hostler, "why", "main/1", "--json")).stdout)
            assert (answer["id"], answer["pool"]) == ("infra/1", "deploy")
            assert "no pool" not in str(answer["timeline"])
            (stranger,) = gitea.queue(["deploy"], repo="acme/app")
            await hostler.until(lambda: hostler.logged("job.queued")[-1]["job"] == "main/4")
            answer = json.loads((await command(hostler, "why", "main/4", "--json")).stdout)
            assert "Pool deploy has its labels, but serves only" in answer["summary"]
            assert stranger.status == "waiting"
            await command(hostler, "trace", "export", "-o", str(tmp_path / "jobs.csv"))
    assert len((tmp_path / "jobs.csv").read_text().splitlines()) == 1 + 3
