"""Against fakepve, with a token that has only the manual's privileges."""

import asyncio
import itertools
from collections import Counter
from dataclasses import replace

import pytest
from pydantic import ValidationError

from hostler.adapters import Installation
from hostler.core.reports import MachineRef, Power
from hostler.core.sizes import Size
from hostler.errors import AdapterError, Misconfigured, NoCapacity, OutcomeUnknown, Unavailable
from hostler.providers.cloud_init import user_data
from hostler.testing.provider_conformance import ProviderConformance
from hostler.testing.provider_harness import EXITS, STAYS
from tests.e2e.project import Project
from tests.providers.proxmox.access import TOKEN, documented
from tests.providers.proxmox.cluster import GIB, LOCAL, POOL, SEEDS, SHARED, in_seed
from tests.providers.proxmox.conftest import AUTHORITY
from tests.services.vm import AS_IT_IS

pytestmark = pytest.mark.slow

CLOUD_INIT_DRIVE = {"ide2": f"{LOCAL}:vm-9000-cloudinit,media=cdrom"}


class TestConformance(ProviderConformance):
    # Proxmox keeps no console log, and has no events.
    test_the_boot_script_runs_unchanged = test_watch_names_a_machine_that_stops = None


async def nodes_of(cluster):
    return Counter(vm["node"] for vm in (await cluster.machines()).values())


async def is_clean(cluster):
    return not (await cluster.machines() or cluster.seeds)


async def halted_for_image(harness, provider):
    request = replace(harness.request(provider, EXITS), for_image=True)
    ref = (await provider.create(request)).ref
    await harness.halt(request, ref)
    return MachineRef(request.id, request.pool, ref)


async def test_a_machine_is_a_linked_clone_with_its_size_and_its_seed(harness, cluster):
    own = "#cloud-config\npackages: [make]\n"
    options = {"disk": "50g", "user_data": own, "create_options": {"tags": "ci"}}
    machine = await harness.running(harness.with_keys({"size": "4cpu-8g", "options": options}))
    config = await cluster.config(machine.ref)
    assert [str(config[key]) for key in ("cores", "memory", "tags")] == ["4", "8192", "ci"]
    assert config["scsi0"].endswith("size=51200M") and "media=cdrom" in config["scsi1"]
    assert (await cluster.machines())[machine.id]["pool"] == POOL
    assert await cluster.user_data(machine.ref) == user_data(STAYS, own)
    assert machine.id.encode() in in_seed(await cluster.seed(machine.ref), "meta-data")


async def test_a_shape_replaces_what_it_states_of_the_pools_size_and_image(harness, cluster):
    await cluster.add_template(9001, "tools", "pve2")
    provider = harness.with_keys({"size": "4cpu-8g", "shape_images": ("tools",)})
    await provider.check()
    machine, size = await harness.shaped(provider, Size(ram=1.5, disk=60), image="tools")
    config = await cluster.config(machine.ref)
    assert [str(config[key]) for key in ("cores", "memory")] == ["4", "1536"]
    assert config["scsi0"].endswith("size=61440M") and size == Size("", 4, 1.5, 60, "x64")
    assert "POST /nodes/pve2/qemu/9001/clone" in cluster.requests
    with pytest.raises(Misconfigured, match='no template "lost"'):
        await harness.with_keys({"shape_images": ("lost",)}).check()


async def test_the_largest_shape_is_that_of_a_node_that_has_the_template(harness, cluster):
    cluster.nodes["pve2"] |= {"maxmem": 512 * GIB, "maxcpu": 128}
    provider = harness.with_keys(memory_overcommit=1.5)
    (largest,) = (await provider.catalog("small")).limits
    assert (largest.cpu, largest.ram) == (16, 96)


async def test_a_clone_sheds_what_its_template_has_that_would_harm_it(harness, cluster):
    habits = {"protection": 1, "onboot": 1, "balloon": 2048, "scsi0": f"{LOCAL}:40"}
    await cluster.add_template(9001, "usual", **habits)
    await cluster.on(9001, "PUT", "/config", **CLOUD_INIT_DRIVE)
    provider = harness.with_keys(image=9001, memory="1g")
    await provider.check()
    machine = await harness.running(provider)
    config = await cluster.config(machine.ref)
    assert [str(config[key]) for key in ("protection", "onboot", "balloon")] == ["0", "0", "1024"]
    assert config["ide2"].startswith(f"{SEEDS}:iso/") and config["scsi0"].endswith("size=40G")


