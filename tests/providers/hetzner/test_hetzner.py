"""Against the fake."""

import asyncio
import base64
import gzip
import random
from dataclasses import replace

import pytest
from pydantic import ValidationError

from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown, Throttled, Unavailable
from hostler.providers.cloud_init import user_data
from hostler.testing.provider_conformance import ProviderConformance
from hostler.testing.provider_harness import EXITS, STAYS
from tests.providers.hetzner import shapes
from tests.providers.hetzner.fake import READ_ONLY_TOKEN, TOKEN
from tests.support import until

LATER = "2025-01-01T00:00:00+00:00"


class TestConformance(ProviderConformance):
    # Hetzner's console is VNC, and it has no events.
    test_the_boot_script_runs_unchanged = test_watch_names_a_machine_that_stops = None


async def test_a_pools_own_keys_reach_the_server(harness, cloud):
    options = {"locations": "NBG1", "networks": "builds", "firewalls": [41], "ipv4": False}
    options |= {"placement_group": "apart", "labels": {"team": "ci"}}
    provider = harness.with_keys(
        {"size": "cax11", "options": options},
        ssh_keys=21,
        labels={"cost": "7"},
        create_options={"automount": False},
    )
    machine = await harness.running(provider)
    body = cloud.bodies[machine.id]
    assert {"team": "ci", "cost": "7", "hostler/pool": "small"}.items() < body.pop("labels").items()
    assert body == {
        "name": machine.id,
        "server_type": "cax11",
        "image": "12",
        "location": "nbg1",
        "ssh_keys": ["Admins"],
        "networks": [31],
        "firewalls": [{"firewall": 41}],
        "placement_group": 51,
        "public_net": {"enable_ipv4": False, "enable_ipv6": True},
        "automount": False,
        "user_data": user_data(STAYS, None).decode(),
    }
    info = await provider.connect_info(machine)
    assert info.address == f"2001:db8:{int(machine.ref):x}::1"
    inside = harness.with_keys(private_address=True)
    assert (await inside.connect_info(machine)).address == "10.0.0.2"


@pytest.mark.parametrize(("image", "chosen"), [("role=ci", 62), ("runner", 62), (61, 61)])
async def test_the_newest_finished_snapshot_is_taken(harness, cloud, image, chosen):
    same = {"labels": {"role": "ci"}, "description": "runner"}
    cloud.things["images"] += [
        *(shapes.image(number) for number in range(100, 160)),
        shapes.image(62, created=LATER, **same),
        shapes.image(61, **same),
        shapes.image(63, created=LATER, status="creating", **same),
        shapes.image(64, created=LATER, architecture="arm", **same),
    ]
    machine = await harness.create(harness.with_keys(image=image))
    assert cloud.server(machine.id)["image"]["id"] == chosen


async def test_a_snapshot_that_was_replaced_fails_one_create(harness, cloud):
    cloud.things["images"].append(shapes.image(61, description="runner"))
    provider = harness.with_keys(image="runner")
    await harness.create(provider)
    cloud.things["images"][-1] = shapes.image(62, description="runner")
    with pytest.raises(Misconfigured, match="field 'image'"):
        await harness.create(provider)
    assert cloud.server((await harness.create(provider)).id)["image"]["id"] == 62


async def test_what_is_sold_out_is_passed_over_at_once_and_then_tried_last(harness, cloud):
    provider = harness.with_keys(server_types="cx23, cax11", locations="ash, fsn1, nbg1")
    cloud.sold_out = {("cx23", "fsn1"), ("cx23", "nbg1")}
    for _ in range(2):
        body = cloud.bodies[(await harness.create(provider)).id]
        assert (body["server_type"], body["location"], body["image"]) == ("cax11", "fsn1", "12")
    assert cloud.requests.count("POST /servers") == 3 + 1
    cloud.sold_out |= {("cax11", "fsn1"), ("cax11", "nbg1")}
    with pytest.raises(NoCapacity, match=r"sold out: cx23 in fsn1, .*error during placement"):
        await harness.create(provider)
    assert len(cloud.servers) == 2


