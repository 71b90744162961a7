"""The fake, as python-gitlab sees it: a client that was written for the real server."""

import asyncio
import functools
import signal

import gitlab as python_gitlab
import pytest

from hostler.testing.fakes.gitlab import install_runner
from hostler.testing.fakes.gitlab.responses import RateLimit
from tests.support import until


def in_thread(test):
    """The client blocks, and the server needs the loop."""

    @functools.wraps(test)
    async def run(**fixtures):
        await asyncio.to_thread(test, **fixtures)

    return run


@pytest.fixture
def client(gitlab):
    with python_gitlab.Gitlab(gitlab.url, private_token=gitlab.token) as client:
        client.session.trust_env = False
        yield client


@in_thread
def test_the_client_signs_in_and_reads_the_server(gitlab, client):
    client.auth()
    assert client.user.is_admin and client.version()[0] == "19.3.0-ee"
    assert client.personal_access_tokens.get("self").scopes == ["api"]
    gitlab.users.clear()
    with pytest.raises(python_gitlab.GitlabAuthenticationError):
        client.auth()


@in_thread
def test_jobs_come_newest_first_without_totals_by_either_paging(gitlab, client):
    ids = [gitlab.add_job("acme/app", ["b", "a"]).id for _ in range(25)]
    gitlab.add_job("acme/app", status="manual")
    jobs = client.projects.get("acme/app").jobs
    for paging in ({}, {"pagination": "keyset", "order_by": "id", "sort": "desc"}):
        listing = jobs.list(scope=["pending", "running"], iterator=True, **paging)
        assert listing.total is None
        assert [job.id for job in listing] == ids[::-1]
    assert jobs.get(ids[0]).tag_list == ["a", "b"]
    with pytest.raises(python_gitlab.GitlabListError, match="400"):
        jobs.list(scope=["queued"])


@in_thread
def test_a_group_lists_shared_projects_unasked_and_subgroups_only_if_asked(gitlab, client):
    gitlab.project("acme/team/lib")
    gitlab.project("partner/tool").shared_with.add("acme")
    projects = client.groups.get("acme").projects
    assert {one.path for one in projects.list()} == {"app", "tool"}
    listed = projects.list(include_subgroups=True, with_shared=False)
    assert {one.path for one in listed} == {"app", "lib"}


@in_thread
def test_a_runner_is_created_paused_and_deleted_under_its_job(gitlab, client):
    client.auth()
    project = client.projects.get("acme/app")
    gitlab.add_runner(None, "shared")
    body = {"runner_type": "group_type", "group_id": gitlab.group("acme").id, "description": "r"}
    made = client.user.runners.create(body | {"tag_list": ["a", "b"]})
    runner = client.runners.get(made.id)
    assert made.token.startswith("glrt-")
    assert (runner.tag_list, runner.run_untagged) == (["a", "b"], True)
    assert [one.description for one in project.runners.list()] == ["shared", "r"]
    job = gitlab.add_job("acme/app", ["a"])
    gitlab.assign(gitlab.runners[made.id])
    assert client.runners.update(made.id, {"paused": True})["status"] == "paused"
    (taken,) = runner.jobs.list(status="running")
    assert taken.project["id"] == project.id and "tag_list" not in taken.attributes
    runner.delete()
    assert (project.jobs.get(job.id).status, project.jobs.get(job.id).runner) == ("running", None)
    with pytest.raises(python_gitlab.GitlabCreateError, match="400"):
        client.user.runners.create(body | {"run_untagged": False})


@in_thread
def test_a_running_job_lingers_in_canceling_and_its_retry_has_a_new_id(gitlab, client):
    held = gitlab.add_job("acme/app", status="running")
    job = client.projects.get("acme/app").jobs.get(held.id)
    assert job.cancel()["status"] == "canceling"
    with pytest.raises(python_gitlab.GitlabJobRetryError, match="not retryable"):
        job.retry()
    assert job.cancel(force=True)["status"] == "canceled"
    assert job.retry()["id"] > held.id


@in_thread
def test_the_client_waits_out_an_announced_limit_and_meets_the_silent_one(
    gitlab, client, monkeypatch
):
    waits = []
    gitlab.api_limit = RateLimit(1, period=30, clock=lambda: sum(waits))
    monkeypatch.setattr("gitlab.utils.time.sleep", waits.append)
    jobs = client.projects.get("acme/app").jobs
    assert jobs.list() == [] and waits == [30]
    gitlab.api_limit, gitlab.job_list_limit = None, RateLimit(0)
    with pytest.raises(python_gitlab.GitlabListError, match="429"):
        jobs.list(obey_rate_limit=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "reason"), [("exit 3", "script_failure"), ("sleep 600", "runner_interrupted")]
)
async def test_the_runner_exits_0_and_stays_registered_when_its_job_fails_or_is_aborted(
    gitlab, tmp_path, script, reason
):
    runner, job = gitlab.add_runner(None), gitlab.add_job("acme/app", script=script)
    process = await asyncio.create_subprocess_exec(
        install_runner(tmp_path / "gitlab-runner"),
        *("run-single", "--url", gitlab.url, "--executor", "shell", "--max-builds", "1"),
        env={"CI_SERVER_TOKEN": runner.token, "HOME": tmp_path},
        cwd=tmp_path,
    )
    await until(lambda: job.status != "pending")
    if reason == "runner_interrupted":
        process.send_signal(signal.SIGTERM)
    assert await process.wait() == 0
    assert (job.status, job.failure_reason) == ("failed", reason)
    assert runner.id in gitlab.runners
