"""The recipe in a real Debian, and jobs in containers made from that.

One file, so that one worker bakes the image once.
"""

import asyncio
import base64
import io
import json
import platform
import re
import tarfile
from dataclasses import replace
from hashlib import sha256
from shlex import quote

import pytest

from hostler.guest import boot, recipe, scripts
from hostler.guest.bootstrap import preparation
from hostler.guest.launch import Launch, Needs
from hostler.guest.machine_profile import MachineProfile, Network
from tests.e2e.harness import Hostler
from tests.e2e.machines.debian import BAKED, RUNNER, STOCK, Debian
from tests.e2e.machines.proxy import PASSWORD, Proxy
from tests.e2e.machines.support import ODD, forge_table, passes
from tests.e2e.project import MODES, Project
from tests.services.engines import running_docker

pytestmark = pytest.mark.slow

LONG = {"timeout": 300}
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
CHECK_OUT_AND_RUN_NODE = """\
git clone -q "$(echo "$SERVER" | sed 's|//|//x:${{ github.token }}@|')/$GITHUB_REPOSITORY" .
node -e 'console.log("REPORT", Buffer.from(JSON.stringify({
  user: os.userInfo().username, home: process.env.HOME, odd: process.env.ODD,
  cloned: fs.existsSync(".gitea/workflows/ci.yml"), setup: fs.readFileSync("/etc/by-setup", "utf8"),
  guest: child_process.spawnSync("ls", ["/hostler/guest/state"]).status === 0,
  tools: fs.mkdtempSync(process.env.RUNNER_TOOL_CACHE + "/x").slice(0, 20),
})).toString("base64"))'
"""
REPORT = {
    "user": "runner",
    "home": "/home/runner",
    "odd": ODD,
    "cloned": True,
    "setup": "root runner\n",
    "guest": False,
    "tools": "/opt/hostedtoolcache",
}


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    with running_docker() as engine:  # its own, so that other files meet nothing that it leaves
        yield Debian.on(engine, tmp_path_factory.mktemp("fake"))


@pytest.fixture(scope="module")
def baked(debian):
    return debian.bake()


def on_fake(fake, directory, provider, **pool):
    main = forge_table(fake, RUNNER, scope="repo:acme/app")
    small = {"labels": ["linux"], "forges": ["main"], "max_machines": 1, **pool}
    return Hostler(
        directory, forges={"main": main}, providers={"box": provider}, pools={"small": small}
    )


def configured(project, debian, server, **pool):
    keys = {
        "user": "runner",
        "recipe": True,
        "env": {"ODD": ODD, "SERVER": server},
        "setup": 'echo "$(id -un) $HOSTLER_USER" >/etc/by-setup',
        **pool,
    }
    hostler = project.hostler(forge={"runner": RUNNER, "runner_url": server}, pool=keys)
    hostler.config["providers"]["box"] = debian.provider()
    return hostler


async def report_of(project, hostler, script):
    gitea = project.gitea
    await hostler.start()
    await asyncio.to_thread(gitea.push_jobs, project.repo, 1, [project.label], script)
    (job,) = await hostler.until(lambda: project.jobs("completed"), "the job", every=0.5, **LONG)
    log = await hostler.until(lambda: gitea.log(project.repo, job["id"]), "its log")
    assert job["conclusion"] == "success", log
    await project.cleaned(hostler)
    assert hostler.warnings() == []
    return json.loads(base64.b64decode(log.partition("REPORT ")[2].split()[0]))


def test_the_recipe_installs_what_jobs_expect_and_finds_nothing_to_do_at_boot(debian, baked):
    assert " curl" not in re.search("installing .*", baked.output)[0]
    assert "warning: the recipe could not install Node 24 from http://127.0.0.1:9" in baked.output
    profile = MachineProfile(user="garm", sudo=True, recipe=True, docker="private")
    steps = recipe.steps(profile, for_image=False)
    again = debian.run(BAKED, recipe.settings(profile) + scripts.functions_for(steps) + steps)
    assert (again.code, again.output) == (0, "")
    assert not debian.engine.call("GET", f"/containers/{again.container}/changes")
    there = debian.run(
        BAKED,
        "set -e; for each in git node docker dockerd jq zstd; do $each --help >/dev/null; done"
        "; ldconfig -p | grep -q libicuuc; id -Gn garm; stat -c %U /opt/hostedtoolcache",
    )
    assert (there.code, there.output) == (0, "garm docker\ngarm\n")


async def test_a_gitea_job_clones_and_runs_node_as_the_unprivileged_user(
    debian, baked, gitea, tmp_path
):
    """On a machine that cannot call home. The next test has the other mode."""
    project = Project(gitea, tmp_path)
    async with configured(project, debian, gitea.url) as hostler:
        hostler.config["server"] |= MODES["one job"]
        assert await report_of(project, hostler, CHECK_OUT_AND_RUN_NODE) == REPORT


