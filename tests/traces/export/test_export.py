"""`hostler trace export`, whose file is read back as `replay` reads it."""

import asyncio
import json
import time

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.forges import history as export_result
from hostler.forges.github import history as github_export
from hostler.testing.fakes.github import FakeGitHub
from hostler.traces.trace_file import read_trace
from tests.e2e.harness import WITH_PATIENT_POLLS
from tests.e2e.project import Project
from tests.forges.github import schemas
from tests.support import until
from tests.traces.export import fakes

HOUR_AGO = int(time.time()) - 3600
LONG_AGO = HOUR_AGO - 40 * 86400
HOSTILE = '=cmd("a,b")\x1b[2J'


async def hostler(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, main, list(map(str, arguments)))


@pytest.fixture
def export(tmp_path, monkeypatch):
    """The report, and for each job: seconds after HOUR_AGO, duration, labels, workflow, name."""
    monkeypatch.setattr(export_result, "RETRIES", (0.01, 0.01))

    async def run(address, token, *more):
        file = tmp_path / "trace.csv.gz"
        flags = "--forge", address, "--token", token, "-o", file, "--json", *more
        result = await hostler("trace", "export", *flags)
        assert result.exit_code == 0, (result.output, result.exception)
        rows = [(j.queued_at - HOUR_AGO, *j[1:3], *j[4:6]) for j in read_trace(file)]
        return json.loads(result.stdout) | {"said": result.stderr}, rows

    return run


def ran_on_github(github, created, started, ended, **traits):
    job = github.world.queue(["ubuntu-24.04"], **traits)
    job.runner = github.world.register("orgs/acme", f"hosted-{job.id}", ["ubuntu-24.04"], 1)
    github.world.finish(job)
    job.created_at, job.started_at, job.completed_at = created, started, ended
    job.run.created_at = min(job.run.created_at, created)
    return job


async def test_github_gives_true_queue_times_and_no_copies_of_earlier_attempts(export):
    async with FakeGitHub() as github:
        github.switches.page_size, world, at = 2, github.world, HOUR_AGO
        for _ in range(7):
            ran_on_github(github, LONG_AGO, LONG_AGO + 1, LONG_AGO + 2)
        build = ran_on_github(github, at, at + 10, at + 70)
        test = ran_on_github(github, at + 71, at + 90, at + 100, run=build.run, name=HOSTILE)
        world.finish(world.queue(["ubuntu-24.04"], run=build.run), "skipped")
        world.rerun(build.run, [test])
        copy = build.run.latest[0]
        copy.started_at, copy.completed_at = build.started_at, build.completed_at
        ran_on_github(github, at + 5, at + 6, at + 9, repo="acme/api")
        report, rows = await export(f"{github.url}/acme", github.token)
    linux = ("ubuntu-24.04",)
    assert rows == [
        (0, 60, linux, "acme/app/CI", "build"),
        (5, 3, linux, "acme/api/CI", "build"),
        (71, 10, linux, "acme/app/CI", r'=cmd("a,b")\x1b[2J'),
    ]
    assert report["left_out"] == {export_result.NEVER_RAN: 3, "copied from an earlier attempt": 1}
    for exchange in github.gateway.log if schemas.FILE.exists() else ():
        if "/repos" in exchange.path:  # the rest found out which forge this is
            schemas.check_exchange(exchange)


async def test_githubs_errors_and_limits_are_waited_out(export, monkeypatch):
    monkeypatch.setattr(github_export, "LOOK_AGAIN", 0.01)
    async with FakeGitHub() as github:
        for second in range(9):
            ran_on_github(github, HOUR_AGO + second, HOUR_AGO + 20, HOUR_AGO + 30)
        begin, looks = github_export.Api.__init__, []

        def nearly_spent(api, *arguments):
            begin(api, *arguments)
            github.switches.server_errors = 2
            api.limit.above = lambda floor: looks.append(floor) or len(looks) > 3

        monkeypatch.setattr(github_export.Api, "__init__", nearly_spent)
        report, rows = await export(f"{github.url}/acme/app", github.token)
    assert len(rows) == 9 and report["said"].count("spare GitHub's rate limit") == 1