async def test_a_template_on_shared_storage_serves_every_node_until_all_are_full(harness, cluster):
    await cluster.add_template(9001, "shared", "pve2", SHARED)
    cluster.nodes["pve3"]["mem"] = 30 * GIB
    provider = harness.with_keys({"size": "8cpu-30g"}, image="shared")
    first, *_ = await asyncio.gather(*(harness.create(provider) for _ in range(5)))
    assert await nodes_of(cluster) == {"pve1": 2, "pve2": 2, "pve3": 1}
    with pytest.raises(NoCapacity, match=r"pve3 has 4\.0 GiB of memory free, and 30\.0"):
        await harness.create(provider)
    await cluster.measure()
    provider = await harness.restart(provider)
    with pytest.raises(NoCapacity):
        await harness.create(provider)
    await harness.remove(provider, first)
    await harness.create(provider)
    await harness.create(harness.having(memory_overcommit=1.5))


async def test_a_vm_that_was_deleted_by_hand_gives_its_room_back(harness, cluster):
    provider = harness.with_keys(memory="40g")
    await cluster.destroy((machine := await harness.create(provider)).ref)
    assert await provider.get(machine) is None
    await harness.create(provider)


async def test_on_local_storage_each_node_clones_its_own_template(harness, cluster):
    await cluster.add_template(9002, "debian-13", "pve2")
    provider = harness.provider()
    await asyncio.gather(*(harness.create(provider) for _ in range(4)))
    assert await nodes_of(cluster) == {"pve1": 2, "pve2": 2}
    assert "POST /nodes/pve2/qemu/9002/clone" in cluster.requests
    await harness.create(harness.with_keys({"options": {"nodes": "pve2"}}))
    assert (await nodes_of(cluster))["pve2"] == 3


async def test_nodes_that_are_down_full_or_failing_are_passed_over(harness, cluster):
    await cluster.add_template(9001, "shared", "pve3", SHARED)
    cluster.nodes["pve3"]["mem"] = 40 * GIB
    provider = harness.with_keys(image="shared")
    cluster.offline.add("pve1")
    cluster.failing["/start"] = ["bridge 'vmbr0' does not exist"]
    with pytest.raises(Misconfigured, match=r"pve2.*bridge 'vmbr0' does not exist"):
        await harness.create(provider)
    await harness.create(provider)
    cluster.full.add(("pve2", SEEDS))
    await harness.create(await harness.restart(provider))
    assert await nodes_of(cluster) == {"pve3": 2}


async def test_a_machine_whose_node_is_down_is_never_called_gone(harness, cluster):
    provider = harness.provider()
    machine = await harness.running(provider)
    await cluster.measure()
    cluster.offline.add("pve1")
    await harness.lists(provider, machine)
    for call in (provider.get, provider.delete, lambda _: harness.create(provider)):
        with pytest.raises(Unavailable):
            await call(machine)
    cluster.offline.clear()
    await harness.remove(provider, machine)
    assert await is_clean(cluster)


async def test_a_machine_that_was_migrated_is_deleted_with_the_seed_that_it_left(harness, cluster):
    provider = harness.provider()
    machine = await harness.create(provider, EXITS)
    await cluster.migrate(int(machine.ref), "pve2")
    await harness.remove(provider, machine)
    assert await is_clean(cluster)


@pytest.mark.parametrize(
    ("step", "status", "kind"),
    [
        ("/clone", "clone failed: No space left on device", NoCapacity),
        ("/clone", "Linked clone feature is not supported for 'lvm:base'", Misconfigured),
        ("/upload", "import failed: cluster not ready - no quorum?", Unavailable),
        ("/config", "unable to parse the value", Misconfigured),
        ("/resize", "zfs error: out of space", NoCapacity),
        ("/start", "cannot set up guest memory 'pc.ram': Cannot allocate memory", NoCapacity),
    ],
)
async def test_a_failed_task_fails_the_create_and_leaves_nothing(
    harness, cluster, step, status, kind
):
    cluster.failing[step] = [status]
    with pytest.raises(kind, match=status):
        await harness.create(harness.provider())
    assert await is_clean(cluster)


