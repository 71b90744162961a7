"""Against the real services. All such tests are here, so that one worker starts the cloud."""

import asyncio
import base64
import json
import sqlite3
import uuid
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from math import inf

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.core.reports import MachineRef, Power
from hostler.core.sizes import Size
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown, Refused, Unavailable
from hostler.providers.openstack.blueprint import MAX_USER_DATA
from hostler.providers.openstack.names import Ids
from hostler.testing.provider_conformance import ProviderConformance
from hostler.testing.provider_harness import SECRET
from tests.e2e.harness import Hostler
from tests.e2e.project import Project
from tests.providers.openstack.support import (
    QUIET_SDK,
    OpenStackHarness,
    clouds_file,
    provider_keys,
)
from tests.services.vm import AS_IT_IS
from tests.support import free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), QUIET_SDK]


class RealHarness(OpenStackHarness):
    patience = 240.0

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
        await asyncio.sleep(0.4)  # each look takes CPU from the work that it waits for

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
    # The fake hypervisor has no output, and Nova has no events.
    test_the_boot_script_runs_unchanged = test_watch_names_a_machine_that_stops = None

    @pytest.fixture
    def harness(self, harness):
        # Ports take most of a server's time, and the other tests have them.
        harness.config |= {"networks": [], "create_options": {"networks": "none"}}
        return harness


class Unwatched(Project):
    async def look(self, hostler):
        """Each look would be a login and a list."""


def user_data_of(cloud, ref):
    """From Nova's database, where its metadata service would read it."""
    with closing(sqlite3.connect(cloud.directory / "nova.db", timeout=60)) as database:
        (row,) = database.execute("select user_data from instances where uuid = ?", [ref])
    return base64.b64decode(row[0])


async def until_server(harness, hostler, status):
    async def look():
        tagged = (await harness.call("nova", "GET", f"/servers/detail?status={status}"))["servers"]
        return [s for s in tagged if s["name"].startswith(hostler.config["server"]["name"])]

    (server,) = await hostler.until(look, f"a server to be {status}", every=1, timeout=240)
    return server


async def test_a_stopped_server_is_started_for_a_gitea_job_and_nothing_is_left(
    harness, openstack, gitea, vms, tmp_path
):
    project = Unwatched(gitea, tmp_path)
    own = "#cloud-config\nwrite_files: [{path: /etc/ours, content: set up}]\n"
    keys = {**harness.config, "volume_size": "1GiB", "user_data": own}
    pool = {**AS_IT_IS, "max_machines": 1, "warm": {"min_suspended": 1}}
    async with project.hostler(provider=keys, pool=pool) as hostler:
        await hostler.start()
        server = await until_server(harness, hostler, "ACTIVE")
        assert len(await harness.volumes(server["name"])) == 1
        vm = await vms.boot(user_data_of(openstack, server["id"]), project.shared)
        await until_server(harness, hostler, "SHUTOFF")
        await vm.stop()

        await project.push(then="grep 'set up' /etc/ours")
        assert (await until_server(harness, hostler, "ACTIVE"))["id"] == server["id"]
        hostler.config["pools"]["small"]["warm"] = None
        assert await hostler.reload()
        await vm.start()
        assert await project.conclusions(hostler, 1) == ["success"]
        await project.cleaned(hostler)
        assert await harness.volumes(server["name"]) == []
        ports = await harness.call("neutron", "GET", f"/ports?device_id={server['id']}")
        assert ports["ports"] == []
        assert openstack.credential["application_credential_secret"] not in hostler.log_text


async def test_a_job_moves_on_from_no_valid_host_and_its_server_is_reaped_when_it_halts(
    harness, openstack, gitea, vms, tmp_path
):
    project = Unwatched(gitea, tmp_path)
    keys = {**harness.config, "poll": "2s"}
    pool = {**AS_IT_IS, "providers": ["full", "box"], "grace": "10m"}
    async with project.hostler(provider=keys, pool=pool, server={"url": None}) as hostler:
        hostler.config["providers"]["full"] = keys | {"flavor": "over-host"}
        await hostler.start()
        await project.push()
        server = await until_server(harness, hostler, "ACTIVE")
        assert "No valid host" in " ".join(hostler.warnings())
        await (await vms.boot(user_data_of(openstack, server["id"]), project.shared)).halted()
        await harness.call("nova", "POST", f"/servers/{server['id']}/action", {"os-stop": None})
        await project.passed(hostler, 1)


