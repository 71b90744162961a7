"""`hostler run --forge`, with no config."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from tests import own_host
from tests.e2e.project import Project
from tests.onboarding.support import hostler, quick_jobs, running, sets, test_image
from tests.support import free_port, until


@pytest.mark.slow
async def test_one_line_runs_a_job_of_a_real_gitea(gitea, container_engine, tmp_path):
    project, engine = Project(gitea, tmp_path), container_engine
    token = gitea.new_token("write:organization")
    flags = [
        *(f"--forge={gitea.url}/{project.owner}", "--token=env:T", f"--labels={project.label}"),
        *(f"--listen={free_port()}", *test_image(engine), *quick_jobs(project.runner)),
        *sets(provider={"volumes": [*engine.volumes, f"{project.shared}:{project.shared}"]}),
        "--set=providers.box.network=host",
        f"--set=server.api_listen=127.0.0.1:{free_port()}",
    ]
    await project.push()
    async with running(tmp_path, *flags, T=token, DOCKER_HOST=engine.host) as log:
        (job,) = await until(lambda: project.jobs("completed"), "the job", every=0.3)
        assert job["conclusion"] == "success"
        await until(lambda: not engine.containers(), "every container to go")
        status = await hostler(tmp_path, "status", "--json")  # with no file, and no token
        assert [pool["name"] for pool in json.loads(status.stdout)["pools"]] == ["small"]
        assert f"is gitea; serving org:{project.owner}" in log()
        assert f"a {engine.kind.title()} container" in log()
        assert "the token lacks read:repository" in log()
        assert token not in log()


@pytest.mark.slow
async def test_with_no_engine_or_a_wrong_token_it_stops_and_runs_nothing(gitea, tmp_path):
    flags = "run", f"--forge={gitea.url}/{gitea.new_org()}", f"--listen={free_port()}"
    no_engine, wrong = await asyncio.gather(
        hostler(tmp_path, *flags, f"--token={gitea.token}"),
        hostler(tmp_path, *flags, "--token=a-wrong-token", "--provider=local"),
    )
    assert (no_engine.returncode, wrong.returncode) == (1, 1)
    assert "`--provider local` runs jobs as plain processes" in no_engine.stderr
    assert "does not accept the token" in wrong.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_finds_its_callback_url_from_a_bridge(tmp_path):
    own_host.tell("tests.onboarding.bridged", tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--labels a", "give both --forge and --token"),
        ("--forge ftp://x --token t", "--forge: must be a URL"),
        ("--forge 127.0.0.1:1 --token env:NOT_SET", "--token: the environment variable NOT_SET"),
        ("--forge 127.0.0.1:1 --token t --set oops", "--set: write KEY=VALUE"),
        ("--forge 127.0.0.1:1 --token t -c other.toml", "cannot go with -c"),
    ],
)
def test_bad_usage_exits_2(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hostler.cli.commands.run.log_to_stderr", lambda *_, **__: None)
    result = CliRunner().invoke(main, ["run", *flags.split()], catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.stderr
