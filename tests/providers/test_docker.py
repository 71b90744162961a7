"""Against real dockerd and real Podman."""

import asyncio
import json
from dataclasses import replace

import pytest

from hostler.adapters import PoolView
from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, OutcomeUnknown, Throttled
from hostler.guest import boot
from hostler.guest.launch import Launch
from hostler.providers.docker import Docker, container, images, leftovers
from hostler.testing.provider_conformance import Harness, ProviderConformance
from hostler.testing.provider_harness import SECRET
from tests.providers.registry import Registry
from tests.providers.support import output_of, watched
from tests.support import until

pytestmark = pytest.mark.slow


class DockerHarness(Harness):
    def unreachable(self):
        return {"host": f"unix://{self.installation.data_dir}/none.sock"}

    def having(self, **keys):
        self.config = {**self.config, **keys}
        return self.provider()


@pytest.fixture
async def harness(container_engine, tmp_path):
    harness = DockerHarness(Docker, container_engine.provider_config(), tmp_path)
    yield harness
    await harness.close()


@pytest.fixture
async def registry():
    async with Registry() as registry:
        yield registry


class TestConformance(ProviderConformance):
    pass


async def test_the_real_guest_reaches_the_host_by_name_as_any_user(harness, witness):
    provider = harness.having(user="1000:1000")
    launch = Launch(f"exec curl -s host.docker.internal:{witness.port}/$(id -u)", "true")
    machine = await harness.create(provider, boot.one_job(launch, provider.traits.halt_command))
    stopped = await harness.reaches(provider, machine, Power.STOPPED)
    assert (witness.paths, stopped.detail) == (["/1000"], "exit code 0")


async def test_a_pools_settings_reach_the_container_and_its_secret_is_not_shown(
    harness, container_engine, tmp_path
):
    (tmp_path / "file").write_text("mounted\n")
    own = Docker.PoolOptions(
        memory="64m",
        volumes=[f"{tmp_path}:/data:ro", "/scratch"],
        env={"POOL": "big"},
        create_options={"hostconfig": {"CpuShares": 512}, "Labels": {"team": "ci"}},
    )
    harness.pool = PoolView("big", image=container_engine.image, options=own)
    provider = harness.having(
        image="unused", memory="1g", cpus=0.5, pids_limit=99, extra_hosts="forge=192.0.2.1"
    )
    script = f"# {SECRET}\ncat /data/file; echo $POOL $PPID; grep -o 192.0.2.1 /etc/hosts"
    machine, output = await output_of(harness, provider, script)
    assert output.split() == ["mounted", "big", "1", "192.0.2.1"]  # its parent is the init
    inspected = container_engine.call("GET", f"/containers/{machine.ref}/json")
    limits = {"Memory": 64 * 2**20, "NanoCpus": 500_000_000, "PidsLimit": 99, "CpuShares": 512}
    assert {key: inspected["HostConfig"][key] for key in limits} == limits
    assert inspected["Config"]["Labels"]["team"] == "ci"
    assert SECRET not in json.dumps(inspected)
    (scratch,) = (each["Name"] for each in inspected["Mounts"] if each["Type"] == "volume")
    assert scratch in str(container_engine.call("GET", "/volumes"))
    assert await provider.delete(machine)
    assert scratch not in str(container_engine.call("GET", "/volumes"))


async def test_the_list_says_when_a_container_ran_out_of_memory(harness, container_engine):
    no_swap = {"HostConfig": {"MemorySwap": 32 * 2**20}}
    provider = harness.having(memory="32m", create_options=no_swap)
    machine = await harness.create(provider, "exec dd if=/dev/zero of=/dev/null bs=200M count=1")
    await harness.reaches(provider, machine, Power.STOPPED)

    def engine_says_so():
        return container_engine.call("GET", f"/containers/{machine.id}/json")["State"]["OOMKilled"]

    async def steady_reading():  # the engine may learn of the kill after the exit
        before, (seen,) = engine_says_so(), await provider.list()
        return before == engine_says_so() and (before, seen)

    was_killed, seen = await until(steady_reading)
    if was_killed:
        assert "out of memory" in seen.detail and seen.shortage == "memory"
    else:  # the exit code alone could be a plain kill's
        assert "Podman does not always say" in seen.detail and seen.shortage is None


@pytest.mark.parametrize("keys", [{"user": "nobody-here"}, {"network": "no-such-net"}])
async def test_a_container_that_cannot_start_is_named_and_removed(harness, keys):
    provider = harness.having(**keys, extra_hosts=["host.docker.internal:192.0.2.1"])
    with pytest.raises(Misconfigured, match=next(iter(keys.values()))):
        await harness.create(provider)
    assert not await provider.list()


