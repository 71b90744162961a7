"""The real hostler process and local machines, against the fakes for GitLab and its runner."""

import pytest

from hostler.providers.local_host import MARK
from hostler.testing.fakes.gitlab import install_runner
from hostler.testing.fakes.gitlab.world import FINISHED, OWNER
from tests.e2e.harness import Hostler
from tests.e2e.project import MODES
from tests.e2e.stage import pull_the_plug
from tests.forges.gitlab.support import SECRET

pytestmark = pytest.mark.slow


@pytest.fixture
def hostler_for(gitlab, tmp_path):
    def make(server=None, forge=None, pool=None):
        main = {
            "kind": "gitlab",
            "url": gitlab.url,
            "scope": "group:acme",
            "token": gitlab.add_user({"acme": OWNER}).token,
            "poll": "300ms",
            "requests_per_minute": 6000,
            "settle": "500ms",
            "runner": install_runner(tmp_path / "gitlab-runner"),
        }
        small = {
            "labels": ["linux"],
            "forges": ["main"],
            "providers": ["box"],
            "max_machines": 4,
            "warm": {"idle_time": "500ms"},
        }
        return Hostler(
            tmp_path / "hostler",
            server=server,
            forges={"main": main | (forge or {})},
            providers={"box": {"kind": "local"}},
            pools={"small": small | (pool or {})},
        )

    return make


async def ended(hostler, jobs):
    await hostler.until(lambda: all(job.status in FINISHED for job in jobs), "the jobs to end")
    return [job.status for job in jobs]


async def cleaned(hostler, gitlab):
    await hostler.drained()
    assert gitlab.runners == {}
    assert "glpat-" not in hostler.log_text and "glrt-" not in hostler.log_text


@pytest.mark.parametrize("mode", MODES)
async def test_a_burst_on_a_group_runs_each_job_on_its_own_runner(gitlab, hostler_for, mode):
    gitlab.two_phase_commit, gitlab.runner_cap = True, 50
    projects = ["acme/app", "acme/lib", "acme/team/tool"]
    jobs = [gitlab.add_job(project, ["linux"]) for project in projects * 2]
    unfit = [gitlab.add_job("acme/app", tags) for tags in ([], ["Linux"], ["linux", "gpu"])]
    async with hostler_for(MODES[mode]) as hostler:
        await hostler.start()
        assert await ended(hostler, jobs) == ["success"] * 6
        await cleaned(hostler, gitlab)
    assert len({job.runner for job in jobs}) == 6
    assert [job.status for job in unfit] == ["pending"] * 3


async def test_a_webhook_starts_a_job_of_a_new_project_long_before_a_poll(gitlab, hostler_for):
    pool = {"forge": {"main": {"run_untagged": True, "executor": "docker", "image": "debian:12"}}}
    async with hostler_for(forge={"poll": "1h", "webhook_secret": SECRET}, pool=pool) as hostler:
        await hostler.start()
        await hostler.until(lambda: any(r.endswith("/jobs") for r in gitlab.requests), "a poll")
        gitlab.send_hooks(f"{hostler.url}/hooks/main", SECRET)
        job = gitlab.add_job("acme/new")
        assert await ended(hostler, [job]) == ["success"]
        assert b"image debian:12" in job.trace
        await cleaned(hostler, gitlab)


async def test_a_runner_whose_job_went_elsewhere_is_paused_and_drained(gitlab, hostler_for):
    job, rival = gitlab.add_job("acme/app", ["linux"]), gitlab.add_runner(None, "rival")
    rival.tags, ours = job.tags, set()

    def the_rival_is_quicker(request):
        ours.update(set(gitlab.runners.values()) - {rival})
        if request.method == "POST":
            gitlab.assign(rival)

    gitlab.intercept = the_rival_is_quicker
    async with hostler_for(pool={"grace": "1s", "idle_confirmation": "500ms"}) as hostler:
        await hostler.start()
        await hostler.until(lambda: hostler.logged("runner.cordoned"), "the cordon")
        (runner,) = ours
        assert runner.paused and runner.contacted_at
        await hostler.drained()
        assert hostler.logged(level="warning") == []
    assert (job.status, list(gitlab.runners.values())) == ("running", [rival])


@pytest.mark.parametrize("mode", MODES)
async def test_a_runner_that_has_its_job_is_paused_and_can_get_no_second(
    gitlab, hostler_for, tmp_path, mode
):
    job = gitlab.add_job("acme/app", ["linux"], f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    async with hostler_for(MODES[mode]) as hostler:
        await hostler.start()
        await hostler.until(lambda: hostler.logged("runner.cordoned"), "the cordon")
        second = gitlab.add_job("acme/app", ["linux"])
        assert job.status == "running" and gitlab.assign(job.runner) is None
        gitlab.cancel(second)
        (tmp_path / "go").touch()
        assert await ended(hostler, [job]) == ["success"]
        await cleaned(hostler, gitlab)
        assert hostler.warnings() == []


@pytest.mark.parametrize("mode", MODES)
async def test_a_job_whose_machine_dies_is_cancelled_alone_and_rerun(
    gitlab, hostler_for, tmp_path, mode
):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    mark = tmp_path / "mark"
    doomed = gitlab.add_job("acme/app", ["linux"], f"printf %s ${MARK} >{mark}; {wait}", pipeline=5)
    sibling = gitlab.add_job("acme/app", ["linux"], wait, pipeline=5)
    async with hostler_for(MODES[mode], forge={"reruns": 1}) as hostler:
        await hostler.start()
        pull_the_plug(await hostler.until(lambda: mark.exists() and mark.read_text(), "the job"))
        await hostler.until(lambda: doomed.retried, "the re-run")
        (tmp_path / "go").touch()
        assert await ended(hostler, gitlab.jobs.values()) == ["canceled", "success", "success"]
        await cleaned(hostler, gitlab)
    assert not sibling.retried
