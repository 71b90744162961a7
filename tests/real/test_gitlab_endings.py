"""How jobs and the real gitlab-runner end, with a fake GitLab.

Each story has a project, a forge and a pool of its own, and they run side by side.
"""

import asyncio

import pytest
from aiohttp import web

from hostler.testing.fakes.gitlab.responses import RateLimit
from tests.real.gitlab_site import Site, ended, gitlab_site, printed, provide_images, publish
from tests.real.host import GATEWAY
from tests.real.programs import program
from tests.support import free_port, until

FOR_EVER = "echo begun; while sleep 1; do echo on; done"
EAT_MEMORY = "head -c 900m /dev/zero | tail >/dev/null"  # it ends even if no limit stops it
# Run on a machine. Only the runner itself has this word as its first argument.
KILL_THE_RUNNER = r"""for each in /proc/[0-9]*; do
  [ "$(tr '\0' ' ' <$each/cmdline | cut -d' ' -f2)" != run-single ] || kill -9 ${each##*/}
done 2>/dev/null"""
GIVE_NOTICE = r"""cd /hostler/guest/work && each=$(echo r.*.own) &&
echo "It's \"spot\"." >"${each%.own}.notice" """


def configured(forge=None, **pool):
    def mark(story):
        story.forge, story.pool = forge or {}, pool
        return story

    return mark


class Story:
    """One story's part of the fake and of hostler."""

    def __init__(self, name, hostler, host):
        self.name, self.hostler, self.host, self.gitlab = name, hostler, host, hostler.gitlab
        self.project = self.gitlab.project(f"acme/{name}")
        self.calls_home = bool(hostler.config["server"]["url"])
        self.before_answer = self.intercept = None

    def job(self, script="true", **keywords):
        return self.gitlab.add_job(self.project.path, [self.name], script, **keywords)

    async def begun(self, script=FOR_EVER, **keywords):
        job = self.job(script, **keywords)
        await self.until(lambda: printed(job, "begun"), "the job to begin")
        return job

    async def listening(self):
        """A runner whose job was cancelled before it could ask."""
        job = self.job()
        await self.until(self.runners, "a runner", every=0.001)
        self.gitlab.cancel(job)
        (runner,) = self.runners()
        await self.until(lambda: runner.contacted_at, "the runner to ask")
        return runner

    def runners(self):
        return [one for one in self.gitlab.runners.values() if one.owner is self.project]

    async def until(self, condition, what, **patience):
        return await until(condition, f"{self.name}: {what}", timeout=150, **patience)

    async def over(self):
        """Wait until it has no runner, and return hostler's warnings about it."""
        await self.until(lambda: not self.runners(), "its runners to go")
        return self.warnings()

    def warnings(self):
        ours = (w for w in self.hostler.logged(level="warning") if w["kind"] != "config.warning")
        return [w["message"] for w in ours if self.name in (w.get("pool"), w.get("forge"))]

    async def on_its_machine(self, script):
        machines = (await self.hostler.status())["machines"]
        (machine,) = (one["id"] for one in machines if one["pool"] == self.name)
        await asyncio.to_thread(self.host.docker, "exec", machine, "sh", "-c", script)


async def cancelled(story):
    job = await story.begun(after_script="echo tidied")
    story.gitlab.cancel(job)
    assert await ended(job) == ["canceled"] and printed(job, "tidied")
    assert job.failure_reason == "job_canceled" and await story.over() == []


@configured(max_machines=1)
async def deleted(story):
    """The real runner would sleep for longer than the story waits."""
    runner = await story.listening()
    assert story.warnings() == []
    del story.gitlab.runners[runner.id]
    job = story.job()
    await story.until(lambda: job.status == "success", "another runner to do the job")


@configured(forge={"runner_url": f"http://{GATEWAY}:{free_port()}"})
async def unreachable(story):
    job = story.job()
    (warning, *_) = await story.until(story.warnings, "a warning")
    story.gitlab.cancel(job)
    assert "before any job" in warning
    if not story.calls_home:  # its last lines are then on the machine's console
        kept = (e for e in story.hostler.logged("evidence.kept") if e["pool"] == story.name)
        warning = (await story.hostler.command("logs", next(kept)["machine"])).stdout
    assert "connection refused" in warning and "cannot connect" in warning


@configured(forge={"reruns": 1})
async def died(story):
    job = await story.begun()
    job.script = "true"  # for its second try
    await story.on_its_machine(KILL_THE_RUNNER)
    await story.until(lambda: job.retried, "the job to be run again")
    assert job.status == "canceled" and "The runner died during this job" in job.log
    assert any("its job is lost" in warning for warning in story.warnings())
    (again,) = (one for one in story.gitlab.jobs.values() if one.name == job.name and one != job)
    assert await ended(again) == ["success"]


