import asyncio
import json
import stat
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from hostler.adapters import Installation
from hostler.cli import main
from hostler.config import load
from hostler.forges.gitea import Gitea
from hostler.forges.github import GitHub
from hostler.forges.gitlab import GitLab
from hostler.onboarding.forge_detection import Site
from hostler.onboarding.state_directory import private_directory
from tests.cli.support import Terminal
from tests.e2e.harness import HOSTLER
from tests.e2e.project import Project
from tests.onboarding.support import environment, hostler, quick_jobs, running
from tests.server.ports import PrivateCa
from tests.support import free_port, until


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags: CliRunner().invoke(main, ["init", *flags.split()], catch_exceptions=False)


@pytest.mark.slow
async def test_answers_on_a_terminal_give_a_config_whose_webhook_brings_a_job(gitea, tmp_path):
    project, port = Project(gitea, tmp_path), free_port()
    flags = f"--listen={port}", *quick_jobs(project.runner), "--set=forges.main.poll=10m"
    with Terminal(*HOSTLER, "init", *flags, cwd=tmp_path, env=environment(tmp_path)) as terminal:
        await terminal.answer("Address of your forge", f"{gitea.url}/{project.owner}")
        await terminal.answer("Its token", "a-wrong-token")
        await terminal.shows("does not accept the token")
        await terminal.answer("Address of your forge", "")
        await terminal.answer("Its token", gitea.token)
        await terminal.answer("Labels", project.label)
        await terminal.answer("Where machines come from", "local")
        await terminal.answer("can read its files", "y")
        await terminal.answer("Most machines", "")
        await terminal.answer("Install a webhook", "y")
        await terminal.answer("URL at which", "not a url")
        await terminal.answer("URL at which", f"http://127.0.0.1:{port}")
        assert await terminal.exit_code() == 0
        assert gitea.token not in terminal.text + (tmp_path / "hostler.toml").read_text()
    token = private_directory(tmp_path) / "hostler.token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600

    # A second time, the hook is replaced and not doubled.
    again = f"--forge={gitea.url}/{project.owner}", f"--token=file:{token}", "--provider=local"
    more = f"--labels={project.label}", f"--webhook=http://127.0.0.1:{port}", "--force", "--json"
    report = json.loads((await hostler(tmp_path, "init", *again, *more, *flags)).stdout)
    assert report["webhooks"] == {f"http://127.0.0.1:{port}/hooks/main": None}
    assert len(gitea.api("GET", f"/orgs/{project.owner}/hooks")) == 1

    async with running(tmp_path) as log:
        await project.push()
        (job,) = await until(lambda: project.jobs("completed"), "the job", every=0.3)
        assert job["conclusion"] == "success"
        await until(lambda: "machine.gone" in log(), "its machine to go")
        assert "webhook.refused" not in log()


async def install_webhook(adapter, url, /, **keys):
    installation = Installation("hostler", "abc123", Path())
    forge = adapter("main", adapter.Config(kind="any", **keys), installation, {})
    try:
        await forge.install_webhook(url, "s")
    finally:
        await forge.close()


@pytest.mark.slow
async def test_an_administrators_hook_is_replaced_too(gitea):
    keys = {"url": gitea.url, "scope": "instance", "token": gitea.token, "webhook_secret": "s"}
    url = f"http://127.0.0.1:{free_port()}/hooks/main"
    for _ in range(2):
        await install_webhook(Gitea, url, **keys)
    (hook,) = (h for h in gitea.api("GET", "/admin/hooks") if h["config"]["url"] == url)
    await asyncio.to_thread(gitea.api, "DELETE", f"/admin/hooks/{hook['id']}")
    assert hook["events"] == ["workflow_job"]


@pytest.mark.parametrize(
    ("adapter", "scope", "route", "wanted"),
    [
        (GitHub, "org:acme", "/api/v3/orgs/acme/hooks", {"events": ["workflow_job"]}),
        (GitLab, "project:a/b", "/api/v4/projects/a%2Fb/hooks", {"job_events": True, "token": "s"}),
    ],
)
@pytest.mark.parametrize("names_the_api", [False, True])
async def test_other_forges_are_asked_for_job_events(adapter, scope, route, wanted, names_the_api):
    made, api = {}, route[: len("/api/v4")] if names_the_api else ""

    async def handle(request):
        if request.method == "POST":
            made[request.raw_path] = await request.json()
        return web.json_response([])

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app) as server:
        keys = {"url": str(server.make_url(api)), "token": "t", "webhook_secret": "s"}
        await install_webhook(adapter, "https://h/hooks/a", scope=scope, **keys)
    assert wanted.items() <= made[route].items()