async def test_a_limit_of_the_account_is_named_and_no_other_place_is_tried(harness, cloud):
    cloud.server_limit = 0
    with pytest.raises(NoCapacity, match="primary_ip_limit"):
        await harness.create(harness.with_keys(locations="fsn1, nbg1"))
    assert cloud.requests.count("POST /servers") == 1


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("placement_error", NoCapacity),
        ("maintenance", Unavailable),
        ("conflict", Unavailable),
        ("forbidden", Misconfigured),
        ("not_found", Misconfigured),
        ("uniqueness_error", OutcomeUnknown),
        ("server_error", OutcomeUnknown),
        ("timeout", OutcomeUnknown),
    ],
)
async def test_a_refused_create_is_read_by_its_code_and_not_repeated(harness, cloud, code, kind):
    cloud.refusals["POST"].append(code)
    with pytest.raises(kind, match=code):
        keys = {"firewalls": "closed", "ssh_keys": "Admins", "locations": "fsn1"}
        await harness.create(harness.with_keys(**keys))
    assert cloud.requests.count("POST /servers") == 1


async def test_a_create_whose_reply_is_lost_is_found_and_is_not_stopped_before_its_start(
    harness, cloud
):
    provider, cloud.loses_replies = harness.with_keys(locations="fsn1, nbg1"), True
    with pytest.raises(OutcomeUnknown):
        await provider.create(request := harness.request(provider))
    cloud.step()
    (server,) = cloud.servers
    seen = await provider.get(MachineRef(request.id))
    assert (server["status"], seen.power, seen.ref) == ("off", Power.STARTING, str(server["id"]))


async def test_a_new_server_is_starting_until_it_runs_and_stopped_once_it_is_off(harness, cloud):
    machine, powers = await harness.create(provider := harness.provider()), []
    for change in (*[cloud.step] * 3, lambda: cloud.server(machine.id).update(status="off")):
        change()
        (seen,) = await provider.list()
        assert await provider.get(machine) == seen
        powers.append(seen.power)
        assert seen.final == (seen.power is Power.STOPPED)
    assert powers == ["starting", "starting", "running", "stopped"]


@pytest.mark.parametrize(
    ("command", "code", "power", "next_place"),
    [
        ("create_server", "resource_unavailable", Power.NO_CAPACITY, "nbg1"),
        ("start_server", "action_failed", Power.BROKEN, "fsn1"),
    ],
)
async def test_a_create_that_fails_later_tells_its_cause(
    harness, cloud, command, code, power, next_place
):
    machine = await harness.create(provider := harness.with_keys(locations="fsn1, nbg1"))
    cloud.failing[command] = code
    cloud.settle()
    (seen,) = await provider.list()
    assert await provider.get(machine) == seen
    assert (seen.power, seen.detail) == (power, f"{command} failed: {code}: it went wrong")
    assert await provider.delete(machine)
    assert (await provider.list(), cloud.servers) == ((), [])
    assert cloud.bodies[(await harness.create(provider)).id]["location"] == next_place


