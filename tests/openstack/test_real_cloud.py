"""Against the real services. All such tests are here, so that one worker starts the cloud."""

import asyncio
import base64
import json
import sqlite3
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown, Unavailable
from hostler.providers.openstack.blueprint import MAX_USER_DATA
from hostler.testing.provider_conformance import SECRET, ProviderConformance
from tests.e2e.harness import Hostler
from tests.e2e.project import Project
from tests.openstack.support import OpenStackHarness, clouds_file, provider_keys
from tests.support import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


class RealHarness(OpenStackHarness):
    def __init__(self, cloud, directory):
        super().__init__(directory, cloud.credential)
        self.cloud, self.directory = cloud, directory

    def via(self, nova, name):
        override = {"compute_endpoint_override": nova}
        return {"clouds_file": clouds_file(self.directory, self.cloud.credential, name, **override)}

    def unreachable(self):
        return self.via(f"http://127.0.0.1:{free_port()}", "down.yaml")

    async def call(self, *arguments, **keys):
        return await asyncio.to_thread(self.cloud.call, *arguments, **keys)

    async def server(self, ref):
        return (await self.call("nova", "GET", f"/servers/{ref}"))["server"]

    async def volumes(self, machine_id):
        return (await self.call("cinder", "GET", f"/volumes/detail?name={machine_id}"))["volumes"]

    async def tick(self):
        await asyncio.sleep(0.25)  # each look takes CPU from the work that it waits for

    async def halt(self, request, ref):
        async def active():
            return (await self.server(ref))["status"] == "ACTIVE"

        await self.until(active, "the server to be built")
        await self.call("nova", "POST", f"/servers/{ref}/action", {"os-stop": None})


@pytest.fixture
async def harness(openstack, tmp_path):
    made = RealHarness(openstack, tmp_path)
    yield made
    await made.close()


class TestConformance(ProviderConformance):
    pass


def user_data_of(cloud, ref):
    """From Nova's database, where its metadata service would read it."""
    with closing(sqlite3.connect(cloud.directory / "nova.db", timeout=60)) as database:
        (row,) = database.execute("select user_data from instances where uuid = ?", [ref])
    return base64.b64decode(row[0])


async def test_a_gitea_job_goes_green_on_a_volume_and_nothing_is_left(
    harness, openstack, gitea, vms, tmp_path
):
    project = Project(gitea, tmp_path)
    own = "#cloud-config\nwrite_files: [{path: /etc/ours, content: set up}]\n"
    keys = {**harness.config, "volume_size": "1GiB", "user_data": own, "poll": "1s"}
    pool = {"recipe": False, "user": "root", "docker": "none"}
    async with project.hostler(provider=keys, pool=pool) as hostler:
        await hostler.start()
        await project.push(then="grep 'set up' /etc/ours")

        async def built():
            return [m for m in await hostler.machines() if m.power is Power.RUNNING and m.ref]

        (machine,) = await hostler.until(built, "the server to be built", every=0.5)
        assert len(await harness.volumes(machine.id)) == 1
        await vms.boot(user_data_of(openstack, machine.ref), project.shared)
        await project.passed(hostler, 1)
        assert await harness.volumes(machine.id) == []
        assert (await harness.call("neutron", "GET", f"/ports?device_id={machine.ref}")) == {
            "ports": []
        }
        assert hostler.logged(level="warning") == []
        assert openstack.credential["application_credential_secret"] not in hostler.log_text