async def test_a_create_that_cannot_be_undone_has_an_unknown_outcome(harness, cluster):
    provider = harness.provider()
    request = harness.request(provider)
    cluster.failing = {"/start": ["start failed"], str(provider._owner.vmid(request.id)): ["no"]}
    with pytest.raises(OutcomeUnknown, match="start failed"):
        await provider.create(request)
    assert (await provider.get(MachineRef(request.id))).power is Power.STOPPED


async def test_a_task_that_met_a_lock_is_tried_again(harness, cluster):
    cluster.failing["/clone"] = [
        "can't lock file '/var/lock/qemu-server/lock-1.conf' - got timeout"
    ]
    await harness.running(harness.provider())


async def crashes(harness, cluster, call):
    """Yield after each way for `call(provider)` to die: at its first request, its second, …"""
    cluster.slow = True
    for number in itertools.count(1):
        provider = harness.provider()
        work = await call(provider)
        cluster.hung.clear()
        cluster.hangs_at = len(cluster.requests) + number
        running, hung = asyncio.create_task(work), asyncio.create_task(cluster.hung.wait())
        await asyncio.wait((running, hung), return_when=asyncio.FIRST_COMPLETED)
        cluster.hangs_at = None
        hung.cancel()
        if not running.cancel():
            running.result()
            assert number > 5
            return
        await asyncio.gather(running, hung, return_exceptions=True)
        yield await harness.restart(provider)


@pytest.mark.parametrize("overtaken", [False, True])
async def test_a_crash_at_any_request_of_a_create_leaks_nothing(harness, cluster, overtaken):
    """If `overtaken`, the next hostler deletes the machine while the last task still runs."""
    await cluster.add_template(9001, "protected", protection=1)
    harness.config["image"] = "protected"
    made = []

    async def create(provider):
        made.append(harness.request(provider))
        return provider.create(made[-1])

    async for provider in crashes(harness, cluster, create):
        if overtaken:
            try:
                assert await provider.delete(MachineRef(made[-1].id))
            except Unavailable as error:
                assert "a clone is under way" in str(error)
            else:
                await cluster.settle()
                assert not await cluster.machines()
        await cluster.settle()
        for seen in await provider.list():
            assert seen.id == made[-1].id
            await harness.remove(provider, MachineRef(seen.id, ref=seen.ref))
        assert await is_clean(cluster), cluster.requests[-20:]


async def test_a_crash_at_any_request_of_a_delete_leaks_nothing(harness, cluster):
    async def delete(provider):
        return provider.delete(await harness.create(provider))

    async for provider in crashes(harness, cluster, delete):
        await cluster.settle()
        for seen in await provider.list():
            await harness.remove(provider, MachineRef(seen.id, ref=seen.ref))
        assert await is_clean(cluster), cluster.requests[-20:]


async def test_a_lost_reply_at_any_request_of_a_create_is_never_a_false_refusal(harness, cluster):
    provider = harness.provider()
    await harness.remove(provider, await harness.create(provider))
    steps = next(n for n, line in enumerate(cluster.requests) if line.endswith("/start")) + 2
    outcomes = set()
    for number in range(1, steps + 1):
        request, cluster.loses = harness.request(provider), len(cluster.requests) + number
        try:
            await provider.create(request)
        except AdapterError as error:
            outcomes.add(type(error))
            assert isinstance(error, OutcomeUnknown) or await is_clean(cluster)
        cluster.loses = None
        await harness.remove(provider, MachineRef(request.id))
        assert await is_clean(cluster)
    assert OutcomeUnknown in outcomes


@pytest.mark.parametrize("where", [{"pool": POOL}, {}], ids=["in the pool", "out of sight"])
async def test_a_vm_that_has_taken_a_machines_id_is_left_alone(harness, cluster, where):
    provider = harness.provider()
    machine = await harness.running(provider)
    await cluster.measure()  # so the cluster's list goes on showing our name
    await cluster.destroy(machine.ref)
    await cluster.add_vm(int(machine.ref), "payroll", start=1, **where)
    assert not await provider.list() and await provider.get(machine) is None
    assert await provider.delete(machine)
    for call in (provider.suspend, provider.resume):
        with pytest.raises(Unavailable):
            await call(machine)
    with pytest.raises(Unavailable, match="already exists"):
        await harness.create(provider, id=machine.id)
    assert (await cluster.machines())["payroll"]["status"] == "running" and not cluster.seeds