@configured(max_job_time="48s")
async def too_long(story):
    job = await story.begun()
    await ended(job)
    assert "at its pool's time limit (max_job_time)" in job.log
    if story.calls_home:
        assert "hostler: This job was stopped at its pool's time limit" in job.log


@configured(provider={"box": {"memory": "300m"}})
async def out_of_memory(story):
    job = story.job(EAT_MEMORY)
    assert await ended(job) == ["failed"] and "out of memory" in job.log


@configured(options={"docker": {"volumes": ["/cache"]}})  # which the runner would leave behind
async def given_notice(story):
    """No provider here takes machines back, so the notice is put where the guest would put it."""
    job = await story.begun(
        f"echo begun; until curl -fs {story.gitlab.url}/downloads/seen; do sleep 1; done"
    )
    await story.on_its_machine(GIVE_NOTICE)
    await story.until(lambda: printed(job, 'hostler: It\'s "spot".'), "the notice")
    story.gitlab.files["seen"] = b""
    assert await ended(job) == ["success"]


async def slow_answer(story):
    async def late(_):
        await asyncio.sleep(25)  # hostler doubts the delivery after `settle` and 10 s
        return True

    story.before_answer = late
    job = story.job()
    assert await ended(job) == ["success"] and await story.over() == []


async def lost_answer(story):
    async def never(job):
        job.started_at -= 120  # so that the story need not wait for that
        return False

    story.before_answer = never
    assert await ended(story.job()) == ["canceled"]
    assert any("never received" in warning for warning in await story.over())


@configured(forge={"settle": "10s"}, max_machines=1, grace="15s", idle_confirmation="2s")
async def retired(story):
    """The pause takes effect too late, and a job slips in. The runner asks only every 3 s."""
    runner, jobs = await story.listening(), []

    def slip_in(request):
        if request.method == "PUT" and request.path.endswith(f"/{runner.id}") and not jobs:
            jobs.append(story.job("sleep 10"))
            return web.json_response({})
        return None

    story.intercept = slip_in
    (job,) = await story.until(lambda: jobs, "the pause")
    assert await ended(job) == ["success"] and job.runner is runner


@pytest.fixture
def runner():
    return program("gitlab-runner")


@pytest.fixture
def helper():
    return program("gitlab-runner-helper")


@pytest.fixture
def tell(runner, host, mirror, tmp_path):
    """Runs stories, given by their provider, on one hostler. `keys` are for every pool."""
    release = publish(mirror, runner)

    async def run(by_provider, calls_home=True, **keys):
        directory, stories = tmp_path / str(calls_home), {}
        async with gitlab_site() as gitlab, Site(gitlab, host, directory, calls_home) as hostler:
            for provider, tales in by_provider.items():
                for tale in tales:
                    story = stories[tale] = Story(tale.__name__.replace("_", "-"), hostler, host)
                    forge, pool = getattr(tale, "forge", {}), getattr(tale, "pool", {})
                    hostler.add_forge(story.name, story.project.path, **release, **forge)
                    hostler.add_pool(story.name, story.name, provider, **keys, **pool)
            share_faults(gitlab, stories.values())
            await hostler.start()
            async with asyncio.TaskGroup() as group:
                for tale, story in stories.items():
                    group.create_task(tale(story))
            await hostler.drained()
            assert gitlab.runners == {}

    return run


def share_faults(gitlab, stories):
    async def before_answer(job):
        (delay,) = (one.before_answer for one in stories if one.project is job.project)
        return await delay(job) if delay else True

    def intercept(request):
        answers = (one.intercept(request) for one in stories if one.intercept)
        return next((answer for answer in answers if answer is not None), None)

    gitlab.before_answer, gitlab.intercept = before_answer, intercept
    gitlab.job_list_limit = RateLimit(6000)


async def test_the_shell_executors_endings_with_a_guest_and_without(tell):
    here = (cancelled, deleted, unreachable, too_long, slow_answer, lost_answer, retired)
    async with asyncio.TaskGroup() as group:
        group.create_task(tell({"here": here, "box": (died, out_of_memory)}))
        group.create_task(tell({"here": here, "box": (died,)}, calls_home=False))


async def test_the_docker_executors_endings_leave_nothing(runner, helper, host, tell):
    provide_images(host, runner, helper)
    await tell({"box": (cancelled, died, too_long, out_of_memory, given_notice)}, docker="runner")
    await until(lambda: not host.leftovers(), "the engine to be empty")
