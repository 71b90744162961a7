"""hostler's cache with the real gitlab-runner, and a fake GitLab."""

import re

import pytest

from tests.real import caches
from tests.real.gitlab_site import (
    PROJECT,
    Site,
    ended,
    gitlab_site,
    printed,
    provide_images,
    publish,
)
from tests.real.programs import program
from tests.support import until

MAIN, REQUEST = "refs/heads/main", "refs/merge-requests/1/head"
SAVE = "test ! -e deps && mkdir deps && echo kept >deps/file"
CREDENTIAL = re.compile(r"\w\.[0-9a-f]{40}")
TRACED = {"CI_DEBUG_TRACE": "true"}  # the log then has the commands that are given signed URLs

# Root on its machine, it takes its runner's credential, and names any project's objects.
AS_THE_RUNNER = r"""test "$(id -u)" = 0
value() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" "${HOSTLER_JOB_TOKEN_FILE%/*}/config.toml"; }
value AccessKey | grep -Eq '\w\.[0-9a-f]{40}'
call() {
  curl -sS -o body -w "$2: %{http_code}\n" "${@:3}" \
    "http://$(value ServerAddress)/gitlab/project/$1/$2?X-Amz-Credential=$(value AccessKey)/x"
}
"""


@pytest.fixture
def runner():
    return program("gitlab-runner"), program("gitlab-runner-helper")


@pytest.fixture
async def site(runner, host, mirror, tmp_path):
    provide_images(host, *runner)
    async with gitlab_site() as gitlab, Site(gitlab, host, tmp_path) as hostler:
        hostler.add_forge("main", PROJECT, scope="group:acme", **publish(mirror, runner[0]))
        providers = hostler.config["providers"]
        providers["mute"] = providers["box"] | {"url": False}
        hostler.add_pool("shell", "main", "box")
        hostler.add_pool("docker", "main", "box", docker="runner")
        hostler.add_pool("agentless", "main", "mute")
        gitlab.project("acme/other")
        caches.add_cache(hostler)
        await caches.start(hostler)
        yield gitlab, hostler
        assert not any(CREDENTIAL.search(job.log) for job in gitlab.jobs.values())


async def test_a_second_pipeline_hits_on_new_machines_of_every_kind(site):
    gitlab, hostler = site
    pools = hostler.config["pools"]
    for script in (SAVE, "grep kept deps/file"):
        jobs = [
            gitlab.add_job(PROJECT, [pool], script, cache={pool: ["deps"]}, variables=TRACED)
            for pool in pools
        ]
        assert set(await ended(*jobs)) == {"success"}
    assert all("X-Amz-Credential=[MASKED]" in job.log for job in jobs)
    assert await caches.entries(hostler) == {(PROJECT, MAIN, pool) for pool in pools}


async def test_a_job_and_its_artifacts_outlive_the_cache_service(site):
    gitlab, hostler = site
    wait = f"echo waiting; until curl -fs {gitlab.url}/downloads/down; do sleep 0.5; echo; done"
    keep = {"cache": {"deps": ["deps"]}, "artifacts": ["deps"]}
    jobs = [gitlab.add_job(PROJECT, [p], f"{SAVE}\n{wait}", **keep) for p in ("shell", "docker")]
    await until(lambda: all(printed(job, "waiting") for job in jobs), timeout=200)
    async with caches.service_down(hostler):
        gitlab.files["down"] = b""
        later = gitlab.add_job(PROJECT, ["shell"], "grep kept deps/file", needs=jobs, **keep)
        assert set(await ended(*jobs, later)) == {"success"}
    assert all("Failed to create cache" in job.log for job in jobs)


async def test_a_hostile_merge_request_reads_no_other_project_and_plants_nothing(site):
    gitlab, hostler = site
    ours, theirs = gitlab.project(PROJECT), gitlab.project("acme/other")
    ours.merge_requests[1] = ("feature", "main")
    saved = [
        gitlab.add_job(project.path, ["shell"], SAVE, cache={key: ["deps"]})
        for project, key in ((ours, "ours"), (theirs, "theirs"))
    ]
    calls = (
        f"call {theirs.id} theirs\ncall {ours.id} ours\n"
        f"echo poison >file\ncall {ours.id} ours -T file\ncall {ours.id} new -T file"
    )
    hostile = gitlab.add_job(PROJECT, ["shell"], AS_THE_RUNNER + calls, ref=REQUEST, needs=saved)
    check = f"grep kept deps/file\n{AS_THE_RUNNER}call {ours.id} new"
    later = gitlab.add_job(PROJECT, ["shell"], check, cache={"ours": ["deps"]}, needs=[hostile])
    assert set(await ended(*saved, hostile, later)) == {"success"}
    assert all(printed(hostile, line) for line in ("theirs: 404", "ours: 200", "new: 200"))
    assert printed(later, "new: 404")
    assert await caches.entries(hostler) == {
        (PROJECT, MAIN, "ours"),
        (PROJECT, REQUEST, "ours"),
        (PROJECT, REQUEST, "new"),
        (theirs.path, MAIN, "theirs"),
    }