async def test_a_container_whose_create_was_cut_short_is_broken(harness, monkeypatch):
    provider, reached = harness.provider(), asyncio.Event()

    async def never(*_):
        reached.set()
        await asyncio.Event().wait()

    monkeypatch.setattr("aiodocker.containers.DockerContainer.start", never)
    creating = asyncio.create_task(harness.create(provider))
    await reached.wait()
    assert [seen.power for seen in await provider.list()] == [Power.STARTING]
    creating.cancel()
    await asyncio.gather(creating, return_exceptions=True)
    assert [seen.power for seen in await provider.list()] == [Power.BROKEN]


async def test_someone_elses_container_of_the_same_name_is_left_alone(harness, container_engine):
    provider = harness.provider()
    request = harness.request(provider)
    theirs = {"Image": container_engine.image, "Cmd": ["true"]}
    container_engine.call("POST", f"/containers/create?name={request.id}", theirs)
    with pytest.raises(OutcomeUnknown, match="in use"):
        await provider.create(request)
    assert await provider.delete(MachineRef(request.id))
    container_engine.call("DELETE", f"/containers/{request.id}")  # fails if it is gone


@pytest.mark.parametrize("pull", ["never", "missing"])
async def test_a_missing_image_is_named(harness, registry, pull):
    image = f"{registry.host}/absent:1"
    provider = harness.having(image=image, pull=pull)
    for call in (provider.check, lambda: harness.create(provider)):
        with pytest.raises(Misconfigured, match=image):
            await call()
    assert bool(registry.requests) == (pull == "missing")


async def test_creates_share_a_slow_private_pull_that_outlasts_them(harness, registry, monkeypatch):
    provider = harness.having(image=registry.image, pull="missing", registries=registry.logins)
    registry.flowing.clear()
    with monkeypatch.context() as patch:
        patch.setattr(images, "PULL_WAIT", 0.01)
        with pytest.raises(Throttled, match="still pulling"):
            await harness.create(provider)
    creates = asyncio.gather(*(harness.running(provider) for _ in range(2)))
    await registry.asked_for_layer.wait()
    registry.flowing.set()
    await creates
    assert registry.requests.count("GET manifests") == 1
    registry.requests.clear()
    await harness.create(harness.having(pull="always"))
    assert registry.requests


async def test_a_wrong_registry_password_is_misconfigured(harness, registry):
    logins = {registry.host: {"username": "ci", "password": "mistyped"}}
    with pytest.raises(Misconfigured, match=registry.image) as raised:
        await harness.having(image=registry.image, pull="missing", registries=logins).check()
    assert "mistyped" not in str(raised.value)


@pytest.mark.parametrize("mode", [None, "none", "private", "host"])
def test_only_a_pool_that_asks_gets_privileges_or_the_engines_socket(mode):
    body = container.for_jobs(mode, Docker.PoolOptions(), "/run/x.sock", 998)
    host_config = body.get("HostConfig", {})
    assert host_config.get("Privileged", False) == (mode == "private")
    assert host_config.get("Binds") == (
        ["/run/x.sock:/var/run/docker.sock"] if mode == "host" else None
    )


async def test_a_stop_waits_for_the_job_and_a_delete_does_not(harness, container_engine):
    provider = harness.having(create_options={"StopTimeout": 3600})
    launch = Launch("touch job; echo working; sleep 3; echo finished", "test -e job")
    stopped = await harness.create(provider, "echo $HOSTLER_GRACE\n" + boot.one_job(launch, ""))

    async def working():
        top = container_engine.call("GET", f"/containers/{stopped.ref}/top?ps_args=-ef")
        return "sleep 3" in str(top) or "finished" in await provider.console(stopped)

    await harness.until(working, "the job to begin")
    await asyncio.to_thread(container_engine.call, "POST", f"/containers/{stopped.ref}/stop")
    assert {"3600", "finished"} <= set((await provider.console(stopped)).split())
    deaf, _ = await output_of(harness, provider, "trap '' TERM")
    assert await asyncio.wait_for(provider.delete(deaf), 120)


async def test_only_the_upkeep_removes_what_a_vanished_machine_left(harness, container_engine):
    def left():
        return [
            row for row in container_engine.containers() if label.items() <= row["Labels"].items()
        ]

    harness.pool = replace(harness.pool, docker="host")
    provider = harness.provider()
    machine = await harness.running(provider)
    label = {leftovers.LABEL: machine.id}
    body = {"Image": container_engine.image, "Cmd": ["true"], "Labels": label}
    container_engine.call("POST", "/containers/create", body)
    container_engine.call("DELETE", f"/containers/{machine.ref}?force=1")
    assert await provider.get(machine) is None
    assert left()
    async with watched(provider):
        await until(lambda: not left(), "the upkeep")