async def test_the_same_job_passes_through_a_proxy_with_a_private_ca(
    debian, baked, gitea, tmp_path
):
    project = Project(gitea, tmp_path)
    hostler = configured(project, debian, "https://git.invalid")
    ports = {"git.invalid": gitea.port, "hostler.invalid": hostler.port}
    by_the_system_alone = 'env -i https_proxy="$https_proxy" curl -fsS "$SERVER/api/healthz"\n'
    async with Proxy(tmp_path, ports) as proxy, hostler:
        hostler.config["server"]["url"] = "https://hostler.invalid"
        hostler.config["pools"]["small"] |= {"proxy": proxy.url, "ca_bundle": proxy.ca}
        script = by_the_system_alone + CHECK_OUT_AND_RUN_NODE
        assert await report_of(project, hostler, script) == REPORT
    assert proxy.reached == set(ports) and PASSWORD not in hostler.log_text


async def test_a_stock_image_is_told_what_it_lacks_once_and_still_runs_jobs(debian, fake, tmp_path):
    async with on_fake(fake, tmp_path, debian.provider(STOCK)) as hostler:
        await hostler.start()
        for _ in range(2):
            await passes(hostler, fake, "true")
        assert hostler.warnings() == [
            "pool small: its machines lack git node, which many jobs need"
        ]
        kinds = [entry["kind"] for entry in hostler.logged("pool.warning", "runner.registering")]
        assert kinds[0] == "pool.warning"


def test_a_virtual_machine_becomes_root_and_sets_up_its_engine_for_the_user(debian, baked):
    """No engine can start in here, so systemctl and docker only take notes."""

    def booted(profile, job):
        return quote(boot.one_job(Launch(job, "true"), "", preparation(profile), profile))

    like_garms = booted(MachineProfile(user="garm", sudo=True, recipe=True), "sudo -n id -un")
    logins = {"docker.io": ("ci", "sesame")}
    network = Network("http://ci:a%40b@127.0.0.1:9", (), PEM, "https://m.invalid", logins)
    profile = MachineProfile(user="runner", docker="private", network=network, becomes_root=True)
    ca_alone = booted(MachineProfile(docker="private", network=Network(ca_bundle=PEM)), "true")
    job = "{ id -un; id -Gn; docker run alpine; cat ~/.docker/config.json; } >/tmp/job"
    ran = debian.run(
        BAKED,
        f"""set -e; cd /tmp; printf %s {like_garms} >1.sh; printf %s {booted(profile, job)} >2.sh
        sh 1.sh | grep -qx root
        mkdir -p /run/systemd/system /etc/docker; echo '{{"debug": true}}' >/etc/docker/daemon.json
        printf '#!/bin/sh\\necho "$@" >>/tmp/systemctl' >/usr/local/bin/systemctl
        printf '#!/bin/sh\\ntest -e /tmp/systemctl && echo "$@"' >/usr/local/bin/docker
        chmod +x /usr/local/bin/*; su garm -c 'sh 2.sh' >out || {{ cat out; exit 1; }}
        printf %s {ca_alone} >3.sh; sh 3.sh >out || {{ cat out; exit 1; }}
        cat /etc/systemd/system/docker.service.d/hostler.conf; echo @@@
        for file in /etc/docker/daemon.json systemctl job; do cat $file; echo @@@; done""",
        "none",  # so that this host's MTU has no say
    )
    assert ran.code == 0, ran.output
    service, daemon, systemctl, seen, _ = ran.output.split("@@@\n")
    assert 'Environment="HTTPS_PROXY=http://ci:a%%40b@127.0.0.1:9"' in service
    assert json.loads(daemon) == {"debug": True, "registry-mirrors": ["https://m.invalid"]}
    assert systemctl == "daemon-reload\nrestart docker\nrestart docker\n"  # the last for the CA
    user, groups, command, client = seen.split("\n", 3)
    assert (user, groups) == ("runner", "runner docker")
    assert re.match(
        r"run -v /\S+/ca.pem:/etc/hostler/ca.pem:ro -e SSL_CERT_FILE=.* alpine", command
    )
    assert json.loads(client)["auths"] == {"https://index.docker.io/v1/": {"auth": "Y2k6c2VzYW1l"}}
    assert json.loads(client)["proxies"]["default"]["httpsProxy"] == network.proxy


def test_a_baked_machine_skips_the_setup_and_the_download_that_its_image_has_had(debian):
    fetch = 'cd "$HOSTLER_RUNNERS"; [ -e it ] || (umask 77; echo fetched | tee it >>/tmp/steps)\n'
    profile = MachineProfile(
        user="runner", setup="echo setup >>/tmp/steps", ready_command="echo ready >>/tmp/steps"
    )

    def boots(profile, script=fetch, **how):
        first = preparation(profile, [Needs(script=script)], **how)
        job = "true" if how else 'cat "$HOSTLER_RUNNERS/it"'
        script = boot.one_job(Launch(job, "true"), "", first, profile)
        return f"printf %s {quote(script)} >b; sh b >out; echo $? >>steps\n"

    script = boots(MachineProfile(), "false\n", baking=True) + boots(profile, baking=True)
    script += boots(profile) + boots(replace(profile, env={"VERSION": "2"}))
    ran = debian.run(STOCK, f"cd /tmp; {script}cat steps")
    assert ran.output.split() == ["1", "setup", "fetched", "0", "ready", "0", "setup", "ready", "0"]