async def test_a_fleet_is_watched_by_the_page(harness, cloud):
    provider = harness.provider()
    await asyncio.gather(*(harness.create(provider) for _ in range(120)))
    assert len(cloud.requests) == 120 + 3 + 2 * 3  # type, location and image; firewall and key
    cloud.settle()
    for calls in (240 // 25 + 1 + 3, 3):  # their actions are read until they are over
        cloud.requests.clear()
        assert [seen.power for seen in await provider.list()] == [Power.RUNNING] * 120
        assert len(cloud.requests) == calls


async def test_creates_leave_the_last_requests_for_deletes(harness, cloud):
    machine = await harness.running(provider := harness.provider())
    cloud.remaining = 3
    await provider.get(machine)
    with pytest.raises(Throttled) as raised:
        await harness.create(provider)
    assert 100 < raised.value.retry_after <= 198
    assert await provider.delete(machine) and await provider.list() == ()
    with pytest.raises(Throttled) as raised:
        await provider.list()
    assert raised.value.retry_after == 10, "and not until RateLimit-Reset"
    cloud.remaining = 3600
    await provider.list()
    await harness.create(provider)


async def test_a_server_that_cannot_be_deleted_is_not_called_gone(harness, cloud):
    machine = await harness.create(provider := harness.provider())
    with pytest.raises(Unavailable, match="locked"):
        await provider.delete(machine)
    cloud.settle()
    cloud.server(machine.id)["protection"]["delete"] = True
    with pytest.raises(Misconfigured, match="delete protected"):
        await provider.delete(machine)
    astray = harness.with_keys(endpoint=harness.config["endpoint"] + "/behind/a/proxy")
    for call in (astray.get, astray.delete):
        with pytest.raises(Unavailable, match="404"):
            await call(machine)


async def test_a_server_that_returns_under_the_same_name_is_not_ours(harness, cloud):
    machine = await harness.running(provider := harness.provider())
    cloud.server(machine.id).update(id=7, labels={})
    for either in (machine, MachineRef(machine.id)):
        assert await provider.get(either) is None
        await provider.delete(either)
    assert len(cloud.servers) == 1


async def test_large_boot_data_is_packed_as_cloud_init_unpacks_it_or_is_refused(harness, cloud):
    own = "#cloud-config\n" + "# a comment\n" * 4000
    machine = await harness.create(harness.with_keys(user_data=own))
    sent = base64.b64decode(cloud.bodies[machine.id]["user_data"], validate=True)
    assert gzip.decompress(sent) == user_data(STAYS, own)
    provider = harness.with_keys(
        user_data=f"#!/bin/sh\n# {random.Random(1).randbytes(25000).hex()}"
    )
    with pytest.raises(Misconfigured, match="when compressed, and 24576 fit"):
        provider.validate(harness.request(provider))


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"token": "a-wrong-token"}, "401 unauthorized"),
        ({"token": READ_ONLY_TOKEN}, "401 token_readonly"),
        ({"image": None}, "set `image`"),
        ({"image": "debian-14"}, 'pool small: no image "debian-14"; did you mean "debian-13"?'),
        ({"image": 99}, 'no image "99"'),
        ({"image": "role=none"}, 'no image "role=none"'),
        ({"image": "big"}, "needs a disk of 160 GB, and cx23 has 40"),
        ({"image": "big", "server_types": "cax11"}, "is not for arm server types"),
        ({"server_types": "cx32"}, 'no server type "cx32"; did you mean'),
        ({"server_types": "cx22"}, "cx22 is not sold in any place"),
        ({"locations": "ash"}, "cx23 is not sold in ash"),
        ({"locations": "fsn"}, 'no location "fsn"; did you mean "fsn1"?'),
        ({"ssh_keys": "mine"}, 'no ssh key "mine"'),
        ({"firewalls": "open"}, 'no firewall "open"'),
        ({"ipv4": False, "ipv6": False}, "needs `networks`"),
    ],
)
async def test_check_names_what_is_wrong_and_makes_nothing(harness, cloud, keys, problem):
    cloud.things["images"].append(shapes.image(61, description="big", disk_size=160))
    with pytest.raises(Misconfigured) as raised:
        await harness.with_keys(**keys).check()
    assert problem in str(raised.value) and TOKEN not in str(raised.value)
    assert cloud.servers == []


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"labels": {"hostler/machine": "x"}}, "cannot begin with"),
        ({"labels": {"team": "a,b"}}, "up to 63 letters"),
        ({"create_options": {"start_after_create": False}}, "cannot set start_after_create"),
        ({"create_options": {"size": float("nan")}}, "that JSON lacks"),
    ],
)
def test_keys_that_would_lose_a_server_or_be_refused_are_errors(harness, keys, problem):
    with pytest.raises(ValidationError, match=problem):
        harness.with_keys(**keys)


