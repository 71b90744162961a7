"""The guide's test has the real Gitea. These have what only other forges and accidents bring."""

import json
from unittest.mock import AsyncMock

import pytest

from hostler.adapters import Resource
from hostler.core.reports import JobReport, JobState, Power, Presence, RunnerReport, Sighting
from hostler.errors import Unavailable
from hostler.runtime.service import Runtime
from hostler.teardown import drain, removal
from hostler.teardown.webhooks import is_ours
from hostler.testing.fakes.github import FakeGitHub
from tests.cli.conftest import forge, hostler_for, stage  # noqa: F401
from tests.runtime import fakes
from tests.support import until


@pytest.mark.parametrize(
    ("url", "named", "ours"),
    [
        ("http://127.0.0.1:8470/hooks/main", None, True),
        ("https://10.9.9.9:8470/hooks/main", None, True),
        ("http://127.0.0.1:8471/hooks/main", None, False),
        ("http://192.0.2.1:8470/hooks/main", None, False),
        ("http://127.0.0.1:8470/staging/hooks/main", None, False),
        ("http://[oops/hooks/main", None, False),
        ("https://192.0.2.1/ci/hooks/main", "https://192.0.2.1/ci/hooks/main", True),
        ("http://127.0.0.1:8470/hooks/main", "https://192.0.2.1/ci/hooks/main", False),
    ],
)
def test_a_webhook_is_ours_only_if_it_is_named_or_leads_here(tmp_path, url, named, ours):
    server = {"listen": "0.0.0.0:8470", "url": "https://10.9.9.9:8470"}
    forges = {"main": fakes.forge(**({"webhook_url": named} if named else {}))}
    assert is_ours(fakes.config(tmp_path, server=server, forges=forges), "main", url) is ours


async def torn_down(hostler, *flags):
    done = await hostler.command("teardown", "--json", *flags)
    return done.returncode, {
        (i["fate"], i["kind"], i["name"]) for i in json.loads(done.stdout)["items"]
    }


@pytest.mark.slow
async def test_scale_sets_and_webhooks_go_from_github(stage):  # noqa: F811
    async with FakeGitHub() as github:
        github.gateway.user.permissions["repository_hooks"] = "write"
        main = {"kind": "github", "url": github.url, "scope": "org:acme", "token": github.token}
        hooked = main | {
            "mode": "webhook",
            "webhook_secret": "the-secret",
            "scope": "repo:acme/app",
        }
        async with stage.hostler({"main": main, "hooked": hooked}) as hostler:
            github.webhooks.add(
                "repos/acme/app", url := f"{hostler.url}/hooks/hooked", "the-secret"
            )
            await hostler.start()
            (made,) = (await hostler.until(lambda: github.scale_sets.sets, "a set")).values()
            await hostler.stop()
            gone = {("removed", "scale set", made.name), ("removed", "webhook", url)}
            assert await torn_down(hostler, "--yes") == (0, gone)
        assert not github.scale_sets.sets and not github.webhooks.webhooks


@pytest.mark.slow
async def test_after_a_restore_a_stray_is_named_and_its_job_is_not_ended(forge, stage, hostler_for):  # noqa: F811
    async with hostler_for() as hostler:
        await hostler.start()
        await hostler.command("state", "backup", backup := stage.directory / "backup.db")
        (job,) = forge.queue(run=stage.held("a"))
        await stage.started(hostler, "a")
        await hostler.stop()
        assert (await hostler.command("state", "restore", backup)).returncode == 0
        (stray,) = await hostler.machines()
        await hostler.start()
        await hostler.until(lambda: any(stray.id in each for each in hostler.warnings()))
        await hostler.stop()

        code, items = await torn_down(hostler, "--yes")
        assert code == 1 and ("failed", "machine", stray.id) in items and not job.done
        (hostler.directory / "hostler.db").unlink()  # so the machine is another installation's
        await hostler.start()
        await hostler.stop()
        assert await torn_down(hostler, "--yes", "--force") == (0, {("keep", "machine", stray.id)})
        await hostler.command("state", "restore", backup)
        code, items = await torn_down(hostler, "--yes", "--force")
        assert code == 0 and ("removed", "machine", stray.id) in items
        assert await hostler.machines() == []


def test_a_webhook_to_another_hosts_loopback_is_not_ours(tmp_path):
    forges = {"main": fakes.forge(url="https://192.0.2.1")}
    server = {"listen": "127.0.0.1:8470", "url": "http://127.0.0.1:8470"}
    config = fakes.config(tmp_path, server=server, forges=forges)
    assert not is_ours(config, "main", "http://127.0.0.1:8470/hooks/main")


def answering(monkeypatch, kind, method, answer):
    """Make every fake of this kind give that answer, or raise it."""
    key = "side_effect" if isinstance(answer, Exception) else "return_value"
    monkeypatch.setattr(kind, method, mock := AsyncMock(**{key: answer}))
    return mock


async def fates(config, force=False, say=print):
    rows = await removal.remove(config, await removal.plan(config), force, say)
    return {row.kind: row.fate for row in rows}


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        ("runner", (Presence.BUSY, None)),
        ("runner", (Presence.GONE, JobReport("1", JobState.RUNNING))),
        ("runner", Unavailable("down")),
        ("deregister", Unavailable("down")),
    ],
)
async def test_a_runner_that_is_only_listed_as_idle_saves_the_machines(
    tmp_path, monkeypatch, method, answer
):
    async with Runtime.open(config := fakes.config(tmp_path)) as runtime:
        prefix = runtime.installation.prefix
    listed = RunnerReport(f"{prefix}-r1", Presence.IDLE)
    answering(monkeypatch, fakes.FakeForge, "runners", [listed])
    answering(monkeypatch, fakes.FakeProvider, "list", [Sighting(f"{prefix}-m1", Power.RUNNING)])
    answering(monkeypatch, fakes.FakeForge, method, answer)
    delete = answering(monkeypatch, fakes.FakeProvider, "delete", True)
    assert ("a job" in (await removal.plan(config))[0].note) is (method == "runner")
    assert await fates(config) == {"runner": "failed", "machine": "failed"}
    assert not delete.called
    assert (await fates(config, force=True))["machine"] == "removed"


@pytest.mark.slow
async def test_a_provider_that_stays_down_is_named_and_not_waited_for(tmp_path, monkeypatch):
    pools = {"small": {"providers": ["box"], "warm": {"min_idle": 1}}}
    config = fakes.config(tmp_path, pools=pools, forges={})
    async with Runtime.open(config) as runtime, runtime.running():
        await until(lambda: runtime.setup.providers["box"].made)
    for method in ("list", "get", "delete"):
        answering(monkeypatch, fakes.FakeProvider, method, Unavailable("it is down"))
    monkeypatch.setattr(drain, "PATIENCE", 0)
    said = []
    assert await fates(config, say=said.append) == {"unread": "failed"}
    assert "it is down" in said[-1]


async def test_the_webhook_of_a_hostler_that_never_ran_goes_too(tmp_path, monkeypatch):
    url = "https://192.0.2.1/hooks/main"
    config = fakes.config(tmp_path, forges={"main": fakes.forge(webhook_url=url)})
    hook = Resource("webhook", url, AsyncMock(return_value=True))
    answering(monkeypatch, fakes.FakeForge, "webhooks", [hook])
    monkeypatch.setattr(fakes.FakeForge, "cannot_install_webhook", lambda *_: "")
    assert await fates(config) == {"webhook": "removed"}
    assert not (tmp_path / "hostler.db").exists()