async def test_a_pools_own_keys_reach_the_server_which_sleeps_in_each_way(harness, openstack):
    name = harness.installation.name
    image = await asyncio.to_thread(openstack.add_image, name)
    group = {"security_group": {"name": name}}
    await harness.call("neutron", "POST", "/security-groups", group)
    await harness.call("nova", "POST", "/os-keypairs", {"keypair": {"name": name}})
    options = {"zone": "nova", "security_groups": name, "key_name": name, "ssh_user": "debian"}
    options["create_options"] = {"metadata": {"team": "ci"}, "tags": ["mine"]}
    pool = {"image": name, "size": "large", "options": options}
    provider = harness.with_keys(pool, create_options={"description": "a runner"})
    await provider.check()
    machine = await harness.running(provider)
    server = await harness.server(machine.ref)
    assert (server["image"]["id"], server["flavor"]["original_name"]) == (image, "large")
    assert (server["security_groups"], server["key_name"]) == ([{"name": name}], name)
    assert (server["description"], server["metadata"]["team"]) == ("a runner", "ci")
    assert server["OS-EXT-AZ:availability_zone"] == "nova" and "mine" in server["tags"]
    info = await provider.connect_info(machine)
    assert (info.address, info.username) == (server["addresses"]["builds"][0]["addr"], "debian")
    assert "FAKE CONSOLE OUTPUT" in await provider.console(machine)
    for how, status in (("suspend", "SUSPENDED"), ("shelve", "SHELVED")):
        sleeper = harness.with_keys(suspend_by=how)
        await sleeper.suspend(machine)
        assert (await harness.server(machine.ref))["status"].startswith(status)
        assert (await sleeper.get(machine)).power is Power.SUSPENDED
        await sleeper.resume(machine)
        assert (await harness.server(machine.ref))["status"] == "ACTIVE"


@pytest.mark.parametrize(
    ("keys", "power", "cause"),
    [
        ({"flavor": "over-host"}, Power.NO_CAPACITY, "No valid host"),
        ({"create_options": {"metadata": {"fail-to-spawn": "bad disk"}}}, Power.BROKEN, "bad disk"),
    ],
)
async def test_a_server_in_error_tells_its_cause_and_leaves_no_volume(harness, keys, power, cause):
    provider = harness.with_keys(volume_size="1GiB", **keys)
    machine = await harness.create(provider)
    assert cause in (await harness.reaches(provider, machine, power)).detail
    seen = (await harness.lists(provider, machine))[machine.id]
    assert (seen.power, seen.ref) == (power, machine.ref) and cause in seen.detail
    assert await provider.connect_info(machine) is None
    await harness.remove(provider, machine)
    assert await harness.volumes(machine.id) == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"flavor": "over-quota", "volume_size": "1GiB"}, "Quota exceeded for cores"),
        ({"volume_size": "501GiB"}, "gigabytes quota"),
        ({"volume_size": "101GiB"}, "Could not find any available weighted backend"),
    ],
)
async def test_a_quota_or_a_full_disk_is_no_capacity_and_leaves_no_volume(harness, keys, cause):
    provider = harness.with_keys(**keys)
    request = harness.request(provider)
    with pytest.raises(NoCapacity, match=cause):
        await provider.create(request)

    async def gone():
        return not await harness.volumes(request.id)

    await harness.until(gone, "the volume to go")


async def test_the_volume_of_a_create_that_was_cut_short_is_listed_and_deleted(harness, openstack):
    provider = harness.with_keys(volume_size="1GiB")
    request, hold = harness.request(provider), openstack.directory / "hold"
    hold.touch()
    try:
        creating = asyncio.create_task(provider.create(request))
        (seen,) = await harness.until(provider.list, "the volume to be listed")
        assert (seen.id, seen.power) == (request.id, Power.STARTING)
        creating.cancel()
        restarted = harness.provider()
        assert [(s.id, s.power) for s in await restarted.list()] == [(request.id, Power.STOPPED)]
        with pytest.raises(Unavailable, match="will not delete the volume"):
            await restarted.delete(MachineRef(request.id))
    finally:
        hold.unlink()

    async def filled():
        return (await harness.volumes(request.id))[0]["status"] == "available"

    await harness.until(filled, "the image to be copied")
    await harness.remove(restarted, MachineRef(request.id))
    assert await harness.volumes(request.id) == []


@asynccontextmanager
async def losing_replies_to_creates(cloud, creates):
    async def relay(request):
        url, body = f"http://127.0.0.1:{cloud.ports['nova']}{request.path_qs}", await request.read()
        async with aiohttp.request(
            request.method, url, data=body, headers=request.headers
        ) as reply:
            answer = await reply.read()
        if request.path.endswith("/servers"):
            creates.append(json.loads(answer)["server"]["id"])
            request.transport.abort()
        return web.Response(status=reply.status, body=answer)

    async with RawTestServer(relay) as proxy:
        yield f"http://127.0.0.1:{proxy.port}/v2.1"