@pytest.mark.parametrize("script", [STAYS, EXITS], ids=["running", "halted"])
async def test_a_rebuilt_server_is_the_new_machine_with_its_own_boot_data(harness, cloud, script):
    provider = harness.with_keys(server_types="cx23, cax11", locations="fsn1")
    cloud.sold_out.add(("cx23", "fsn1"))
    old = await harness.create(provider, script)
    cloud.settle()
    request = harness.request(provider, "echo next\n")
    await provider.rebuild(old.ref, request)
    sent = {"image": "12", "user_data": user_data("echo next\n", None).decode()}
    assert (cloud.rebuilds, cloud.rebuilt_while) == ({request.id: sent}, ["off"])
    new = MachineRef(request.id, request.pool, old.ref)
    assert (await provider.get(new)).power is not Power.STOPPED
    await harness.reaches(provider, new, Power.RUNNING)
    await harness.lists(provider, new)


async def test_a_server_whose_rebuild_fails_is_deleted_by_its_ref(harness, cloud):
    provider = harness.provider()
    for failure in ("before the new labels", "in the action"):
        old, request = await harness.running(provider), harness.request(provider)
        if failure == "in the action":
            cloud.failing["rebuild_server"] = "action_failed"
        else:
            cloud.refusals["PUT"].append("server_error")
        with pytest.raises(OutcomeUnknown, match=r"server_error|rebuild_server failed"):
            await provider.rebuild(old.ref, request)
        assert await provider.delete(MachineRef(request.id, request.pool, old.ref))
        assert not cloud.servers


async def test_an_image_is_built_only_on_the_type_with_the_smallest_disk(harness, cloud):
    provider = harness.with_keys(server_types="cpx32, cx23", locations="fsn1")
    machine = await harness.create(provider, for_image=True)
    assert cloud.bodies[machine.id]["server_type"] == "cx23"
    cloud.sold_out.add(("cx23", "fsn1"))
    with pytest.raises(NoCapacity):
        await harness.create(provider, for_image=True)


async def test_a_snapshot_outlasts_its_server_and_only_its_owner_deletes_it(harness, cloud):
    baker, runner = harness.provider("baker"), harness.provider()
    machine = await harness.create(baker, EXITS)
    cloud.frozen = True
    saving = asyncio.create_task(baker.save_image(machine, "first"))
    (unfinished,) = await until(baker.list_images)
    assert not await baker.delete_image(unfinished)
    cloud.step()
    assert await saving == unfinished and not await runner.list_images()
    await harness.remove(baker, machine)
    request = replace(harness.request(runner), image=unfinished.id)
    await runner.create(request)
    assert cloud.bodies[request.id]["image"] == unfinished.id
    assert cloud.bodies[(await harness.create(runner)).id]["image"] == "11"
    assert await runner.delete_image(unfinished) and await baker.list_images()
    assert await baker.delete_image(unfinished) and not await baker.list_images()


async def test_with_no_locations_those_of_one_zone_are_tried_with_stock_first(harness, cloud):
    provider = harness.with_keys(server_types="cpx32")
    cloud.things["server_types"][1]["locations"][0]["available"] = False
    assert cloud.bodies[(await harness.create(provider)).id]["location"] == "nbg1"
    cloud.sold_out.add(("cpx32", "nbg1"))
    assert cloud.bodies[(await harness.create(provider)).id]["location"] == "fsn1"
    cloud.sold_out.add(("cpx32", "fsn1"))
    with pytest.raises(NoCapacity, match="sold out: cpx32 in nbg1, cpx32 in fsn1;"):
        await harness.create(provider)
    cloud.things["networks"][0]["subnets"] = [{"type": "cloud", "network_zone": "us-east"}]
    machine = await harness.create(harness.having(networks="builds"))
    assert cloud.bodies[machine.id]["location"] == "ash"