async def inbound_rules(harness, machine):
    (port,) = (await harness.call("neutron", "GET", f"/ports?device_id={machine.ref}"))["ports"]
    (group,) = port["security_groups"]
    path = f"/security-group-rules?security_group_id={group}&direction=ingress"
    return group, (await harness.call("neutron", "GET", path))["security_group_rules"]


async def test_racing_servers_share_a_group_that_admits_nothing_but_the_ssh_asked_for(harness):
    providers = [harness.provider() for _ in range(2)]
    await providers[0].check()
    named = f"/security-groups?name={harness.installation.name}-closed"
    assert (await harness.call("neutron", "GET", named))["security_groups"] == []
    await asyncio.gather(*(provider._groups.ensure(()) for provider in providers))
    (only,) = (await harness.call("neutron", "GET", named))["security_groups"]
    (made,) = await providers[0].resources()
    assert await made.delete() and await providers[0].resources() == []
    machine = await harness.running(providers[0])
    assert (await inbound_rules(harness, machine))[1] == [] and made.name == only["name"]
    assert [await each.delete() for each in await providers[0].resources()] == [False]
    with pytest.raises(Refused, match="add ssh_from = "):
        await providers[0].connect_info(machine)

    provider = harness.with_keys(ssh_from="192.0.2.7, 2001:db8::/32")
    group, rules = await inbound_rules(harness, await harness.running(provider))
    found = {(r["port_range_min"], r["port_range_max"], r["remote_ip_prefix"]) for r in rules}
    assert found == {(22, 22, "192.0.2.7/32"), (22, 22, "2001:db8::/32")}
    rule = {"security_group_rule": {"security_group_id": group, "direction": "ingress"}}
    await harness.call("neutron", "POST", "/security-group-rules", rule)
    with pytest.raises(Misconfigured, match="inbound rule that hostler did not add"):
        await provider.check()


async def test_only_a_server_that_halted_by_itself_is_final(harness):
    provider = harness.with_keys(networks=[], create_options={"networks": "none"})
    machine = await harness.running(provider)
    await provider.suspend(machine)
    assert [(seen.power, seen.final) for seen in await provider.list()] == [(Power.STOPPED, False)]
    await provider.resume(machine)
    await harness.halt(None, machine.ref)
    await harness.reaches(provider, machine, Power.STOPPED)
    assert [seen.final for seen in await provider.list()] == [True]


async def test_a_pools_own_keys_reach_the_server_which_sleeps_in_each_way(harness, openstack):
    name = harness.installation.name
    image = await asyncio.to_thread(openstack.add_image, name)
    group = {"security_group": {"name": name}}
    await harness.call("neutron", "POST", "/security-groups", group)
    await harness.call("nova", "POST", "/os-keypairs", {"keypair": {"name": name}})
    options = {"zone": "nova", "security_groups": name, "key_name": name}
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
    assert info.address == server["addresses"]["builds"][0]["addr"]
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
    await harness.reaches(provider, machine, power)
    await harness.lists(provider, machine)
    seen = await provider.get(MachineRef(machine.id))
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


async def test_a_volume_is_freed_from_a_server_that_is_gone_and_from_no_other(harness):
    bystander = await harness.running(harness.provider("other"))
    provider = harness.with_keys(volume_size="1GiB")
    left = {ref: harness.request(provider) for ref in (bystander.ref, str(uuid.uuid4()))}
    for ref, request in left.items():
        form = provider._blueprint("small").volume(request, Ids(harness.cloud.image, (), ()))
        volume = await provider._volumes.create(form, 300)
        held = {"volume_uuid": volume["id"], "instance_uuid": ref}
        await harness.call("cinder", "POST", "/attachments", {"attachment": held})
    borrowed, stuck = (MachineRef(request.id) for request in left.values())
    assert (await provider.get(stuck)).power is Power.RUNNING
    assert (await provider.get(MachineRef(stuck.id, ref=list(left)[1]))).power is Power.STOPPED
    with pytest.raises(Unavailable, match="will not delete the volume"):
        await provider.delete(borrowed)
    await harness.remove(provider, stuck)
    assert await harness.volumes(stuck.id) == []
    await harness.remove(harness.provider("other"), bystander)