async def test_a_list_deletes_our_stray_seeds_and_no_others(harness, cluster):
    provider, neighbour = harness.provider(), harness.provider("box2")
    kept, lost = [await harness.create(provider) for _ in range(2)]
    for machine in (lost, await harness.create(neighbour)):
        await cluster.destroy(machine.ref)
    await harness.lists(provider, kept)
    assert len(cluster.seeds) == 2 and lost.id not in str(cluster.seeds.keys())


async def test_a_seed_is_deleted_even_after_seed_storage_has_changed(harness, cluster):
    machine = await harness.create(harness.provider())
    await harness.remove(harness.having(seed_storage="local"), machine)
    assert await is_clean(cluster)


async def test_a_machine_that_a_person_has_protected_is_not_deleted(harness, cluster):
    provider = harness.provider()
    machine = await harness.create(provider)
    await cluster.on(machine.ref, "PUT", "/config", protection=1)
    with pytest.raises(Misconfigured, match="protection mode enabled"):
        await provider.delete(machine)
    assert await cluster.seed(machine.ref)


async def test_a_token_that_has_lost_its_sight_does_not_read_as_an_empty_cluster(harness, cluster):
    provider = harness.provider()
    machine = await harness.running(provider)
    cluster.access.granted[f"/pool/{POOL}"].remove("VM.Audit")
    for call in (provider.get, provider.delete, lambda _: provider.list()):
        with pytest.raises(Misconfigured, match=f"lacks VM.Audit on /pool/{POOL}"):
            await call(machine)


async def test_a_suspended_machine_frees_its_memory_and_resumes_only_into_room(harness, cluster):
    provider = harness.with_keys(memory="40g")
    sleeper = await harness.running(provider)
    await provider.suspend(sleeper)
    seen = await provider.get(sleeper)
    assert (seen.power, seen.final) == (Power.SUSPENDED, False)
    other = await harness.running(provider)
    with pytest.raises(NoCapacity):
        await provider.resume(sleeper)
    await harness.remove(provider, other)
    await provider.resume(sleeper)
    await harness.reaches(provider, sleeper, Power.RUNNING)


async def test_the_live_check_names_each_privilege_that_is_missing(harness, cluster):
    await cluster.on(9000, "PUT", "/config", **CLOUD_INIT_DRIVE)
    provider = harness.provider()
    await provider.check()
    for path, privileges in documented().items():
        for privilege in privileges:
            cluster.access.granted[path].remove(privilege)
            with pytest.raises(Misconfigured, match=privilege):
                await provider.check()
                await halted_for_image(harness, provider)  # only baking needs the rest
            cluster.access.granted[path].add(privilege)
    assert await is_clean(cluster)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"image": "debian-12"}, 'no template "debian-12"; did you mean "debian-13"'),
        ({"image": "plain"}, "is a VM and not a template; run `qm template 500`"),
        ({"nodes": "pve9"}, 'no node "pve9"'),
        ({"nodes": "pve2"}, "is on the local storage of pve1"),
        ({"nodes": "pve1, pve2"}, 'pve2 cannot reach a template "debian-13"'),
        ({"cpus": 64}, "no node can hold a VM with 64 CPUs"),
        ({"seed_storage": LOCAL}, f'pve1 has no storage "{LOCAL}" for ISO images'),
        ({"resource_pool": "other"}, 'no resource pool "other"'),
        ({"token": f"{TOKEN}0"}, "401 authentication failure; is `token` right"),
    ],
)
async def test_the_live_check_says_what_to_mend(harness, cluster, keys, words):
    await cluster.add_vm(500, "plain")
    cluster.access.granted["/"] = set().union(*documented().values())
    with pytest.raises(Misconfigured, match=words) as raised:
        await harness.having(**keys).check()
    assert TOKEN not in str(raised.value)