@pytest.mark.slow
async def test_gitlab_dates_a_later_stage_from_when_it_was_queued(export, monkeypatch):
    monkeypatch.setattr("hostler.forges.gitlab.api.DEFAULT_RETRY_AFTER", 0.2)
    async with fakes.GitLab() as gitlab:

        def ran(project, created, pending, started, ended, **traits):
            job = gitlab.add_job(project, ["linux"], status="success", **traits)
            job.created_at, job.started_at, job.finished_at = created, started, ended
            gitlab.pending_at[job] = pending
            return job

        for _ in range(450):
            ran("acme/app", *[LONG_AGO] * 4)
        at = HOUR_AGO
        build = ran("acme/app", at, at, at + 10, at + 70.5, name="build")
        ran("acme/app", at, at + 71, at + 90, at + 100, name="test", pipeline=build.pipeline)
        gitlab.add_job("acme/app", status="manual", pipeline=build.pipeline)
        ran("acme/tools/cli", at + 5, at + 5, at + 6, at + 9, name="lint")
        ran("rival/app", at, at, at, at + 1)
        lists = []
        gitlab.job_list_limit.exceeded = lambda: lists.append("one more") or len(lists) == 1
        report, rows = await export(f"{gitlab.url}/acme", gitlab.token)
    assert rows == [
        (0, 60.5, ("linux",), "acme/app", "build"),
        (5, 3, ("linux",), "acme/tools/cli", "lint"),
        (71, 10, ("linux",), "acme/app", "test"),
    ]
    assert "for the forge's rate limit" in report["said"]
    assert len(lists) == 1 + 3, "it stops at the first page that is all too old"


def ran_on_forgejo(forgejo, job, created, started, ended):
    job.task = max(other.task for other in forgejo.jobs) + 1
    job.status, job.queued_at, job.started_at, job.finished_at = "success", created, started, ended


@pytest.mark.parametrize(("version", "labels"), [("15.0.1", ()), ("16.0.0", ("linux",))])
async def test_forgejo_estimates_later_stages_and_says_what_it_lacks(export, version, labels):
    async with fakes.Forgejo(version) as forgejo:
        forgejo.faults.page_size, at = 2, HOUR_AGO
        for job in forgejo.queue(count=9):
            ran_on_forgejo(forgejo, job, LONG_AGO, LONG_AGO, LONG_AGO + 1)
        ran_on_forgejo(forgejo, forgejo.queue(repo="acme/api")[0], at + 1, at + 2, at + 5)
        first, second, deploy, dropped = forgejo.queue(count=4, name="test")
        deploy.name = "deploy"
        ran_on_forgejo(forgejo, first, at, at + 10, at + 40)
        ran_on_forgejo(forgejo, second, at, at + 45, at + 70)  # it waited for the first's runner
        ran_on_forgejo(forgejo, deploy, at, at + 80, at + 100)
        forgejo.cancel(dropped)
        dropped.finished_at = at + 100
        forgejo.tidied.add(deploy)
        report, rows = await export(f"{forgejo.url}/acme", forgejo.token)
    assert rows == [
        (0, 30, labels, "acme/app/ci.yml", "test (0)"),
        (0, 25, labels, "acme/app/ci.yml", "test (1)"),
        (1, 3, labels, "acme/api/ci.yml", "build"),
        (70, 20, labels, "acme/app/ci.yml", "deploy"),
    ]
    assert any("estimated" in note for note in report["notes"])
    assert any("labels" in note for note in report["notes"]) == (not labels)
    assert forgejo.calls["tasks"] <= 5


async def test_what_was_read_before_a_failure_is_kept_beside_an_earlier_trace(tmp_path, export):
    async with fakes.Forgejo("16.0.0") as forgejo:
        for repo in ("acme/app", "acme/api"):
            ran_on_forgejo(forgejo, forgejo.queue(repo=repo)[0], HOUR_AGO, HOUR_AGO, HOUR_AGO + 1)
        await export(f"{forgejo.url}/acme", forgejo.token)
        file, list_runs = tmp_path / "trace.csv.gz", forgejo._listing

        def then_fail(request, items):
            if "acme/api" in request.path:
                forgejo.faults.failing.add("runs")
            return list_runs(request, items)

        forgejo._listing = then_fail
        flags = "--forge", f"{forgejo.url}/acme", "--token", forgejo.token, "-o", file
        result = await hostler("trace", "export", *flags)
    assert result.exit_code == 1 and "answered 500" in result.stderr and "partial-" in result.stderr
    assert [len(read_trace(f)) for f in (file, tmp_path / "partial-trace.csv.gz")] == [2, 1]


