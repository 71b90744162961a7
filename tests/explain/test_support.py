"""What a developer and an operator are told of a job that waited, failed or was lost."""

import asyncio
import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import aiohttp
import pytest

from hostler.core.events import RemoveMachine
from hostler.errors import Forbidden
from hostler.leasing import remote_shell
from tests.e2e.harness import HOSTLER
from tests.explain.scene import READER, TOKEN
from tests.leasing.support import finished, spawn
from tests.support import until

pytestmark = pytest.mark.slow


def link_in(line):
    return re.search(r"Why this job waited or failed: (http\S+)", line)[1]


async def fetch(url):
    async with aiohttp.ClientSession() as browser, browser.get(url) as reply:
        return reply.status, await reply.text()


async def test_the_link_in_a_log_opens_that_job_alone_and_why_names_who_held_the_cap(
    scene, chromium
):
    scene.pool["max_machines"] = 1
    scene.gitea.repos.append("acme/hush-hush")
    async with scene.running():
        hog = await scene.busy(repo="acme/hush-hush", run=scene.until_told("go"))
        (job,) = scene.gitea.queue(run=f"{scene.until_told('fail')}; exit 3", name="<b>test</b>")
        await scene.seen(job)
        await until(lambda: scene.state.pools["small"].memory.blocker, "the cap")
        assert "is held by acme/hush-hush" in (await scene.why(job))["summary"]
        assert "is held by acme/hush-hush" in (await scene.why("small"))["summary"]
        scene.tell("go")
        await scene.started(job)
        scene.tell("fail")
        await scene.ran(hog, job)
    link = link_in("\n".join(job.log))
    async with scene.running():
        answer = await scene.why(job)
        assert (answer["cause"], answer["outcome"]) == ("failed", "failed")
        assert [holder["job"] for holder in answer["held_by"]] == [f"main/{hog.id}"]
        assert "was held by acme/hush-hush" in answer["summary"]
        assert (await scene.why(link))["id"] == answer["id"]
        page = await chromium.new_page(viewport={"width": 360, "height": 700})
        await page.goto(link)
        text = await page.inner_text("body")
        assert "<b>test</b>" in text and "1 job from elsewhere" in text and "failed" in text
        assert "hush" not in await page.content()
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        assert await page.evaluate("getComputedStyle(document.body).margin") == "0px"
        others = link_in("\n".join(hog.log)).rpartition("/")[0]
        signature = link.rpartition("/")[2]
        for forged in (f"{others}/{signature}", link[:-1], f"{others}/%ff", others):
            assert (await fetch(forged))[0] == 404
        async with scene.http.get(
            "/api/v1/status", headers={"Authorization": f"Bearer {signature}"}
        ) as reply:
            assert reply.status == 401


async def test_the_link_leaves_a_jobs_runner_name_and_path_as_they_were(scene):
    async with scene.running():
        (job,) = scene.gitea.queue(run='echo "name=$RUNNER_NAME"; echo "path=$PATH"')
        await scene.ran(job)
    log = "\n".join(job.log)
    assert f"name={link_in(log).split('/')[-2]}" in job.log
    assert "/hook:" not in re.search("path=.*", log)[0]


async def test_hostlers_own_line_has_the_link_and_its_page_says_why_the_job_died(scene):
    async with scene.running():
        job = await scene.busy()
        await until(lambda: any(r.delivered for r in scene.state.runners.values()), "the guest")
        await scene.runtime.submit(RemoveMachine(*scene.state.machines, force=True))
        await scene.ran(job)
        assert "removed this job's machine by force" in job.log[-1]
        status, page = await fetch(link_in(job.log[-1]))
        assert status == 200 and "An operator removed" in page
        answer = await scene.why(job)
        assert (answer["cause"], answer["outcome"]) == ("stopped", "stopped")


async def test_a_wait_says_for_how_long_hostler_was_not_running(scene):
    async with scene.running():
        pass
    (job,) = scene.gitea.queue()
    await asyncio.sleep(1.1)
    async with scene.running():
        await scene.ran(job)
        answer = await scene.why(job)
        assert answer["wait"]["total"] > answer["downtime"] >= 1.1
        assert "hostler was not running for" in answer["summary"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"setup": "echo the error; seq 30; exit 100"}, "pools.small.setup"),
        ({"tools": ["no-such-tool"]}, "pools.small.tools"),
    ],
)
async def test_advice_names_the_key_that_failed_and_the_problem_leaves_with_its_pool(
    scene, keys, named
):
    scene.pool |= keys | {"warm": {"min_idle": 1}}
    async with scene.running():
        await scene.problem("boot/small/box")

        async def with_output():
            return (answer := await scene.why("small"))["console"] and answer

        answer = await until(with_output, "the output")
        assert named in answer["advice"] and "ready_command" not in answer["advice"]
        assert "setup" not in keys or "the error" in answer["console"]
        scene.tables["pools"] = {
            "other": {"labels": ["x"], "forges": ["main"], "providers": ["box"]}
        }
        await scene.reload()
        assert (await scene.get("status"))["problems"] == []