def one_job(job, profile, needs=()):
    """Shell that boots an agentless guest."""
    script = boot.one_job(Launch(job, "true"), "", preparation(profile, needs), profile)
    return f"printf %s {quote(script)} >/tmp/boot.sh; sh /tmp/boot.sh"


@pytest.fixture
def mirror(debian, monkeypatch):
    """Stand-ins for the recipe's downloads, pinned in their place."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("bin/node", "include/node/node.h", "lib/node_modules/npm/package.json"):
            entry, text = tarfile.TarInfo(f"node-v24/{name}"), b"#!/bin/sh\necho v24.19.0\n"
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text))
    plugin = b'#!/bin/sh\necho \'{"SchemaVersion": "0.1.0", "Vendor": "mirror"}\'\n'
    for each in (recipe.NODE, *recipe.PLUGINS):
        name = each.files[platform.machine()][0]
        data = archive.getvalue() if each is recipe.NODE else plugin
        (debian.fake / name).write_bytes(data)
        monkeypatch.setitem(each.files, platform.machine(), (name, sha256(data).hexdigest()))
    return "file:///opt/fake"


def test_an_old_node_is_replaced_and_docker_gets_its_plugins_if_their_digests_match(
    debian, baked, mirror
):
    script = recipe.recipe(MachineProfile(docker="private", recipe_mirror=mirror))
    (debian.fake / recipe.PLUGINS[0].files[platform.machine()][0]).write_text("tampered")
    looks = "hash -r; node -v; docker compose version; ls /usr/local/lib/docker/cli-plugins"
    ran = debian.run(BAKED, f"node -v; ({script}); {looks}")
    first, *said, node, compose, plugins = ran.output.splitlines()
    assert (first[:4], node, plugins) == ("v18.", "v24.19.0", "docker-compose")
    assert '"Vendor": "mirror"' in compose
    warnings = [line for line in said if "warning" in line]
    assert warnings == [
        f"hostler: warning: the recipe could not install docker buildx from {mirror}"
    ]


def test_the_recipe_masks_background_updates_and_waits_for_the_lock_of_apts_lists(debian, baked):
    """The lock is held until apt has been turned away more often than a failure is retried."""
    holder = (
        "import fcntl, time; fcntl.lockf(lock := open('/var/lib/apt/lists/lock', 'w'), 2)\n"
        "open('/tmp/calls', 'w')\n"
        "while open('/tmp/calls').read().count('update') < 5: time.sleep(0.05)"
    )
    ran = debian.run(
        BAKED,
        f"""mkdir -p /var/lib/apt/lists; python3 -c {quote(holder)} &
        until [ -e /tmp/calls ]; do sleep 0.1; done
        cd /usr/local/bin
        printf '#!/bin/sh\\necho "$@" >>/tmp/calls; exec /usr/bin/apt-get "$@"' >apt-get
        ln -s /bin/true sleep; chmod +x apt-get; dpkg -P unzip
        ({debian.recipe}) >/tmp/out || cat /tmp/out; echo @; command -v unzip
        systemctl is-enabled apt-daily.timer apt-daily-upgrade.timer
        apt-config dump DPkg::Lock::Timeout""",
    )
    assert ran.output.endswith('@\n/usr/bin/unzip\nmasked\nmasked\nDPkg::Lock::Timeout "300";\n')


def test_a_machine_with_no_recipe_runs_it_through_sudo_only_if_it_lacks_a_runners_tool(
    debian, baked
):
    profile = MachineProfile(recipe_if_needed=True)
    job = one_job("command -v jq", profile, [Needs(usual_tools=("git",))])
    lacking = one_job("command -v jq", profile, [Needs(usual_tools=("jq",))])
    ran = debian.run(
        BAKED, f"dpkg -P jq; su garm -c {quote(job)}; echo @@@; su garm -c {quote(lacking)}"
    )
    without, with_it = ran.output.split("@@@")
    assert "installing" not in without and "exited with code 127" in without
    assert "/usr/bin/jq\n" in with_it and "warning" not in with_it


def test_an_engine_may_come_from_setup_and_its_lack_is_put_down_to_the_real_cause(debian):
    no_apt = "rm /usr/bin/apt-get; mkdir -p /opt/hostler; touch /opt/hostler/downloads\n"
    profile = MachineProfile(recipe=True, docker="private")
    ran = debian.run(STOCK, no_apt + one_job("true", profile), "none")
    assert "this machine has no apt, dnf, zypper or apk" in ran.output
    assert 'lacks dockerd, which docker = "private" needs; install it in setup\n' in ran.output
    setup = """cd /usr/local/bin; echo 'touch /tmp/up; exec sleep 600' >dockerd
        echo 'test -e /tmp/up' >docker; chmod +x docker dockerd"""
    ran = debian.run(
        STOCK, no_apt + one_job("docker version", replace(profile, setup=setup)), "none"
    )
    assert ran.code == 0, ran.output
