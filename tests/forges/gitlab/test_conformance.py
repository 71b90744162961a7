import aiohttp
import pytest

from hostler.core.reports import JobState
from hostler.errors import BadSignature
from hostler.forges.gitlab import GitLab
from hostler.testing.fakes.gitlab import install_runner
from hostler.testing.fakes.gitlab.world import MAINTAINER, OWNER
from hostler.testing.forge_conformance import ForgeConformance, ForgeHarness, eventually
from tests.forges.gitlab.support import SECRET, delivery

ROLES = {
    "project:acme/team/app": {"acme/team/app": MAINTAINER},
    "group:acme": {"acme": OWNER},
    "group:acme/team": {"acme/team": OWNER},
    "instance": None,
}


class Harness(ForgeHarness):
    adapter = GitLab
    tells_origin = True

    def __init__(self, gitlab, scope, runner):
        self.gitlab = gitlab
        self.held = {}
        gitlab.project("acme/team/app")
        token = gitlab.add_user(ROLES[scope]).token
        self.reusable_secrets = [token, SECRET]
        self.settings = {
            "kind": "gitlab",
            "url": gitlab.url,
            "scope": scope,
            "token": token,
            "webhook_secret": SECRET,
            "runner": str(runner),
            "requests_per_minute": 1e6,
        }

    async def queue(self, labels, count=1):
        for _ in range(count):
            self.gitlab.add_job("acme/team/app", labels, pipeline=7)

    async def cancel(self, job):
        self.gitlab.cancel(self.gitlab.jobs[int(job.id)])

    async def take(self, runner):
        url, body = f"{self.gitlab.url}/api/v4/jobs/request", {"token": runner.credentials["token"]}
        async with aiohttp.request("POST", url, json=body) as reply:
            if reply.status == 201:
                self.held[runner.name] = await reply.json()
            return reply.status == 201

    async def finish(self, runner):
        job = self.held[runner.name]
        url = f"{self.gitlab.url}/api/v4/jobs/{job['id']}"
        body = {"token": job["token"], "state": "success"}
        async with aiohttp.request("PUT", url, json=body) as reply:
            assert reply.status == 200


class TestGitLab(ForgeConformance):
    @pytest.fixture(params=ROLES)
    def harness(self, request, gitlab, tmp_path):
        return Harness(gitlab, request.param, install_runner(tmp_path / "gitlab-runner"))

    async def test_a_poll_gives_an_ended_job_the_time_that_gitlab_shows(self, scene):
        runner, job = await scene.working()
        await scene.harness.finish(runner)
        shown = scene.harness.gitlab.jobs[int(job.id)]
        shown.started_at, shown.finished_at = ran = 1_700_000_000.25, 1_700_000_042.5
        (ended,) = await eventually(lambda: scene.jobs(JobState.DONE), "its end")
        assert (ended.ran, ended.runner) == (ran, runner.name)

    async def test_only_a_verified_webhook_is_news(self, scene):
        """GitLab's hooks lack the job's tags, so they say only that a read is due."""
        (job,) = await scene.queued()
        gitlab = scene.harness.gitlab
        hook = delivery(gitlab, gitlab.jobs[int(job.id)])
        assert scene.forge.webhook(*hook) == ()
        with pytest.raises(BadSignature):
            scene.forge.webhook({}, hook[1])
        for secret in ("another-secret", None):
            with pytest.raises(BadSignature):
                scene.harness.build(webhook_secret=secret).webhook(*hook)