@pytest.mark.slow
async def test_for_a_cloud_it_asks_for_the_keys_that_the_provider_needs(tmp_path):
    command = *HOSTLER, "init", "--offline", "--forge=github.com/acme", "--labels=a"
    with Terminal(*command, "--max-machines=2", cwd=tmp_path) as terminal:
        await terminal.answer("Its token", "env:GH")
        await terminal.answer("Where machines come from", "hetzner")
        await terminal.answer("The provider's token", "the-clouds-token")
        await terminal.answer("Image", "ubuntu-24.04")
        await terminal.answer("Size", "cx22")
        await terminal.answer("URL at which machines", "")
        assert await terminal.exit_code() == 0
        assert "the-clouds-token" not in terminal.text
    written = tmp_path / "hostler.toml"
    assert 'size = "cx22"' in written.read_text()
    assert "the-clouds-token" not in written.read_text()
    token = private_directory(tmp_path) / "hostler.providers-box-token"
    assert token.read_text() == "the-clouds-token\n"


def test_offline_it_writes_a_short_config_that_loads(init, tmp_path, monkeypatch):
    flags = "--forge github.com/acme --token env:GH --labels a,b --labels c --offline"
    assert init(flags).exit_code == 0
    monkeypatch.setenv("GH", "a-token")
    config = load(tmp_path / "hostler.toml")
    assert (config.forges["main"].scope, config.pools["small"].labels) == ("org:acme", tuple("abc"))
    assert (config.server.url, config.warnings) == ("https://host.docker.internal:8470", ())
    assert len((tmp_path / "hostler.toml").read_text().splitlines()) < 30


@pytest.mark.parametrize(
    ("flags", "url"),
    [
        ("--set forges.main.kind=gitea", "http://host.docker.internal:8471"),
        ("--set forges.main.kind=gitea --provider qemu", "http://10.0.2.2:8471"),
        ("--set forges.main.kind=gitea --set pools.small.cache=", None),
        ("--set forges.main.kind=gitea --set server.url=https://far.example.org", None),
        ("--set forges.main.kind=github --set forges.main.url=https://github.com", None),
    ],
)
def test_a_first_config_has_a_cache_where_one_is_needed_and_safe(
    init, tmp_path, monkeypatch, flags, url
):
    monkeypatch.setenv("TOKEN", "a-token")
    done = init(
        f"--offline --forge https://git.example.org --scope org:a --token env:TOKEN {flags}"
    )
    assert done.exit_code == 0, done.output
    assert load(tmp_path / "hostler.toml").cache_urls.get(("small", "box")) == url


def test_a_bare_port_leaves_the_address_to_where_containers_can_call(init, tmp_path):
    assert init("--forge github.com/acme --token a-token --listen 9000 --offline").exit_code == 0
    assert load(tmp_path / "hostler.toml").server.listen == "0.0.0.0:9000"


@pytest.mark.parametrize(
    ("flags", "listen"),
    [
        ("--webhook http://localhost:8470", "127.0.0.1:8470"),
        ("--webhook http://ci.example.org:8470 --listen 10.0.0.1:8470", "10.0.0.1:8470"),
        ("--webhook https://ci.example.org", "127.0.0.1:8470"),
        ("--webhook http://ci.example.org:8470", "0.0.0.0:8470"),
        ("--webhook https://ci.example.org:8470", "127.0.0.1:8470"),
        ("--webhook https://ci.example.org:8470 {tls}", "0.0.0.0:8470"),
    ],
)
def test_a_webhook_opens_the_port_only_if_it_must_and_may(init, monkeypatch, flags, listen):
    monkeypatch.setattr("hostler.onboarding.discovery.check_live", AsyncMock(return_value=[]))
    monkeypatch.setattr(Gitea, "install_webhook", AsyncMock(return_value=""))
    found = AsyncMock(return_value=(Site("gitea", "http://127.0.0.1:1", ()), ["org:acme"]))
    monkeypatch.setattr("hostler.cli.commands.init.find_forge", found)
    keys = PrivateCa(Path.cwd()).issue()
    flags = flags.format(tls=" ".join(f"--set server.{key}={path}" for key, path in keys.items()))
    assert init(f"--forge 127.0.0.1:1 --token a-token --provider local {flags}").exit_code == 0
    assert load(Path("hostler.toml")).server.listen == listen


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--forge github.com/acme", "run this on a terminal"),
        ("--forge github.com --token t --offline", "give --scope"),
        ("--forge example.org/a --token t --offline", "--set forges.main.kind=gitea"),
        ("--forge github.com/a --token t --offline --provider dockr", 'did you mean "docker"'),
        ("--forge github.com/a --token t --offline --set pools.small.slot=2", '"slots"'),
        ("--forge github.com/a --token t --offline -c no/such.toml", "directory is missing"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(init, tmp_path, flags, message):
    result = init(flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_config_that_is_there_is_kept(init, tmp_path):
    (tmp_path / "hostler.toml").write_text("mine")
    assert init("--forge github.com/acme --token t --offline").exit_code == 2
    assert (tmp_path / "hostler.toml").read_text() == "mine"


def test_another_configs_token_is_not_replaced_unasked(init, tmp_path):
    flags = "--forge github.com/acme --offline --token"
    assert init(f"{flags} first").exit_code == 0
    assert init(f"{flags} first -c hostler.same").exit_code == 0
    refused = init(f"{flags} second -c hostler.staging")
    assert "hostler.token is there already" in refused.stderr
    assert (private_directory(tmp_path) / "hostler.token").read_text() == "first\n"
    assert init(f"{flags} second -c hostler.staging --force").exit_code == 0
