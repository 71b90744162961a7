"""What a machine can reach and harm, on real bridges of Docker and Podman."""

import asyncio
import shutil
import subprocess
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache

import pytest
from aiohttp import web

from hostler.core.reports import Power, Shortage
from hostler.errors import Misconfigured
from hostler.providers.docker import cloud_role, networks
from hostler.testing.provider_harness import STAYS
from tests.e2e.machines.relay import relay_of
from tests.providers.bridged import bridged, serving
from tests.providers.support import output_of, watched
from tests.support import until

pytestmark = pytest.mark.slow

SERVE = "mkdir /tmp/www; echo served >/tmp/www/index.html; exec httpd -f -p 8080 -h /tmp/www"
FILL = "head -c 37000000 /dev/zero"  # alone, under the floor of its test
BOTH = "docker", "podman"


@pytest.fixture(scope="module")
def hosts():
    with ExitStack() as stack:
        yield cache(lambda kind: stack.enter_context(bridged(kind)))


def on(*kinds):
    """Makes a test of a story, which runs in each engine's own network."""

    def decorate(story):
        @pytest.mark.parametrize("kind", kinds)
        def test(hosts, kind, tmp_path):
            hosts(kind)(story, tmp_path)

        return test

    return decorate


def fetch(address, patience=1):
    return f"timeout {patience} wget -qO- http://{address}/ 2>/dev/null || echo nothing"


def wait_for(address):
    return f"for _ in $(seq 100); do wget -qO- http://{address}/ && break; sleep 0.1; done 2>&-"


@on("docker")
async def test_a_job_gets_a_network_of_its_own_only_if_it_has_services(box):
    machine = await box.create(box.provider())
    own = networks.name_for(machine.id)

    def job(network, services):
        relayed.call("POST", "/networks/create", {"Name": network})
        files = {"Mounts": [{"Type": "volume", "Target": "/var/run/act"}]}
        for host in (*[{}] * services, files):
            made = box.start("sleep 60", through=relayed, NetworkMode=network, **host)
        return set(relayed.call("GET", f"/containers/{made}/json")["NetworkSettings"]["Networks"])

    with relay_of(box.engine, machine.id, "runner") as relayed:
        assert job("GITEA-ACTIONS-TASK-1-network", services=0) == {own} == box.networks()
        assert job("WORKFLOW-2", services=2) == {"WORKFLOW-2"}


@on(*BOTH)
async def test_a_machine_reaches_neither_another_nor_its_jobs_and_has_no_raw_socket(box):
    provider = box.provider()
    first, second = await box.create(provider, SERVE), await box.create(provider)
    with relay_of(box.engine, first.id, "runner") as relayed:
        job = box.start(SERVE, through=relayed)
        relayed.call("POST", "/networks/create", {"Name": "of-a-job"})
        service = box.start(SERVE, through=relayed, NetworkMode="of-a-job")
        for served, caller in ((first.id, job), (job, first.id), (service, service)):
            address = f"{box.address(served)}:8080"
            assert await box.run(caller, wait_for(address)) == "served"
            assert await box.run(second.id, fetch(address)) == "nothing"
        for container in (first.id, job):
            capabilities = await box.run(container, "grep CapBnd /proc/self/status")
            assert not int(capabilities.split()[1], 16) & 1 << 13  # CAP_NET_RAW
    for machine in (first, second):
        assert await provider.delete(machine)
    assert box.networks() == set()


@on("docker")
async def test_machines_share_one_address_pool_so_that_jobs_have_the_rest(box):
    made = [await box.create(box.provider()) for _ in range(3)]  # as across restarts
    addresses = [box.address(machine.id).split(".") for machine in made]
    assert len({(a, b) for a, b, _, _ in addresses}) == 1
    assert len({c for _, _, c, _ in addresses}) == 3


@on(*BOTH)
async def test_a_network_that_a_crash_left_is_removed_and_a_machines_stays(box):
    provider = box.provider()
    machine = await box.create(provider)
    await box.create(provider, id=f"{box.installation.prefix}-crashed")
    box.engine.call("DELETE", f"/containers/{box.installation.prefix}-crashed?force=1")
    await provider._tidy()
    assert len(box.networks()) == 2  # another hostler's create may be under way
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(networks, "LEFT_AFTER", 0)
        await provider.list()
        assert len(box.networks()) == 2
        async with watched(provider):
            await until(lambda: len(box.networks()) == 1, "the upkeep")
    assert box.networks() == {networks.name_for(machine.id)}


