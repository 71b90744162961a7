"""Reloading, notices and commands from afar, against the real process."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from hostler.cli import main
from tests.cli.support import cli
from tests.e2e.harness import TOKEN
from tests.e2e.stage import pull_the_plug

pytestmark = pytest.mark.slow


async def from_afar(hostler, *words, token=TOKEN):
    env = {"HOSTLER_TOKEN": token, "HOSTLER_CONFIG": "/no/config"}
    return await asyncio.to_thread(
        CliRunner().invoke, main, [*words, "--url", hostler.url], env=env
    )


async def test_a_refused_reload_is_a_problem_and_a_notice_until_it_is_mended(hostler_for, inbox):
    tokens = {"viewer": {"token": "a-token-that-may-only-read", "read_only": True}}
    async with hostler_for(server={"tokens": tokens}) as hostler:
        hostler.config["notify"] = {"ops": {"url": inbox.url}}
        await hostler.start()
        assert (await cli(hostler, "notify")).stdout == "notify.ops: sent\n"
        viewer = await from_afar(hostler, "reload", token=tokens["viewer"]["token"])
        assert viewer.exit_code == 1 and "read-only" in viewer.stderr

        good = hostler.path.read_text()
        for number, (bad, cause) in enumerate(
            [
                (good.replace('"max_machines"', '"max_machine"'), "max_machine: unknown key"),
                (good.replace('"name"', '"nane"'), "server.nane: unknown key"),
                (f"{good}oops\n", "expected '='"),
            ],
            2,
        ):
            hostler.path.write_text(bad)
            refused = await cli(hostler, "reload")
            assert refused.exit_code == 2 and cause in refused.stderr
            assert cause in (await cli(hostler, "status")).stdout
            assert await hostler.metric("hostler_problems", kind="config") == 1
            assert cause in (await inbox.has(number))[-1]["message"]

        hostler.config["server"] |= {"token": "the-next-api-token-of-the-tests"}
        hostler.config["server"]["trusted_proxies"] = ["192.0.2.1"]
        hostler.config["server"]["api_listen"] = "127.0.0.1:1"  # where it does not listen yet
        hostler.write()
        taken = await cli(hostler, "reload")
        assert taken.exit_code == 0 and "server.trusted_proxies needs a restart" in taken.stderr
        assert "server.api_listen needs a restart" in taken.stderr
        assert (await hostler.status())["problems"] == []
        await inbox.has(5)
        assert inbox.titles == ["test", *["reload refused"] * 3, "problem over"]
        assert "refused the token" in (await from_afar(hostler, "status")).stderr
        await hostler.stop()
        assert (await cli(hostler, "reload")).exit_code == 1


async def test_a_lost_job_is_sent_once_and_explained_to_a_laptop(forge, stage, hostler_for, inbox):
    (job,) = forge.queue(run=stage.held("a"))
    async with hostler_for() as hostler:
        hostler.config["notify"] = {"ops": {"url": inbox.url, "events": "job.lost"}}
        hostler.config["pools"]["other"] = {"labels": ["other"], "forges": ["main"]}
        await hostler.start()
        mark = await stage.started(hostler, "a")
        await hostler.until(lambda: hostler.logged("runner.working"))
        (machine,) = await hostler.machines()
        pull_the_plug(mark)
        (notice,) = await inbox.has(1)
        assert f"Job main/{job.id} (" in notice["message"] and machine.id in notice["message"]
        await hostler.drained()

        for words in (["why", f"main/{job.id}"], ["logs"], ["logs", "--last"]):
            assert machine.id in (await from_afar(hostler, *words)).stdout
        drained = json.loads((await from_afar(hostler, "drain", "--all", "--json")).stdout)
        assert [(p["pool"], p["mode"]) for p in drained["pools"]] == [
            ("small", "draining"),
            ("other", "draining"),
        ]
        assert (await from_afar(hostler, "status")).stdout.count("draining") == 2
        resumed = await cli(hostler, "resume", "--all")
        assert resumed.stdout == "small is active\nother is active\n"
        assert (await cli(hostler, "drain", "small", "--all")).exit_code == 2
        assert len(inbox.titles) == 1

        # The forge's token is one that only the service has.
        hostler.config["forges"]["main"]["token"] = "env:NOT_SET_HERE"
        hostler.write()
        done = await hostler.command("exec", "--pool", "other", "--", "echo", "leased")
        assert done.stdout == "leased\n", done.stderr