@asynccontextmanager
async def losing_replies_to_creates(cloud, creates):
    async def relay(request):
        url, body = f"http://127.0.0.1:{cloud.ports['nova']}{request.path_qs}", await request.read()
        async with aiohttp.request(
            request.method, url, data=body or None, headers=request.headers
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
        await harness.close()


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
    lacks = {
        'no image "ubuntu"': {"image": "ubuntu"},
        'no flavor "larg"; did you mean "large"?': {"size": "larg"},
        'no network "lan"': {"networks": "lan"},
        'no zone "nov"; did you mean "nova"?': {"zone": "nov"},
        'no security group "web"': {"security_groups": "web"},
        'no key pair "mine"': {"key_name": "mine"},
        'no volume type "ssd"': {"volume_size": "1g", "volume_type": "ssd"},
        'no volume zone "b"': {"volume_size": "1g", "volume_zone": "b"},
    }
    logins = {
        "inline": {"clouds_file": None, **openstack.credential},
        "password": {"clouds_file": by_password, "image": openstack.image},
        "secret": {"clouds_file": None, **openstack.credential, **wrong},
        "region": {"region": "Two"},
    }
    path = harness.config["clouds_file"]
    providers = {name: provider_keys(path, **keys) for name, keys in logins.items()}
    pools = {name: {"providers": [name]} for name in logins}
    for number, keys in enumerate(lacks.values()):
        own = keys if keys.keys() & {"image", "size"} else {"provider": {"inline": keys}}
        pools[f"p{number}"] = {"providers": ["inline"], **own}
    hostler = Hostler(tmp_path, providers=providers, pools=pools)
    hostler.write()
    done = await hostler.command("check", "--live", "--json")
    assert done.returncode == 1, done
    found = json.loads(done.stdout)["live"]
    expected = (f"pool p{number}: {problem}" for number, problem in enumerate(lacks))
    assert found["providers.inline"] == "; ".join(expected)
    assert found["providers.password"] is None
    assert "refuses the credentials" in found["providers.secret"]
    assert "no compute service in Two" in found["providers.region"]
    assert "not-the-secret" not in done.stdout and done.stderr == ""


async def test_the_site_is_the_cloud_its_region_and_the_project_of_the_login(harness):
    site = await harness.provider().locate()
    server = await harness.server((await harness.create(harness.provider())).ref)
    assert site["project"] == server["tenant_id"]
    assert site["compute endpoint"].startswith("http://127.0.0.1:")


async def halted_for_an_image(harness, provider):
    request = replace(harness.request(provider), for_image=True)
    machine = MachineRef(request.id, request.pool, (await provider.create(request)).ref)
    await harness.halt(request, machine.ref)
    await harness.reaches(provider, machine, Power.STOPPED)
    return machine


WITHOUT_PORTS = {"networks": [], "create_options": {"networks": "none"}}


async def test_an_image_of_a_boot_volume_leaves_no_volume_and_boots_the_next(harness, openstack):
    provider = harness.with_keys(volume_size="1GiB", **WITHOUT_PORTS)
    machine = await halted_for_an_image(harness, provider)
    (failing := openstack.directory / "fail-to-upload").touch()
    with pytest.raises(Unavailable, match=r"upload of the image .* failed"):
        await provider.save_image(machine, machine.id)
    failing.unlink()
    image = await provider.save_image(machine, machine.id)
    assert await provider.save_image(machine, machine.id) == image
    await harness.remove(provider, machine)
    assert await harness.volumes(machine.id) == []
    assert await provider.list_images() == [image]
    assert (await harness.call("glance", "GET", f"/images/{image.id}"))["visibility"] == "private"
    await provider.create(request := replace(harness.request(provider), image=image.id))
    (volume,) = await harness.volumes(request.id)
    assert volume["volume_image_metadata"]["image_id"] == image.id
    assert await provider.delete_image(image) and await provider.list_images() == []


async def test_a_snapshot_of_a_server_from_a_saved_image_is_not_ours(harness):
    provider = harness.with_keys(**WITHOUT_PORTS)
    machine = await halted_for_an_image(harness, provider)
    image = await provider.save_image(machine, machine.id)
    request = replace(harness.request(provider), image=image.id)
    ref = (await provider.create(request)).ref
    await harness.reaches(provider, MachineRef(request.id, ref=ref), Power.RUNNING)
    assert (await harness.server(ref))["image"]["id"] == image.id
    theirs = {"createImage": {"name": "a-backup"}}
    backup = (await harness.call("nova", "POST", f"/servers/{ref}/action", theirs))["image_id"]
    assert "hostler-image" in await harness.call("glance", "GET", f"/images/{backup}")
    assert await provider.list_images() == [image]
    assert await provider.delete_image(image)
    assert (await harness.call("glance", "GET", f"/images/{backup}"))["name"] == "a-backup"


async def test_check_names_the_choices_where_nova_would_refuse_a_default(harness):
    made = await harness.call("neutron", "POST", "/networks", {"network": {"name": "second"}})
    flavor = {"name": "diskless", "ram": 128, "vcpus": 1, "disk": 0}
    await harness.call("nova", "POST", "/flavors", {"flavor": flavor}, admin=True)
    try:
        for keys, ours, novas in (
            ({"networks": []}, "set `networks` from: builds, .*second", "Multiple possible"),
            ({"networks": ["builds"], "flavor": "diskless"}, "no disk.* small", "volume-backed"),
        ):
            provider = harness.with_keys(**keys)
            with pytest.raises(Misconfigured, match=novas):
                await harness.create(provider)
            with pytest.raises(Misconfigured, match=ours):
                await provider.check()
        await harness.with_keys(volume_size="1GiB").check()
    finally:
        await harness.call("neutron", "DELETE", f"/networks/{made['network']['id']}")


async def test_shapes_get_the_flavors_that_fit_the_image_with_their_gpus(harness):
    specs = {
        "g.passed": (512, 1, {"pci_passthrough:alias": "a100:2"}),
        "g.virtual": (512, 1, {"resources:VGPU": "1"}),
        "g.metal": (512, 1, {"resources:VCPU": "0"}),
        "g.diskless": (512, 0, {}),
        "g.cramped": (256, 1, {}),
    }
    for name, (ram, disk, extra) in specs.items():
        flavor = {"id": name, "name": name, "ram": ram, "vcpus": 4, "disk": disk}
        await harness.call("nova", "POST", "/flavors", {"flavor": flavor}, admin=True)
        path = f"/flavors/{name}/os-extra_specs"
        await harness.call("nova", "POST", path, {"extra_specs": extra}, admin=True)
    try:
        form = {"min_ram": 512, "hw_architecture": "aarch64"}
        await asyncio.to_thread(harness.cloud.add_image, "hungry", **form)
        provider = harness.with_keys(image="hungry", flavor="g.virtual", shape_flavors="g.*")
        assert (await provider.catalog("small")).types == (
            Size("g.virtual", 4, 0.5, 1, "arm64", gpu=1),
            Size("g.passed", 4, 0.5, 1, "arm64", gpu=2),
        )
        catalog = await harness.with_keys(volume_size="2GiB").catalog("small")
        assert (catalog.default.disk, {each.disk for each in catalog.types}) == (2, {inf})
        assert "g.diskless" in [each.name for each in catalog.types]
    finally:
        for name in specs:
            await harness.call("nova", "DELETE", f"/flavors/{name}", admin=True)


async def test_a_shape_passes_a_full_quota_at_once_and_a_full_cloud_at_its_next_create(harness):
    image = await asyncio.to_thread(harness.cloud.add_image, "shaped")
    provider = harness.with_keys(networks=[], create_options={"networks": "none"})
    sizes = [Size(name) for name in ("over-quota", "over-host", "large")]
    first, size = await harness.shaped(provider, *sizes)
    assert size.name == "over-host"
    await harness.reaches(provider, first, Power.NO_CAPACITY)
    await harness.remove(provider, first)
    second, size = await harness.shaped(provider, *sizes, image="shaped")
    server = await harness.server(second.ref)
    assert (size.name, size.cpu, server["image"]["id"]) == ("large", 2, image)
    await harness.lists(provider, second)
    with pytest.raises(Misconfigured, match='no image "lost"'):
        await harness.with_keys({"shape_images": ("shaped", "lost")}).check()


async def test_a_shapes_one_volume_has_its_size_whichever_flavor_is_made(harness):
    keys = {"networks": [], "create_options": {"networks": "none"}, "volume_size": "1GiB"}
    sizes = Size("over-quota", disk=2.5), Size("small", disk=2.5)
    machine, size = await harness.shaped(provider := harness.with_keys(**keys), *sizes)
    await harness.reaches(provider, machine, Power.RUNNING)
    (volume,) = await harness.volumes(machine.id)
    assert (size.name, size.disk, volume["size"], volume["status"]) == ("small", 3, 3, "in-use")
