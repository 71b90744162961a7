"""The manual's lines for Compose and systemd, on a user's host. Run it with `own_host.tell`."""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path
from shlex import quote

from tests.deploying.host import GATEWAY, users_host
from tests.services.postgres import running_postgres
from tests.support import ROOT, until
from tests.test_manual import blocks

COMPOSE = "docker compose -f deploy/compose.yaml"
HELD = "touch /tmp/mine; until [ -e {go} ]; do sleep 0.2; done; test -e /tmp/mine"
FLAGS = (
    f"--forge http://{GATEWAY}:3000 --plain-http --token env:GITEA_TOKEN --scope instance"
    " --provider local --labels unit --set forges.main.poll=500ms"
    " --set pools.small.warm.idle_time=0s"
)
CONFIG = "/etc/hostler/hostler.toml"
# Without its usual units systemd leaves the kernel, which the container shares, as it is.
BOOT = """\
rm -r /lib/systemd/system/*.wants /etc/systemd/system/*.wants
mount -t cgroup2 none /sys/fs/cgroup
exec /lib/systemd/systemd
"""


def manual(word, page="start/installing.md", language="sh"):
    (lines,) = (text for name, text in blocks(language) if name == page and word in text)
    return lines


async def all_pass(gitea, repo, count):
    await until(lambda: len(gitea.jobs(f"repo:{repo}", "completed")) == count, "the jobs", every=1)
    assert {job["conclusion"] for job in gitea.jobs(f"repo:{repo}")} == {"success"}
    await until(lambda: not gitea.runners("instance"), "the registrations to go", every=1)


async def compose(host):
    gitea, token = host.gitea, host.gitea.token
    repo = gitea.new_repo()

    def machines():
        return [c["Id"] for c in host.engine.containers() if "hostler.pool" in c["Labels"]]

    def status():
        return json.loads(host.shell(f"{COMPOSE} exec -T hostler hostler status --json"))

    host.shell(manual("compose").replace("...", token))
    try:
        no_engine = "test ! -e /var/run/docker.sock"
        gitea.push_jobs(repo, 2, ["ubuntu-latest"], f"{HELD.format(go='/go')}; {no_engine}")
        await until(lambda: len(gitea.jobs(f"repo:{repo}", "in_progress")) == 2, "jobs", every=1)
        busy = machines()
        on_hostlers_way = host.engine.call("GET", "/networks/hostler")["Containers"].values()
        assert [each["Name"] for each in on_hostlers_way] == ["hostler"]
        host.shell(f"{COMPOSE} up -d --force-recreate", GITEA_TOKEN=token, PLAIN_HTTP="true")
        logs = f"{COMPOSE} logs"
        await until(lambda: "with 2 machines from before" in host.shell(logs), "them", every=1)
        assert [pool["name"] for pool in status()["pools"]] == ["small"]
        for machine in busy:
            host.shell(f"docker exec {machine} touch /go")
        await all_pass(gitea, repo, 2)
        await until(lambda: not machines(), "the machines to go", every=1)
        await until(lambda: "zz-" not in host.shell("docker network ls"), "their networks to go")
        assert token not in host.shell(logs)
    finally:
        print(host.shell(f"{COMPOSE} logs"))
    host.shell(f"{COMPOSE} down")


async def systemd(host):
    """In a container of the image that Compose built, which has the install in /opt/hostler."""
    gitea, repo = host.gitea, host.gitea.new_repo()

    def as_root(lines):
        return host.shell(f"docker exec -w /checkout server sh -ec {quote(lines)}")

    def logged(words, times=1):
        return until(lambda: as_root("journalctl -u hostler").count(words) >= times, words, every=1)

    def unit(key):
        return as_root(f"systemctl show --value -p {key} hostler").strip()

    host.shell(
        "docker run -d --name server --network host --cgroupns private --cap-add SYS_ADMIN"
        " --security-opt apparmor=unconfined --tmpfs /run -e container=docker --user 0"
        f" -v {quote(str(ROOT))}/deploy:/checkout/deploy:ro"
        f" --entrypoint sh hostler-hostler -ec {quote(BOOT)}"
    )
    await until(lambda: as_root("systemctl is-system-running || true") == "running\n", "systemd")
    as_root(
        "userdel hostler; rm -rf /etc/hostler; chown 0:0 /var/lib/hostler\n"
        "systemctl start systemd-journald; mkdir -m 777 /open"
    )
    as_root(manual("useradd"))
    as_root(f"GITEA_TOKEN={gitea.token} {manual('init').strip()} {FLAGS}")
    assert "small" in as_root(manual("systemctl"))
    try:
        confined = "test $(id -un) = hostler; if touch /open/x; then exit 1; fi"
        gitea.push_jobs(repo, 1, ["unit"], f"{HELD.format(go='/open/go')}; {confined}")
        await until(lambda: gitea.jobs(f"repo:{repo}", "in_progress"), "the job", every=1)
        as_root("hostler check; systemctl restart hostler; systemctl reload hostler")
        await logged("with 1 machine")
        as_root(f"kill -9 {unit('MainPID')}")
        await logged("with 1 machine", 2)

        with running_postgres() as postgres:
            move = partial(manual, page="guides/moving-to-postgresql.md")
            as_root(f"echo {quote(postgres.new_database())} >state.url\n{move('install')}")
            as_root(move("stop"))
            keys = move("state_key", language="toml").removeprefix("[server]\n")
            edit = r"sed -i -e '/^state = /d' -e '/^\[server\]/r /dev/stdin'"
            as_root(f"printf %s {quote(keys)} | {edit} {CONFIG}")
            as_root("if systemctl start hostler; then exit 1; fi")
            await logged("`hostler state move")
            as_root(move("state move"))
            assert "1 of " in as_root(move("status"))
            as_root("touch /open/go")
            await all_pass(gitea, repo, 1)

            as_root(f"echo oops >>{CONFIG}; if systemctl reload hostler; then exit 1; fi")
            assert "a reload was refused" in as_root("hostler status")
            warnings = partial(as_root, "journalctl -u hostler -p warning")
            await until(lambda: "config.refused" in warnings(), "the warning", every=1)
            assert "config.reloaded" not in warnings()
            as_root("if systemctl restart hostler; then exit 1; fi")
            assert (unit("ActiveState"), unit("ExecMainStatus")) == ("failed", "2")
            assert as_root("find /var/lib/hostler ! -user hostler ! -name '*-moved'") == ""
    finally:
        print(as_root("journalctl -u hostler"))


if __name__ == "__main__":
    with users_host(Path(sys.argv[1])) as host:
        for story in (compose, systemd):
            asyncio.run(story(host))
