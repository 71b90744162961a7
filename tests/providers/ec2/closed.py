"""Instances admit nothing, and their jobs get no role and no boot data."""

import asyncio
import email
import secrets
import time
from dataclasses import replace

import pytest

from hostler.errors import Misconfigured, Refused, Unavailable
from hostler.providers.ec2.config import InstanceOptions
from tests.providers.ec2.region import HANG_UP
from tests.services.ec2 import REGION

PROFILE = "LaunchTemplateData.IamInstanceProfile.Name"
HOPS = "LaunchTemplateData.MetadataOptions.HttpPutResponseHopLimit"


def has_rule(instance):
    ours = email.message_from_bytes(instance.user_data).get_payload()[-1]
    return b"rule add" in ours.get_payload(decode=True)


def groups_of(aws, machine):
    template = aws.region.instances[machine.ref].template
    ids = [value for key, value in template.items() if ".SecurityGroupId." in key]
    return [aws.region.moto.ec2.describe_security_groups(GroupIds=[each]) for each in ids]


def group_of(aws, machine):
    (reply,) = groups_of(aws, machine)
    return reply["SecurityGroups"][0]


def admitted(group):
    return {
        (rule["FromPort"], rule["ToPort"], each.get("CidrIp") or each["CidrIpv6"])
        for rule in group["IpPermissions"]
        for each in (*rule["IpRanges"], *rule["Ipv6Ranges"])
    }


class Closed:
    async def test_its_own_template_and_group_can_be_deleted(self, aws):
        await (box := aws.provider()).delete(await aws.create(box))
        made = await box.resources()
        assert [each.kind for each in made] == ["launch template", "security group"]
        assert all([await each.delete() for each in made]) and await box.resources() == []

    async def test_an_instance_admits_nothing_by_default(self, aws, moto):
        vpc = moto.ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
        place = {"VpcId": vpc, "CidrBlock": "10.1.0.0/24", "AvailabilityZone": f"{REGION}a"}
        subnet = moto.ec2.create_subnet(**place)["Subnet"]["SubnetId"]
        usual = await aws.create(box := aws.provider())
        elsewhere = await aws.create(aws.having(subnets=subnet))
        groups = group_of(aws, usual), group_of(aws, elsewhere)
        assert [group["IpPermissions"] for group in groups] == [[], []]
        assert groups[0]["VpcId"] != groups[1]["VpcId"] == vpc and groups[0]["IpPermissionsEgress"]
        with pytest.raises(Refused, match=r"add ssh_from = .* to \[pools.small.provider."):
            await box.connect_info(usual)

    async def test_no_interface_is_left_to_the_default_group(self, aws):
        interfaces = {"NetworkInterfaces": [{"DeviceIndex": 0}, {"DeviceIndex": 1}]}
        first, second = groups_of(aws, await aws.create(aws.having(template_options=interfaces)))
        assert first["SecurityGroups"] == second["SecurityGroups"]

    async def test_port_22_opens_only_as_far_as_the_config_asks(self, aws):
        for keys, sources in (
            ({"ssh_from": "192.0.2.7, 2001:DB8::/32"}, {"192.0.2.7/32", "2001:db8::/32"}),
            ({"key_name": "ci"}, {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"}),
            ({"key_name": "ci", "ssh_from": []}, set()),
        ):
            group = group_of(aws, await aws.create(aws.having(**keys)))
            assert admitted(group) == {(22, 22, source) for source in sources}

    async def test_racing_providers_and_a_lost_reply_make_one_whole_group(self, aws, region):
        keys = {"ssh_from": "192.0.2.0/25, 198.51.100.0/24"}
        region.troubles["AuthorizeSecurityGroupIngress"] = [HANG_UP]
        racing = (aws.create(aws.having(**keys)) for _ in range(3))
        made = await asyncio.gather(*racing, return_exceptions=True)
        (failed,) = (each for each in made if isinstance(each, Exception))
        assert isinstance(failed, Unavailable)
        made[made.index(failed)] = await aws.create(aws.having(**keys))
        groups = [group_of(aws, machine) for machine in made]
        assert len({group["GroupId"] for group in groups}) == 1 and len(admitted(groups[0])) == 2

    async def test_our_group_is_not_used_once_somebody_has_opened_it(self, aws, moto):
        group = group_of(aws, await aws.create(aws.provider()))
        rule = {"IpProtocol": "tcp", "FromPort": 5432, "ToPort": 5432, "CidrIp": "0.0.0.0/0"}
        moto.ec2.authorize_security_group_ingress(GroupId=group["GroupId"], **rule)
        for attempt in (aws.provider().check, lambda: aws.create(aws.provider())):
            with pytest.raises(Misconfigured, match="inbound rule that hostler did not add"):
                await attempt()

    async def test_a_lacking_permission_is_named_and_a_group_of_ones_own_needs_none(
        self, aws, region, moto
    ):
        await aws.provider().check()
        assert region.sent("CreateSecurityGroup") == []
        for action in ("ec2:AuthorizeSecurityGroupIngress", "ec2:CreateSecurityGroup"):
            region.allowed.remove(action)
            with pytest.raises(Misconfigured, match=f"{action} .*`security_groups`"):
                await aws.create(aws.having(ssh_from=f"192.0.2.{len(action)}"))
        with pytest.raises(Misconfigured, match="ec2:CreateSecurityGroup"):
            await aws.provider().check()
        own = moto.ec2.create_security_group(GroupName=secrets.token_hex(4), Description="ci")
        machine = await aws.create(box := aws.having(security_groups=own["GroupId"]))
        assert group_of(aws, machine)["GroupId"] == own["GroupId"]
        region.allowed.remove("ec2:ModifyInstanceMetadataOptions")
        with pytest.raises(Misconfigured, match="ec2:ModifyInstanceMetadataOptions"):
            await box.check()

    async def test_a_launch_templates_role_is_not_brought_along_unasked(self, aws, region, moto):
        name, data = secrets.token_hex(4), {"IamInstanceProfile": {"Name": "admin"}}
        moto.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
        with pytest.raises(Misconfigured, match=r"launch template .* metadata_for_jobs = true"):
            await aws.create(aws.having(launch_template=name))
        for granted, role in ((False, None), (True, "admin")):
            machine = await aws.create(aws.having(launch_template=name, metadata_for_jobs=granted))
            assert region.instances[machine.ref].template.get(PROFILE) == role

    async def test_a_pool_that_names_a_role_keeps_its_metadata_service(self, aws, region):
        aws.pool = replace(aws.pool, options=InstanceOptions(instance_profile="ci"))
        machine = await aws.create(box := aws.provider())
        await box.close_metadata(machine)
        instance = region.instances[machine.ref]
        assert (instance.template[PROFILE], instance.endpoint) == ("ci", "enabled")
        assert HOPS not in instance.template and not has_rule(instance)

    async def test_the_metadata_service_is_off_except_while_an_instance_boots(self, aws, region):
        machine = await aws.running(box := aws.provider())
        instance = region.instances[machine.ref]
        assert instance.template[HOPS] == "1" and has_rule(instance)
        instance.made_at -= 1
        instance.changed_at -= 1
        region.lag = 0.6
        await box.close_metadata(machine)
        assert instance.endpoint == "disabled", "and it has been applied:"
        assert time.monotonic() >= instance.endpoint_at + region.lag
        region.lag = 0
        await box.suspend(machine)
        await box.resume(machine)
        assert (instance.state, instance.endpoint) == ("running", "enabled")