async def test_a_create_whose_reply_is_lost_is_sent_once_and_found_at_once(harness, openstack):
    async with losing_replies_to_creates(openstack, creates := []) as url:
        provider = harness.with_keys(**harness.via(url, "lossy.yaml"))
        request = harness.request(provider)
        with pytest.raises(OutcomeUnknown):
            await provider.create(request)
        assert [(await provider.get(MachineRef(request.id))).ref] == creates
        await harness.remove(provider, MachineRef(request.id))  # perhaps still in BUILD
        await harness.lists(provider)


async def test_nova_takes_the_largest_boot_data_and_its_refusals_never_show_any(harness):
    provider = harness.with_keys(flavor="over-quota")  # checked after the request's form
    blueprint, script = provider._blueprint("small"), f"# {SECRET}"
    spare = MAX_USER_DATA - len(
        base64.b64decode(blueprint.user_data(harness.request(provider, script)))
    )
    largest = harness.request(provider, script + "x" * spare)
    assert len(base64.b64decode(blueprint.user_data(largest))) == MAX_USER_DATA
    with pytest.raises(NoCapacity):
        await provider.create(largest)
    provider = harness.with_keys(create_options={"colour": "red"})
    with pytest.raises(Misconfigured, match="'colour' was unexpected") as raised:
        await provider.create(request := harness.request(provider))
    assert blueprint.user_data(request)[:40] not in str(raised.value)
    with pytest.raises(Misconfigured, match="older than `microversion`"):
        await harness.with_keys(microversion="2.999").list()
    harness._machines.pop()  # so that clearing up does not ask with that version


async def test_check_names_all_that_the_cloud_lacks(harness, openstack, tmp_path):
    wrong = {"application_credential_secret": "not-the-secret"}
    user = {"username": "ci", "project_name": "ci", "password": "secret"}
    user |= {"user_domain_id": "default", "project_domain_id": "default"}
    user["auth_url"] = openstack.url("keystone").removesuffix("/v3")
    by_password = clouds_file(tmp_path, user, "user.yaml", auth_type="password")
    cases = {
        "inline": ({"clouds_file": None, **openstack.credential}, None),
        "password": ({"clouds_file": by_password, "image": openstack.image}, None),
        "secret": ({"clouds_file": None, **openstack.credential, **wrong}, "refuses the cred"),
        "region": ({"region": "Two"}, "no compute service in Two"),
        "image": ({"image": "ubuntu"}, 'pool image: no image "ubuntu"'),
        "flavor": ({"flavor": "larg"}, 'no flavor "larg"; did you mean "large"?'),
        "network": ({"networks": "lan"}, 'no network "lan"'),
        "zone": ({"zone": "nov"}, 'no zone "nov"; did you mean "nova"?'),
        "group": ({"security_groups": "web"}, 'no security group "web"'),
        "key": ({"key_name": "mine"}, 'no key pair "mine"'),
        "type": ({"volume_size": "1g", "volume_type": "ssd"}, 'no volume type "ssd"'),
        "disks": ({"volume_size": "1g", "volume_zone": "b"}, 'no volume zone "b"'),
    }
    path = harness.config["clouds_file"]
    providers = {name: provider_keys(path, **keys) for name, (keys, _) in cases.items()}
    pools = {name: {"providers": [name]} for name in cases}
    hostler = Hostler(tmp_path, providers=providers, pools=pools)
    hostler.write()
    done = await hostler.command("check", "--live", "--json")
    assert done.returncode == 1, done
    found = json.loads(done.stdout)["live"]
    for name, (_, problem) in cases.items():
        said = found[f"providers.{name}"]
        assert problem in said if problem else not said, (name, said)
    assert "not-the-secret" not in done.stdout and done.stderr == ""
