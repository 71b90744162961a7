"""Servers admit nothing, and have no root password."""

import asyncio

import pytest

from hostler.errors import Misconfigured, OutcomeUnknown, Refused
from tests.providers.hetzner import shapes


def firewall_of(cloud, machine):
    (attached,) = cloud.bodies[machine.id]["firewalls"]
    return next(each for each in cloud.things["firewalls"] if each["id"] == attached["firewall"])


async def test_a_server_admits_nothing_and_gets_no_root_password_by_default(harness, cloud):
    await (provider := harness.provider()).check()
    assert len(cloud.things["firewalls"]) == len(cloud.things["ssh_keys"]) == 1
    machine = await harness.running(provider)
    assert firewall_of(cloud, machine)["rules"] == []
    assert cloud.bodies[machine.id]["ssh_keys"] == [f"{harness.installation.name}-no-login"]
    with pytest.raises(Refused, match="add ssh_from = "):
        await provider.connect_info(machine)


@pytest.mark.parametrize(
    ("keys", "sources"),
    [
        ({"ssh_keys": "Admins"}, ["0.0.0.0/0", "::/0"]),
        ({"ssh_from": "192.0.2.7"}, ["192.0.2.7/32"]),
        ({"ssh_keys": "Admins", "ssh_from": []}, None),
    ],
)
async def test_port_22_opens_only_as_far_as_the_config_asks(harness, cloud, keys, sources):
    firewall = firewall_of(cloud, await harness.create(harness.with_keys(**keys)))
    assert firewall["rules"] == ([shapes.rule("in", "tcp", "22", sources)] if sources else [])


async def test_racing_providers_share_one_firewall_and_one_key(harness, cloud):
    made = await asyncio.gather(*(harness.create(harness.provider()) for _ in range(4)))
    assert cloud.requests.count("POST /firewalls") > 1
    assert len({firewall_of(cloud, machine)["id"] for machine in made}) == 1
    assert len(cloud.things["firewalls"]) == len(cloud.things["ssh_keys"]) == 2


async def test_a_firewall_whose_reply_was_lost_is_found(harness, cloud):
    cloud.loses_replies = True
    with pytest.raises(OutcomeUnknown, match=r"POST \S+/servers"):
        await harness.create(harness.provider())
    (body,) = cloud.bodies.values()
    assert body["firewalls"] == [{"firewall": cloud.things["firewalls"][1]["id"]}]


async def test_our_firewall_is_made_again_if_deleted_and_not_used_if_opened(harness, cloud):
    provider = harness.provider()
    cloud.things["firewalls"].remove(firewall_of(cloud, await harness.create(provider)))
    with pytest.raises(Misconfigured, match="field 'firewalls'"):
        await harness.create(provider)
    firewall = firewall_of(cloud, await harness.create(provider))
    firewall["rules"].append(shapes.rule("in", "tcp", "22", ["0.0.0.0/0"]))
    for attempt in (provider.check, lambda: harness.create(harness.provider())):
        with pytest.raises(Misconfigured, match="inbound rule that hostler did not add"):
            await attempt()


async def test_a_server_with_no_public_address_gets_no_firewall(harness, cloud):
    provider = harness.with_keys(ipv4=False, ipv6=False, networks="builds")
    machine = await harness.running(provider)
    assert "firewalls" not in cloud.bodies[machine.id]
    assert (await provider.connect_info(machine)).address == "10.0.0.2"


async def test_its_own_firewall_and_key_can_be_deleted_and_no_others(harness, cloud):
    before = [list(cloud.things[kind]) for kind in ("firewalls", "ssh_keys")]
    await harness.create(provider := harness.provider())
    made = await provider.resources()
    assert [each.kind for each in made] == ["firewall", "SSH key"]
    assert all([await each.delete() for each in (*made, *made)])
    assert [cloud.things[kind] for kind in ("firewalls", "ssh_keys")] == before