@on("docker")
async def test_an_attached_container_is_reached_even_when_made_anew_and_keeps_its_own_route(box):
    box.engine.call("POST", "/networks/create", {"Name": "theirs"})
    box.start(SERVE, "server", NetworkMode="theirs")
    route = await box.run("server", "ip route | grep default")
    provider = box.having(attach=["server"])
    machine = await box.create(provider)
    assert await box.run(machine.id, wait_for("server:8080")) == "served"
    assert await box.run("server", "ip route | grep default") == route
    box.engine.call("DELETE", "/containers/server?force=1")
    box.start(SERVE, "server", NetworkMode="theirs")
    await provider._tidy()
    assert await box.run(machine.id, wait_for("server:8080")) == "served"
    box.engine.call("POST", "/containers/server/stop?t=0")
    assert await provider.delete(machine)
    box.engine.call("POST", "/containers/server/start")  # fails if it still names that network


@on("docker")
async def test_only_machines_reach_a_port_of_the_hosts_loopback_and_only_that_port(box):
    async def forge(request):
        return web.Response(text="served")

    async with serving(forge, "127.0.0.1") as port, serving(forge, "127.0.0.1") as other:
        machine = await box.create(box.having(host_ports=[port]))
        stranger = box.start("sleep 60", ExtraHosts=["host.docker.internal:host-gateway"])
        assert await box.run(machine.id, fetch(f"host.docker.internal:{port}", 20)) == "served"
        assert await box.run(machine.id, fetch(f"host.docker.internal:{other}")) == "nothing"
        assert await box.run(stranger, fetch(f"host.docker.internal:{port}")) == "nothing"


@on("docker")
async def test_no_machine_is_made_where_a_container_can_get_the_hosts_cloud_role(box):
    """The fake has the metadata address in this network alone."""
    roles = {
        "/latest/meta-data/iam/security-credentials/": ("X-aws-ec2-metadata-token", "a-token"),
        "/computeMetadata/v1/instance/service-accounts/default/token": (
            "Metadata-Flavor",
            "Google",
        ),
        "/metadata/identity/oauth2/token": ("Metadata", "true"),
    }
    offered = None

    async def metadata(request):
        if request.method == "PUT" and "X-aws-ec2-metadata-token-ttl-seconds" in request.headers:
            return web.Response(text="a-token")
        if request.path != offered:
            return web.Response(status=404)
        header, value = roles[offered]
        return web.Response(status=200 if request.headers.get(header) == value else 401)

    def address(verb):
        command = ["busybox", "ip", "address", verb, f"{cloud_role.ADDRESS}/32", "dev", "lo"]
        subprocess.run(command, check=True)

    address("add")
    try:
        async with serving(metadata, cloud_role.ADDRESS, 80):
            provider = box.having(cloud_role=False)
            for offered in roles:  # noqa: B007
                with pytest.raises(Misconfigured, match="cloud_role = true"):
                    await box.create(provider)
            assert (box.engine.containers(), box.networks()) == ([], set())
            await box.running(box.having(cloud_role=True))
            offered = None
            await box.running(provider)
    finally:
        address("del")


@asynccontextmanager
async def with_room(box, provider, mib):
    """The engine's disk has only so much free, and the provider watches it."""
    data = box.engine.socket.with_name("data")  # in memory, and only here
    before = shutil.disk_usage(data)

    def resize(size):
        subprocess.run(["busybox", "mount", "-o", f"remount,size={size}", data], check=True)

    resize(before.used + mib * 2**20)
    watching = asyncio.create_task(provider.watch(lambda _: None))
    try:
        yield
    finally:
        resize(before.total)
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching


@on(*BOTH)
async def test_the_machine_that_fills_the_disk_is_stopped_and_its_neighbour_goes_on(box):
    provider = box.having(min_free_disk="40m", volumes=["/work"])
    neighbour, _ = await output_of(box, provider, "head -c 5000000 /dev/zero >/tmp/mine")
    async with with_room(box, provider, 100):
        greedy = await box.create(provider, f"{FILL} >/tmp/big; {FILL} >/work/big\n{STAYS}")
        seen = await box.reaches(provider, greedy, Power.STOPPED)
        assert seen.shortage is Shortage.DISK and "the most of any machine" in seen.detail
        assert await provider.delete(greedy)
        assert (await provider.get(neighbour)).power is Power.RUNNING


@on("docker")
async def test_a_job_is_stopped_on_a_disk_that_was_short_already_and_no_sleeper_hides_it(box):
    provider = box.having(min_free_disk="160m")
    sleeper, _ = await output_of(box, provider, f"{FILL} >/tmp/a; {FILL} >/tmp/b")
    await provider.suspend(sleeper)
    async with with_room(box, provider, 44):
        greedy = await box.create(provider, f"{FILL} >/tmp/big\n{STAYS}")
        assert (await box.reaches(provider, greedy, Power.STOPPED)).shortage is Shortage.DISK
        assert (await provider.get(sleeper)).power is Power.SUSPENDED
