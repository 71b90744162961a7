"""The manual's guides, followed step by step against a real Gitea.

The commands and configs come from the pages. `Host` moves their paths under a temporary directory,
gives the example config local machines in place of containers, and acts as systemd. The real unit
and a real install are tested in `tests/deploying`.
"""

import asyncio
import base64
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import psutil
import pytest

from hostler.config import parse
from hostler.providers.local_host import MARK
from tests.e2e.harness import HOSTLER, Hostler
from tests.e2e.stage import pull_the_plug
from tests.e2e.test_upgrade import WITH_THE_RELEASED_GUEST
from tests.services.postgres import run as sql
from tests.support import ROOT, until
from tests.test_manual import blocks, merged

pytestmark = pytest.mark.slow

EXAMPLE = "production-config"
FOLLOWED = {
    f"guides/{name}.md"
    for name in (
        EXAMPLE,
        "backup-and-restore",
        "moving-to-postgresql",
        "rebooting",
        "removing-hostler",
        "rotating-tokens",
        "troubleshooting",
        "upgrading",
    )
}
PERMISSIONS = "write:organization", "write:repository"
REAL_TOOLS = "cat", "cp", "grep", "install", "mkdir", "mv", "rm"  # a guide can run no others


def guide(name, language="sh"):
    assert f"guides/{name}.md" in FOLLOWED
    return [text for page, text in blocks(language) if page == f"guides/{name}.md"]


