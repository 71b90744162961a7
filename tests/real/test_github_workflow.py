"""Workflows from the one line, with GitHub's real runner and the fake for its server."""

import asyncio
import re

import pytest

from tests.real import programs
from tests.real.github_site import registry, release_of, site_on
from tests.real.host import JOB_IMAGE
from tests.real.job_pages import page_linked_in
from tests.real.workflow import actions, ordinary_jobs, project
from tests.support import until


@pytest.fixture
def runner():
    return programs.github_runner()


@pytest.fixture
async def site(runner, host, tmp_path):
    async with site_on(host, runner, tmp_path) as site, registry(host):
        for repo, files in (actions() | {"acme/app": project()}).items():
            site.github.storage.push(repo, files)
        yield site


async def results(site, jobs):
    run = site.world.run_workflow(jobs)
    await until(lambda: run.status == "completed", "the run to end", timeout=300)
    return {job.name: job for job in run.jobs}


async def test_the_ordinary_workflow_passes_with_one_more_flag_and_no_set_is_left(site):
    wanted = ordinary_jobs("hostler", "localhost")
    # The runner refuses containers if it sees Docker's usual cgroup, which this engine's is not.
    wanted["image"]["steps"].append({"run": "! grep -v ':/$' /proc/1/cgroup"})
    async with site.one_line("--docker=host") as hostler:
        jobs = await results(site, wanted)
        assert {name: job.conclusion for name, job in jobs.items()} == dict.fromkeys(
            wanted, "success"
        )
        await hostler.drained()
        assert hostler.warnings() == []
    assert not (site.github.scale_sets.sets or site.world.runners)


async def test_without_it_containers_fail_and_say_why_even_on_an_older_enterprise_server(site):
    site.github.switches.custom_labels = False
    wanted = ordinary_jobs("hostler", "localhost")
    wanted = {name: wanted[name] for name in ("service", "busybox")}
    wanted["plain"] = {"runs-on": "hostler", "steps": [{"run": "sudo true && ! docker ps"}]}
    async with site.one_line() as hostler:
        assert "runs-on: hostler" in hostler.log_text and "--docker" in hostler.log_text
        jobs = await results(site, wanted)
        assert "service" not in await page_linked_in(jobs["plain"].log, "plain</h1>")
    assert jobs.pop("plain").conclusion == "success"
    for job in jobs.values():
        assert job.conclusion == "failure" and "add --docker host" in job.log
    assert not site.github.scale_sets.sets


async def test_a_bare_image_gets_the_runner_by_one_download_and_every_job_one_workspace(
    site, runner
):
    bare = "localhost/no-icu:1"
    await asyncio.to_thread(site.host.build, bare, f"FROM {JOB_IMAGE}\nRUN rm /usr/lib/*/libicu*")
    site.github.rest.releases["2.336.0"] = await asyncio.to_thread(release_of, runner)
    script = 'echo "at $GITHUB_WORKSPACE $RUNNER_TEMP"; ! env | grep GLOBALIZATION'
    async with site.one_line(f"--image={bare}"):
        jobs = [site.world.queue(["hostler"], script) for _ in range(3)]
        assert await site.ended(*jobs) == ["success"] * 3
    assert site.github.rest.downloaded == 1
    ((workspace, temporary),) = {re.search(r"Z at (\S+) (\S+)", job.log).groups() for job in jobs}
    assert len(workspace) < 40 and len(temporary) < 40