async def test_bad_usage_and_refusals_are_named_and_write_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hostler.toml").write_text("[server]\n")
    async with fakes.Forgejo("16.0.0") as forgejo:
        address = "--forge", f"{forgejo.url}/acme/app"
        for flags, code, words in (
            (["--since", "yesterday"], 2, "give an age"),
            (["--json"], 2, "with -o"),
            (["-o", "nowhere/t.csv"], 2, "nowhere is not a directory"),
            (["--scope", "org:acme"], 2, "go with --forge"),
            ([*address], 2, "needs --token"),
            ([*address, "--token", "env:NO_SUCH_TOKEN"], 2, "NO_SUCH_TOKEN"),
            ([*address, "--token", forgejo.token, "--scope", "group:x"], 2, "--scope: must be"),
            ([*address, "--token", "a-wrong-token"], 1, "mistyped, expired or revoked"),
            ([*address, "--token", forgejo.new_token("read:user")], 1, "read:repository"),
            ([*address, "--token", forgejo.token, "-o", "t.csv"], 1, "no job ran"),
            ([], 1, "has `hostler run` been started here?"),
        ):
            result = await hostler("trace", "export", *flags)
            assert (result.exit_code, result.stdout) == (code, ""), (flags, result.exception)
            assert words in result.stderr and "a-wrong-token" not in result.stderr, flags
    assert [file.name for file in tmp_path.iterdir()] == ["hostler.toml"]


@pytest.mark.slow
async def test_the_real_gitea_and_hostlers_own_history_tell_the_same_story(gitea, tmp_path, export):
    project = Project(gitea, tmp_path / "project")
    wait = f"until [ -e {project.shared}/$STAGE ]; do sleep 0.2; done"
    job = {"runs-on": [project.label], "steps": [{"run": wait}]}
    jobs = {
        "build": job | {"env": {"STAGE": "build"}},
        "test": job | {"env": {"STAGE": "test"}, "needs": "build"},
    }
    async with project.hostler(program=WITH_PATIENT_POLLS) as running:
        await running.start()
        await asyncio.to_thread(gitea.push, project.repo, json.dumps({"on": "push", "jobs": jobs}))
        for number, stage in enumerate(("build", "test"), 1):
            await running.until(lambda n=number: len(running.logged("job.running")) >= n)
            began = time.time()
            await until(lambda began=began: time.time() > began + 2)  # so that it has a length
            (project.shared / stage).touch()
        await running.until(lambda: len(running.logged("job.done")) >= 2)
        while_running = await hostler("-c", running.path, "trace", "export")
        await running.stop()
        own = tmp_path / "own.csv"
        assert (await hostler("-c", running.path, "trace", "export", "-o", own)).exit_code == 0
        by_name = await hostler("-c", running.path, "trace", "export", "--forge", "main")
    assert while_running.stdout == own.read_text()
    reader = await asyncio.to_thread(gitea.new_token, "read:repository", "read:organization")
    _, rows = await export(f"{gitea.url}/{project.owner}", reader)
    names = [((project.label,), f"{project.repo}/ci.yml", name) for name in ("build", "test")]
    assert [row[2:] for row in rows] == names
    assert [(job.labels, job.workflow, job.name) for job in read_trace(own)] == names
    (queued, held, *_), (then, *_) = rows
    assert held >= 1 and then >= queued + held, "Gitea itself dates both from the run's start"
    assert read_trace(own)[1].queued_at - HOUR_AGO >= then
    assert len(by_name.stdout.splitlines()) == 3
    replayed = await hostler("replay", own, "--boot", "60s", "--min-idle", "0", "--json")
    assert json.loads(replayed.stdout)["jobs"] == 2