class Host(Hostler):
    """A server on which hostler is installed as the manual says, with the example config."""

    def __init__(self, project):
        self.project, self.gitea = project, project.gitea
        self.root = project.directory / "host"
        self.home, self.tools = self.root / "root", self.root / "bin"
        super().__init__(self.root / "etc/hostler")
        self._log = self.root / "journal"
        self._log.touch()
        self._numbers = itertools.count()

        (example,) = guide(EXAMPLE, "toml")
        example = tomllib.loads(self.moved(example).replace("acme/deploy", project.repo))
        for pool in example["pools"].values():
            del pool["docker"], pool["provider"]
        quick = {key: project.forge()[key] for key in ("url", "scope", "poll", "settle", "runner")}
        quick["runner_config"] = project.forge()["runner_config"]
        ours = {"forges": {"main": quick}, "providers": {"box": {"kind": "local"}}}
        self.config = merged(merged(example, ours), self.config)
        self.config["server"]["token"] = None  # the commands must do without, as a reader's do
        self.config["pools"]["small"]["warm"] = {"idle_time": "1s"}  # at any hour of the day
        self.write()

        for folder in ("var/lib/hostler", "etc/systemd/system", "root", "bin", "opt/hostler/bin"):
            (self.root / folder).mkdir(parents=True)
        (self.home / "deploy").symlink_to(ROOT / "deploy")
        shutil.copy(ROOT / "deploy/systemd/hostler.service", self.root / "etc/systemd/system")
        (self.home / "forge.token").write_text(self.gitea.owners_token(project.owner, *PERMISSIONS))
        (self.home / "deploy.key").write_text("the-deploy-key")

        for name in REAL_TOOLS:
            (self.tools / name).symlink_to(shutil.which(name))
        hostler = f'PATH=/usr/bin:/bin exec {shlex.join(HOSTLER)} -c {self.path} "$@"'
        for path, script in {
            "bin/hostler": hostler,
            "bin/journalctl": f"cat {self._log}",
            "bin/userdel": "true",
            "bin/python3": f'mkdir "$3"; cp -r {self.root}/opt/hostler/bin "$3"',
            "opt/hostler/bin/hostler": hostler,
            "opt/hostler/bin/pip": "true",
        }.items():
            (self.root / path).write_text(f"#!/bin/sh\n{script}\n")
            (self.root / path).chmod(0o755)

    def moved(self, text):
        return re.sub(
            r'(?<=[\s":])(?=/(etc|opt|var|usr/local)/)', str(self.root), f" {text}"
        ).lstrip()

    async def follow(self, *steps, **placeholders):
        """Run these blocks of a guide, and return what they print."""
        printed = ""
        for line in "".join(steps).splitlines():
            for name, value in placeholders.items():
                line = line.replace(name, value)
            if line.startswith("systemctl "):
                await self.systemctl(line.removeprefix("systemctl "))
                continue
            line = self.moved(line.replace("-o hostler ", ""))
            assert all(path.startswith(str(self.root)) for path in re.findall(r"(?<!\S)/\S*", line))
            done = await asyncio.to_thread(
                subprocess.run,
                [shutil.which("bash"), "-eo", "pipefail", "-c", line],
                cwd=self.home,
                env={"PATH": str(self.tools), "HOME": str(self.home)},
                input="y\n",
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            printed += done.stdout
        return printed

    async def systemctl(self, words):
        match words:
            case "start hostler":
                await self.start()
            case "stop hostler" | "disable --now hostler":
                assert await self.stop() == 0
            case "restart hostler":
                assert not self.process or await self.stop() == 0
                await self.start()
            case "reload hostler":
                assert await self.reload()
            case "reboot":
                assert await self.stop() == 0
                await self.power_cycle()
            case _:
                assert words == "daemon-reload"

    async def power_cycle(self):
        if self.process:
            await self.kill()
        for process in psutil.process_iter(["environ"]):
            mark = (process.info["environ"] or {}).get(MARK, "")
            if self.config["server"]["name"] in mark:
                pull_the_plug(mark)
        await self.start()

    async def status(self):
        return await self.answer("status")

    async def answer(self, *words):
        return json.loads(await self.follow(f"hostler {shlex.join(words)} --json"))

    async def push(self, label="ubuntu-latest", run="true", repo=None, held=False):
        """Queue one job, by default in a new repository. A held one runs until `let_go`."""
        name = f"app{next(self._numbers)}"
        repo = repo or await asyncio.to_thread(self.gitea.new_repo, self.project.owner, name)
        shared = self.project.shared
        if held:
            run = f"touch {shared}/held; until [ -e {shared}/go ]; do sleep 0.2; done"
        await asyncio.to_thread(self.gitea.push_jobs, repo, 1, [label], run)
        if held:
            await self.until((shared / "held").exists, "the job to start")
        return repo

    async def job(self, repo, *statuses):
        (job,) = await self.until(
            lambda: asyncio.to_thread(self.gitea.jobs, f"repo:{repo}", *statuses), "a job"
        )
        return job

    async def passes(self, *repos):
        for repo in repos:
            assert (await self.job(repo, "completed"))["conclusion"] == "success"

    async def waits_for(self, repo, cause):
        url = (await self.job(repo))["html_url"]

        async def explained():
            return (await self.answer("why", url))["cause"] == cause

        await self.until(explained, cause)
        return url


@pytest.fixture
async def installed(project):
    async with Host(project) as host:
        await host.follow(guide(EXAMPLE)[0])
        yield host


@pytest.fixture
async def host(installed):
    await installed.start()
    return installed


def test_the_example_config_has_no_warning_as_it_is_written(tmp_path):
    (tmp_path / "forge.token").write_text("a-token")
    (tmp_path / "deploy.key").write_text("a-key")
    (example,) = guide(EXAMPLE, "toml")
    assert parse(tomllib.loads(example.replace("/etc/hostler/", "")), tmp_path).warnings == ()


async def test_each_label_gets_its_pool_and_only_one_repository_gets_the_deploy_key(installed):
    host = installed
    _, start, status, change = guide(EXAMPLE)
    await host.follow(start)
    intruder = await host.push("deploy")
    await host.waits_for(intruder, "denied")
    without_key = 'test -z "$DEPLOY_KEY"'
    repos = {
        "small": await host.push("ubuntu-latest", without_key),
        "large": await host.push("large", without_key),
        "deploy": await host.push(
            "deploy", '[ "$DEPLOY_KEY" = the-deploy-key ]', host.project.repo
        ),
    }
    await host.passes(*repos.values())
    pools = {entry["runner"]: entry["pool"] for entry in host.logged("runner.registering")}
    assert [pools[(await host.job(repo))["runner_name"]] for repo in repos.values()] == [*repos]
    assert (await host.job(intruder))["status"] == "queued"
    assert " of 3" not in await host.follow(status)

    host.config["pools"]["large"]["max_machines"] = 3
    host.write()
    assert " of 3" in await host.follow(change, status)


async def test_a_running_job_and_the_next_pass_when_the_token_is_rotated(host):
    gitea = host.gitea
    members = gitea.api("GET", f"/orgs/{host.project.owner}/members")
    (user,) = (member["login"] for member in members if member["login"] != "root")
    login = "Basic " + base64.b64encode(f"{user}:{gitea.password}".encode()).decode()
    (old,) = gitea.api("GET", f"/users/{user}/tokens", None, login)
    running = await host.push(held=True)

    (host.home / "new.token").write_text(gitea.new_token(*PERMISSIONS, user=user))
    printed = await host.follow(*guide("rotating-tokens"))
    assert printed.splitlines()[-1].startswith("Reloaded ")
    gitea.api("DELETE", f"/users/{user}/tokens/{old['id']}", None, login)

    await host.passes(await host.push())
    host.project.let_go()
    await host.passes(running)
    assert host.warnings() == []


async def test_a_job_on_the_released_guest_finishes_across_an_upgrade(installed):
    host = installed
    host.program = sys.executable, "-c", WITH_THE_RELEASED_GUEST
    url, host.config["server"]["url"] = host.config["server"]["url"], host.url  # it had no TLS
    await host.start()
    running = await host.push(held=True)
    (machine,) = await host.machines()

    host.program = HOSTLER
    back_up, check, switch, confirm = guide("upgrading")
    await host.follow(back_up, check)
    host.config["server"]["url"] = url
    assert machine.id in await host.follow(switch, confirm)
    host.project.let_go()
    await host.passes(running, await host.push())
    assert host.warnings() == []


async def test_a_drain_saves_a_job_from_a_reboot_and_the_queue_waits_for_the_resume(host):
    drain_and_reboot, resume, _ = guide("rebooting")
    running = await host.push(held=True)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(host.follow(drain_and_reboot))
        await host.until(lambda: len(host.logged("operator.drain")) == 3, "the drain")
        queued = await host.push()
        await host.waits_for(queued, "paused")
        assert sum(pool["busy"] for pool in (await host.status())["pools"]) == 1
        assert len(host.logged("started")) == 1, "the drain waits for the job"
        host.project.let_go()
    await host.passes(running)
    assert len(host.logged("started")) == 2
    await host.waits_for(queued, "paused")
    await host.follow(resume)
    await host.passes(queued)


async def test_a_power_cut_fails_its_job_and_needs_no_step(host):
    running = await host.push(held=True)
    (machine,) = await host.machines()
    await host.power_cycle()
    assert (await host.job(running, "completed"))["conclusion"] == "failure"
    await host.passes(await host.push())
    await host.drained()
    assert machine.id in await host.follow(guide("rebooting")[-1])


async def test_a_restore_brings_back_the_history_and_the_key_and_serves_jobs(host):
    key, back_up, restore, status = guide("backup-and-restore")
    before = await host.push()
    await host.passes(before)
    await host.drained()
    certificate = await host.answer("certificate")
    await host.follow(key, back_up, "hostler pause small\n")
    (host.root / "var/lib/hostler/hostler.db-key").unlink()

    await host.follow(restore, status)
    assert await host.answer("certificate") == certificate
    assert (await host.answer("why", (await host.job(before))["html_url"]))["pool"] == "small"
    await host.passes(await host.push())  # the pause came after the backup


async def test_a_job_finishes_across_the_move_to_postgresql(host, postgres):
    install, stop, move, status = guide("moving-to-postgresql")
    (keys,) = guide("moving-to-postgresql", "toml")
    running = await host.push(held=True)
    (machine,) = await host.machines()
    (host.home / "state.url").write_text(url := postgres.new_database())

    await host.follow(install, stop)
    host.config = merged(host.config, tomllib.loads(host.moved(keys)))
    host.write()
    too_soon = await host.command("run")
    assert too_soon.returncode == 2 and "`hostler state move " in too_soon.stderr
    assert machine.id in await host.follow(move, status)
    assert (machine.id,) in sql(url, "SELECT id FROM machines")
    host.project.let_go()
    await host.passes(running, await host.push())
    assert host.warnings() == []


async def test_the_troubleshooting_steps_find_a_wrong_label_and_a_failing_setup(installed):
    host = installed
    status, why, logs, try_and_reload, journal = guide("troubleshooting")
    small = host.config["pools"]["small"]
    small["setup"] = "echo no such package; exit 1"
    await host.start()
    mistyped, waiting = await host.push("ubuntu-lastest"), await host.push()

    url = await host.waits_for(mistyped, "no_pool")
    assert "ubuntu-lastest" in await host.follow(why, JOB_URL=url)
    url = await host.waits_for(waiting, "setup_fails")
    assert "pool small" in await host.follow(status)
    assert "no such package" in await host.follow(logs)
    assert "no such package" in await host.follow(why, JOB_URL=url)

    del small["setup"]
    host.write()
    await host.follow(try_and_reload)
    await host.passes(waiting)
    assert "config.reloaded" in await host.follow(journal)


async def test_removal_lets_a_job_finish_and_leaves_nothing_but_what_is_anothers(installed):
    host, hooks = installed, f"/orgs/{installed.project.owner}/hooks"
    host.config["pools"]["small"]["warm"] = {"min_idle": 1, "listening": True}
    host.config["pools"]["small"] |= {"grace": "2s", "idle_confirmation": "1s", "cache": "near"}
    host.config["forges"]["main"]["webhook_secret"] = "the-webhooks-secret"
    (cache := host.root / "caches").mkdir()
    (cache / "notes.txt").write_text("someone else's")
    host.config["caches"] = {"near": {"path": cache}}
    others = ["http://127.0.0.1:1/hooks/main", "http://127.0.0.1:1/chat"]
    for url in (f"{host.url}/hooks/main", *others):
        config = {"url": url, "content_type": "json"}
        host.gitea.api("POST", hooks, {"type": "gitea", "config": config, "active": False})
    await host.start()
    running = await host.push(held=True)
    await host.until(lambda: len(host.logged("runner.starting")) > 1, "another warm runner")
    await host.until(lambda: host.logged("cache.started"), "the cache")
    (cache / "entries" / ("0" * 32)).write_text("an entry")

    refused = await host.command("teardown", "--yes")
    assert refused.returncode == 1 and "stop it first" in refused.stderr
    assert all(machine.id in refused.stdout for machine in await host.machines())
    tear_down, delete = guide("removing-hostler")
    async with asyncio.TaskGroup() as tasks:
        printed = tasks.create_task(host.follow(tear_down))

        async def only_the_jobs_machine():
            return len(await host.machines()) == 1

        await until(only_the_jobs_machine)
        host.project.let_go()
    await host.passes(running)
    assert await host.machines() == [] and await host.project.registrations(host) == []
    assert [hook["config"]["url"] for hook in host.gitea.api("GET", hooks)] == others
    assert "may be another hostler's" in printed.result() and "/chat" not in printed.result()
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]
    await host.follow(delete)
    assert list(host.root.rglob("hostler*")) == [host.tools / "hostler"]
