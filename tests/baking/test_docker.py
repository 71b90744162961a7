"""Baking as an operator meets it: the real process and commands, on real container engines."""

import hashlib
import json

import pytest
from aiohttp import web

from hostler.testing.fakes.act_runner import runner_program
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.harness import Hostler
from tests.e2e.machines.support import forge_table, passes
from tests.providers.bridged import serving

pytestmark = pytest.mark.slow

PASSWORD = "the-registrys-password"
SETUP = "echo $(cat /proc/sys/kernel/random/uuid) >>/made"  # a line for each time that it runs


@pytest.fixture
async def hostler(container_engine, tmp_path):
    box = container_engine.provider_config()
    box["env"] |= {"OF_THE_CONTAINER": "the-containers-secret"}
    small = {"setup": SETUP, "warm": {"idle_time": "0s"}}
    async with Hostler(tmp_path, providers={"box": box}, pools={"small": small}) as hostler:
        hostler.engine, hostler.pool, hostler.box = container_engine, small, box
        hostler.prepare()
        yield hostler


only_docker = pytest.mark.parametrize("container_engine", ["docker"], indirect=True)


async def image(hostler, *words, code=0):
    done = await hostler.command("image", *words, "--json")
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)["images"]


async def run(hostler, script="cat /made"):
    done = await hostler.command("exec", "--pool", "small", "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_engine(hostler):
    """The tags of this hostler's images, and the names of the containers of its builds."""
    name = f"{hostler.config['server']['name']}-bake-"
    tags = [t for row in hostler.engine.call("GET", "/images/json") for t in row["RepoTags"] or ()]
    containers = [row["Names"][0] for row in hostler.engine.containers()]
    return [each for each in (*tags, *containers) if name in each]


async def logged(hostler, kind, count=1):
    return await hostler.until(lambda: hostler.logged(kind)[count - 1 :], kind)


async def test_an_image_built_by_hand_has_the_setup_and_no_secret_and_is_then_used(hostler):
    hostler.pool["registries"] = {"ghcr.io": {"username": "ci", "password": PASSWORD}}
    helper = """node -e 'c = require(f = "/root/.docker/config.json"); c.credsStore = "ours"
        fs.writeFileSync(f, JSON.stringify(c))'"""
    hostler.pool["setup"] += f'\n[ "$OF_THE_CONTAINER" ]\n{helper}'
    hostler.write()
    (built,) = await image(hostler, "build", "--pool", "small")
    assert built["in_use"] and on_engine(hostler) == [built["image"]]
    described = hostler.engine.call("GET", f"/images/{built['image']}/json")
    assert "the-containers-secret" not in json.dumps(described)
    look = "find /hostler /root /opt /tmp /var -type f; cat /root/.docker/config.json"
    body = {"Image": built["image"], "Cmd": ["/bin/sh", "-c", look], "Tty": True}
    on_host = {"HostConfig": {"NetworkMode": "host"}}
    made = hostler.engine.call("POST", "/containers/create", body | on_host)["Id"]
    for verb in ("start", "wait"):
        hostler.engine.call("POST", f"/containers/{made}/{verb}")
    files = hostler.engine.call("GET", f"/containers/{made}/logs?stdout=1")
    hostler.engine.call("DELETE", f"/containers/{made}")
    *names, settings = files.split(maxsplit=2)
    assert names == ["/root/.docker/config.json", "/opt/hostler/baked"]
    assert json.loads(settings) == {"auths": {}, "credsStore": "ours"}

    await hostler.start()
    first, second = await run(hostler), await run(hostler)
    assert first == second and len(first.splitlines()) == 1
    assert "ghcr.io" in await run(hostler, "cat /root/.docker/config.json")
    assert await image(hostler, "delete", "--pool", "small") == []
    assert await run(hostler) != first
    await hostler.until(lambda: not on_engine(hostler), "the image to go")


@only_docker
async def test_a_pool_bakes_by_itself_and_moves_only_to_an_image_that_passes(hostler):
    hostler.pool |= {"bake": True, "ready_command": "test ! -e /broken -o ! -e /opt/hostler/baked"}
    await hostler.start()
    await logged(hostler, "image.baked")
    (old,), made = await image(hostler, "list"), await run(hostler)
    assert await run(hostler) == made

    hostler.pool["setup"] = f"{SETUP}; touch /broken"
    assert await hostler.reload()
    await logged(hostler, "image.failed")
    (problem,) = (await hostler.status())["problems"]
    assert "a machine from the new image failed" in problem["message"]
    assert await run(hostler, "ls /broken; cat /made") != await run(
        hostler, "ls /broken; cat /made"
    )
    await hostler.until(lambda: on_engine(hostler) == [old["image"]], "the bad image to go")

    hostler.pool["setup"] = f"{SETUP}; touch /mended"
    assert await hostler.reload()
    await logged(hostler, "image.baked", 2)
    (new,) = await image(hostler, "list")
    await hostler.until(lambda: on_engine(hostler) == [new["image"]], "the old image to go")
    made = await run(hostler, "ls /mended; cat /made")
    await hostler.stop()
    await hostler.start()
    assert await run(hostler, "ls /mended; cat /made") == made
    assert await image(hostler, "list") == [new] and not (await hostler.status())["problems"]

    await hostler.drained()
    hostler.engine.call("DELETE", f"/images/{new['image']}")  # as a prune would
    assert await run(hostler, "ls /mended; cat /made") != made
    await logged(hostler, "image.baked", 3)


@only_docker
async def test_a_build_stays_under_the_providers_cap_and_a_crash_leaves_nothing(hostler):
    hostler.box["max_machines"] = 2
    hostler.pool |= {"bake": True, "warm": {"min_idle": 2}}
    hostler.pool["setup"] = "test ! -e /opt/hostler || sleep 600"
    await hostler.start()
    await hostler.until(lambda: on_engine(hostler), "the build's machine")
    await hostler.until(lambda: hostler.logged("machine.ready"), "a warm machine")
    assert len(await hostler.machines()) == 1
    await hostler.kill()
    await hostler.start()
    await hostler.until(lambda: not on_engine(hostler), "the build's machine to go")
    (row,) = await image(hostler, "list")
    assert (row["error"], row["step"]) == ("hostler stopped midway", "")

    async def both():
        return len(await hostler.machines()) == 2

    await hostler.until(both, "the whole cap to be used")


@only_docker
async def test_a_reload_during_a_build_costs_neither_the_image_nor_the_cap(hostler, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    hostler.box |= {"max_machines": 2, "volumes": [*hostler.box["volumes"], f"{gate}:/gate"]}
    wait = "test ! -e /opt/hostler || until [ -e /gate/open ]; do sleep 0.1; done"
    hostler.pool |= {"bake": True, "setup": wait}
    await hostler.start()
    await hostler.until(lambda: on_engine(hostler), "the build's machine")
    server, hostler.pool["warm"] = hostler.config["server"], {"min_idle": 2}
    name, server["name"] = server["name"], "awaits-a-restart"
    assert await hostler.reload()
    server["name"] = name
    hostler.prepare()
    await logged(hostler, "machine.ready")
    (gate / "open").touch()
    await logged(hostler, "machine.ready", 2)
    assert hostler.logged("image.baked") and not hostler.logged("image.failed")


@only_docker
async def test_a_failed_build_says_why_without_a_secret_and_leaves_nothing(hostler):
    hostler.pool["registries"] = {"ghcr.io": {"username": "ci", "password": PASSWORD}}
    hostler.pool["setup"] = f"echo no such package {PASSWORD}; exit 3"
    await hostler.start()
    (row,) = await image(hostler, "build", "--pool", "small", code=1)
    assert "no such package ***" in row["error"] and PASSWORD not in hostler.log_text
    assert on_engine(hostler) == []
    refused = await hostler.command("image", "build", "--pool", "smal")
    assert (refused.returncode, refused.stderr) == (1, 'no pool "smal"; did you mean "small"?\n')


@only_docker
async def test_cleaning_leaves_the_hosts_mounted_files_alone(hostler, tmp_path):
    (mounted := tmp_path / "docker").mkdir()
    hostler.box["volumes"].append(f"{mounted}:/root/.docker")
    hostler.pool["registries"] = {"ghcr.io": {"username": "ci", "password": PASSWORD}}
    hostler.write()
    await image(hostler, "build", "--pool", "small")
    assert "ghcr.io" in (mounted / "config.json").read_text()
    assert (await hostler.command("teardown", "--yes")).returncode == 0
    assert on_engine(hostler) == [] == await image(hostler, "list")


@only_docker
async def test_the_runner_is_fetched_once_into_the_image(hostler, tmp_path):
    program, asked = runner_program(tmp_path).read_bytes(), []

    async def release(request):
        asked.append(request.path)
        digest = f"{hashlib.sha256(program).hexdigest()}  runner\n"
        return web.Response(body=digest.encode() if request.path.endswith(".sha256") else program)

    async with FakeGitea() as fake, serving(release, "127.0.0.1") as port:
        mirror = f"http://127.0.0.1:{port}"
        hostler.config["forges"] = {"main": forge_table(fake, None, runner_mirror=mirror)}
        hostler.pool |= {"labels": ["linux"], "forges": ["main"]}
        await hostler.start()
        await image(hostler, "build", "--pool", "small")
        fetched = list(asked)
        await passes(hostler, fake, "test -e /opt/hostler/baked")
    assert asked == fetched and len([path for path in asked if path.endswith("amd64")]) == 1
