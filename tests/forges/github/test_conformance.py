import pytest

from hostler.core.reports import JobState
from hostler.forges.github import GitHub
from hostler.testing.fakes.github import install_runner
from hostler.testing.forge_conformance import (
    SHAPE,
    ForgeConformance,
    ForgeHarness,
    Scene,
    eventually,
)
from tests.forges.github.stage import SECRET, key_pair, on_menu
from tests.support import until

pytestmark = pytest.mark.slow


class Harness(ForgeHarness):
    adapter = GitHub
    tells_origin = True

    def __init__(self, stage, **keys):
        self.stage, self.world, self.sent = stage, stage.world, []
        self.settings = {
            "kind": "github",
            "url": stage.github.url,
            "scope": "org:acme",
            "token": stage.github.token,
            "webhook_secret": SECRET,
            "runner": str(install_runner(stage.directory / "image")),
            **keys,
        }
        stage.github.webhooks.add(
            "orgs/acme", "", SECRET, lambda *sent: self.sent.append(sent) or 202
        )

    @property
    def reusable_secrets(self):
        github = self.stage.github
        return [*github.gateway.tokens, *github.rest.registration_tokens, *github.service.admins]

    def build(self, **changes):
        return self.stage.forge(
            *self.pools(), **{"webhook_secret": None, **self.settings, **changes}
        )

    def pools(self):
        return [self.pool]

    async def queue(self, labels, count=1):
        first = self.world.queue(labels)
        for _ in range(count - 1):
            self.world.queue(labels, run=first.run)

    async def cancel(self, job):
        self.world.cancel(self.world.runs[int(job.run)])

    async def take(self, runner):
        return self.stage.take(runner) is not None

    async def finish(self, runner):
        self.world.finish(self.world.named(runner.name).job)

    async def deliveries(self):
        return self.sent


class ScaleSetHarness(Harness):
    watch = None

    def pools(self):
        return [self.pool, on_menu(self.pool, SHAPE)] if self.pool.shape_keys else [self.pool]

    async def jobs(self, forge, known):
        self.watch = self.watch or self.stage.watch(forge)
        sets = self.stage.github.scale_sets.sets.values()

        def caught_up():
            counted = len(self.watch.waiting) == len(forge.pools)
            return counted and not any(s.items or s.unacknowledged for s in sets)

        await until(caught_up, "every message to be acknowledged", every=0.005)
        jobs = list(self.watch.jobs.values())
        assert sum(self.watch.waiting.values()) == sum(j.state is JobState.QUEUED for j in jobs)
        return jobs

    async def deliveries(self):
        return None


@pytest.mark.parametrize("mode", ["webhooks", "scale_set"])
async def test_an_ended_job_has_the_time_that_github_shows(stage, mode):
    harness = ScaleSetHarness(stage, mode=mode) if mode == "scale_set" else Harness(stage)
    scene = Scene(harness, harness.build())
    runner, _ = await scene.working()
    shown = stage.world.named(runner.name).job
    shown.started_at -= 42
    await harness.finish(runner)
    ended = await eventually(lambda: scene.jobs(JobState.DONE), "its end")
    if mode == "webhooks":
        ended += harness.build(webhook_secret=SECRET).webhook(*harness.sent[-1])
    times = int(shown.started_at), int(shown.completed_at)
    assert {(job.ran, job.runner) for job in ended} == {(times, runner.name)}


class TestWebhooksWithAToken(ForgeConformance):
    @pytest.fixture
    def harness(self, stage):
        return Harness(stage)


class TestWebhooksWithAnAppOnARepository(ForgeConformance):
    @pytest.fixture
    def harness(self, stage):
        harness = Harness(stage, scope="repo:acme/app", **stage.app())
        harness.wrong_credentials = {"private_key": key_pair(1)[0]}
        return harness


class TestScaleSets(ForgeConformance):
    @pytest.fixture(params=["assigned", "acquired"])
    def harness(self, stage, request):
        stage.switches.acquire_step = request.param == "acquired"
        return ScaleSetHarness(stage, mode="scale_set")

    async def test_a_job_with_another_label_neither_fits_nor_is_given(self, scene):
        """A set is never told of a job that does not fit it."""
        await scene.harness.queue(["linux", "gpu"])
        assert await scene.jobs(JobState.QUEUED) == []
        assert not await scene.harness.take(await scene.registered())

    async def test_a_job_that_does_not_exist_is_done(self, scene):
        """A set's job is found by its run, since the REST API knows it by another id."""
        (job,) = await scene.queued()
        del scene.harness.world.runs[int(job.run)]
        await scene.ended(job)