async def test_the_token_goes_only_to_a_certificate_that_is_trusted(harness, cluster, tmp_path):
    with pytest.raises(Misconfigured, match="set ca_file to the cluster's CA, or set fingerprint"):
        await harness.having(fingerprint=None).list()
    with pytest.raises(Misconfigured, match="not the one in `fingerprint`"):
        await harness.having(fingerprint="0" * 64).list()
    assert cluster.requests == []
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    await harness.having(fingerprint=None, ca_file=tmp_path / "ca.pem").check()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"endpoint": "http://pve.example.org:8006"}, "https://"),
        ({"token": "only-the-secret"}, "USER@REALM!NAME=SECRET"),
        ({"fingerprint": "AB:CD"}, "32 hexadecimal pairs"),
        ({"ca_file": "ca.pem"}, "not both"),
        ({"memory": 4096}, "write a unit"),
        ({"create_options": {"name": "mine"}}, "cannot set name"),
        ({"seed_storage": "../local"}, "seed_storage"),
        ({"image": None}, "set `image`"),
        ({"pool": {"size": "large"}}, 'like "4cpu-8g"'),
    ],
)
async def test_a_bad_key_is_refused_with_no_request(harness, keys, words):
    with pytest.raises((ValidationError, Misconfigured), match=words):
        provider = harness.with_keys(**keys)
        provider.validate(harness.request(provider))


@pytest.mark.parametrize(("storage", "copies"), [(LOCAL, 3), (SHARED, 1)])
async def test_a_saved_image_serves_every_node_of_its_template(
    harness, cluster, tmp_path, storage, copies
):
    for number in range(1, copies + 1):
        await cluster.add_template(9000 + number, "base", f"pve{number}", storage)
    runner = harness.with_keys(image="base")
    baker = harness.provider(installation=Installation("baker", "bbbbbb", tmp_path))
    machine = await halted_for_image(harness, baker)
    image = await baker.save_image(machine, "baker-bbbbbb-one")
    await harness.remove(baker, machine)
    assert await is_clean(cluster) and not await baker.list()
    assert (await baker.list_images(), await runner.list_images()) == ([image], [])
    saved = [vmid for vmid, vm in (await cluster.vms()).items() if vm["name"] == image.name]
    assert len(saved) == copies and ":iso/" not in str([await cluster.config(n) for n in saved])

    requests = [replace(harness.request(runner), image=image.id) for _ in range(3)]
    for request in requests:
        await runner.create(request)
    assert len(await nodes_of(cluster)) == 3
    assert await baker.delete_image(image) is (storage == LOCAL)  # LVM-thin clones stand alone
    for request in requests:
        await harness.remove(runner, MachineRef(request.id))
    assert await baker.delete_image(image) and not await baker.list_images()


async def test_a_crash_at_any_request_of_a_save_leaks_nothing(harness, cluster):
    await cluster.add_template(9002, "debian-13", "pve2")
    machine = await halted_for_image(harness, harness.provider())
    before = (await cluster.vms()).keys()

    async def save(provider):
        return provider.save_image(machine, "an-image")

    async for provider in crashes(harness, cluster, save):
        await cluster.settle()
        for image in await provider.list_images():
            assert await provider.delete_image(image)
        assert (await cluster.vms()).keys() == before


async def test_a_gitea_job_goes_green_from_the_seed_and_nothing_is_left(
    harness, cluster, gitea, vms, tmp_path
):
    project = Project(gitea, tmp_path)
    own = "#cloud-config\nwrite_files: [{path: /etc/ours, content: set up}]\n"
    keys = {**harness.config, "user_data": own}
    async with project.hostler(provider=keys, pool={**AS_IT_IS, "size": "2cpu-4g"}) as hostler:
        await hostler.start()
        await project.push(then="grep 'set up' /etc/ours")

        async def started():
            return [vm for vm in (await cluster.machines()).values() if vm["status"] == "running"]

        (vm,) = await hostler.until(started, "a VM")
        await vms.boot(await cluster.user_data(vm["vmid"]), project.shared)
        await project.passed(hostler, 1)
        assert await is_clean(cluster)
        assert hostler.warnings() == [] and TOKEN.partition("=")[2] not in hostler.log_text
