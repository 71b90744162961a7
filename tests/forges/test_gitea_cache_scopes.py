"""The scopes of the real Gitea's runs. tests/real runs these on other versions too."""

import asyncio
import json

import pytest

from hostler.core.reports import JobState
from tests.forges.act import RealGiteaHarness
from tests.support import until

pytestmark = pytest.mark.slow

MAIN = "refs/heads/main"


def workflow(on):
    jobs = {"build": {"runs-on": "linux", "steps": [{"run": "true"}]}}
    return json.dumps({"on": on, "jobs": jobs})


def start_runs(gitea, repo):
    """One run of each workflow, which is named after its case."""
    events = {
        "tag": {"push": {"tags": ["*"]}},
        "pull": "pull_request",
        "target": "pull_request_target",
        "push": {"push": {"branches": ["main"]}},
    }
    for name, on in events.items():
        gitea.push(repo, workflow(on), f"{name}.yml")
    owner = gitea.new_org()
    fork = gitea.api("POST", f"/repos/{repo}/forks", {"organization": owner})["full_name"]
    gitea.push(fork, workflow("release"), "new.yml")
    pull = {"head": f"{owner}:main", "base": "main", "title": "From a branch named main"}
    gitea.api("POST", f"/repos/{repo}/pulls", pull)
    gitea.api("POST", f"/repos/{repo}/tags", {"tag_name": "main", "target": MAIN})


async def test_no_tag_or_pull_request_passes_for_the_default_branch(gitea, scene_of, tmp_path):
    repo = gitea.new_repo()
    harness = RealGiteaHarness(gitea, repo, tmp_path)
    await asyncio.to_thread(start_runs, gitea, repo)

    async def all_four():
        jobs = {job.workflow.removesuffix(".yml"): job for job in await scene.jobs(JobState.QUEUED)}
        return jobs.keys() == {"push", "tag", "pull", "target"} and jobs

    scene = scene_of(harness)
    jobs = await until(all_four, "a run of each workflow")
    expected = {name: (f"runs/{job.run}", "") for name, job in jobs.items()}
    expected |= {"push": (MAIN, ""), "tag": ("refs/tags/main", "")}
    if gitea.api("GET", "/version")["version"] >= "1.27":
        expected["pull"] = ("refs/pull/1/head", MAIN)
    number = str(gitea.api("GET", f"/repos/{repo}")["id"])
    # The second may not read a run by its id.
    for each in (scene, scene_of(harness, token=gitea.new_token("write:organization"))):
        scopes = {name: await each.forge.cache_scope(job) for name, job in jobs.items()}
        assert {name: (s.ref, s.base_ref) for name, s in scopes.items()} == expected
        assert {(s.repo_id, s.repo, s.default_ref) for s in scopes.values()} == {
            (number, repo, MAIN)
        }