async def test_limits_of_zero_other_servers_and_other_runners_get_their_true_cause(scene):
    scene.pool["max_machines"] = 0
    scene.forge["served_elsewhere"] = ["mac*"]
    far = {"url": scene.gitea.url.replace("127.0.0.1", "localhost"), "scope": "repo:acme/far"}
    scene.gitea.repos.append("acme/far")
    scene.tables["forges"]["far"] = scene.forge | far
    scene.tables["pools"]["big"] = {"labels": ["gpu"], "forges": ["far"], "providers": ["box"]}
    async with scene.running():
        jobs = [scene.gitea.queue(labels=[each])[0] for each in ("linux", "macos", "gpu")]
        await scene.seen(*jobs)
        capped, mac, gpu = [await scene.why(job) for job in jobs]
        assert capped["advice"] == "Raise pools.small.max_machines, and reload."
        assert mac["cause"] == "elsewhere" and gpu["room_cause"] == "no_pool"
        assert "Pool big has its labels, but does not serve" in gpu["summary"]
        forge, _ = (await scene.get("status"))["forges"]
        assert (forge["unfit"], forge["elsewhere"]) == (1, 1)
        answer = await scene.why(
            scene.url_of(jobs[0]).replace(scene.gitea.url, "https://github.com")
        )
        assert answer["cause"] == "unseen" and "No forge in the config" in answer["summary"]


async def test_the_machine_of_a_failed_job_is_kept_and_a_token_that_may_can_enter_it(scene):
    scene.pool["keep_failed"] = "1h"
    scene.tables["server"]["tokens"]["ops"] = {"token": "the-token-of-ops"}

    async def shell(*words, token="the-token-of-ops", data=None):
        env = {"HOSTLER_TOKEN": token}
        words = ("shell", "--url", scene.url, *words)
        return await finished(
            spawn(*words, cwd=scene.directory, env=env, stdin=subprocess.PIPE), data
        )

    async with scene.running():
        ends = [
            scene.gitea.queue(run=f"echo clue >left; {scene.until_told('go')}; {end}")[0]
            for end in ("true", "false")
        ]
        for job in ends:
            await scene.started(job)
        scene.tell("go")
        await scene.ran(*ends)
        await until(lambda: len(scene.state.machines) == 1, "the good one to go")
        (machine,) = (await scene.get("status"))["machines"]
        assert (machine["state"], machine["reason"]) == ("kept", "its job failed")
        name = machine["id"]
        assert (await scene.why(name))["state"] == "kept"
        assert f"hostler shell {name}" in (await scene.why(ends[1]))["advice"]

        script = b'find "$HOSTLER_WORKSPACES/" -name left -exec cat {} +; echo oh >&2; exit 3'
        assert await shell(name[-5:], data=script) == (3, "clue\n", "oh\n")
        code, _, said = await shell(name, "--", "true", token=READER)
        assert code == 125 and "read-only" in said
        assert await at_a_terminal(scene, name) == 9
        await scene.committed()
        logged = [
            e["message"]
            for e in (await scene.why(name))["timeline"]
            if e["kind"] == "operator.shell"
        ]
        assert [message.split()[1] for message in logged] == ["ops", "admin"]

        await scene.runtime.submit(RemoveMachine(name))
        code, _, said = await shell(name, "--", "true")
        assert code == 125 and "has been removed" in said


async def test_only_the_servers_token_enters_a_pool_that_is_limited_to_repositories(scene):
    scene.pool["repos"] = scene.gitea.repos[:1]
    scene.tables["server"]["tokens"] |= {
        "ops": {"token": "the-token-of-ops"},
        "team": {"token": "the-token-of-a-team", "pools": ["small"]},
    }

    async def enter(token):
        async with remote_shell.connected(scene.url, token, None, *scene.state.machines) as socket:
            return await remote_shell.start(socket, ["true"], None)

    async with scene.running():
        await scene.busy()
        for token, why in (("ops", "only server.token"), ("a-team", "limited to pools")):
            with pytest.raises(Forbidden, match=why):
                await enter(f"the-token-of-{token}")
        assert await enter(TOKEN) is False


async def at_a_terminal(scene, machine):
    """Use `hostler shell` as a person would, and return its exit code."""
    keyboard, line = pty.openpty()
    os.set_blocking(keyboard, False)
    before, seen = termios.tcgetattr(line), bytearray()

    def resize(rows, columns):
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    async def shows(text):
        def look():
            with suppress(BlockingIOError):
                seen.extend(os.read(keyboard, 65536))
            return text in seen

        await until(look, f"{text} on the screen", every=0.2)

    resize(30, 90)
    words = ["setsid", "--ctty", *HOSTLER, "shell", "-c", scene.config_file(), machine]
    process = subprocess.Popen(words, stdin=line, stdout=line, stderr=line)
    try:
        await until(lambda: termios.tcgetattr(line) != before, "raw mode")
        os.write(keyboard, b"stty size\r")
        await shows(b"30 90")
        resize(33, 99)
        os.write(keyboard, b"until stty size | grep -x '33.99'; do sleep 0.1; done\r")
        await shows(b"33 99")
        os.write(keyboard, b"sh -c 'echo as$0; exec sleep 600' leep\r")
        await shows(b"asleep")
        os.write(keyboard, b"\x03")
        await shows(b"^C")
        os.write(keyboard, b"exit 9\r")
        await until(lambda: process.poll() is not None, "its exit")
        assert termios.tcgetattr(line) == before
        return process.returncode
    finally:
        process.kill()
        os.close(keyboard)
        os.close(line)
