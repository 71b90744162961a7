"""The guide's test has the real Gitea. These have what only other forges and accidents bring."""

import json

import pytest

from hostler.teardown.webhooks import is_ours
from hostler.testing.fakes.github import FakeGitHub
from tests.cli.conftest import forge, hostler_for, stage  # noqa: F401
from tests.runtime import fakes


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
