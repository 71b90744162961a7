"""Against moto, behind the proxy, with only the actions of the manual's policy."""

import asyncio
import base64
import email
import gzip
import secrets
from dataclasses import replace

import pytest

from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, NoCapacity, OutcomeUnknown, Throttled, Unavailable
from hostler.providers.ec2.config import InstanceOptions
from hostler.testing.provider_conformance import ProviderConformance
from hostler.testing.provider_harness import SECRET
from tests.providers.ec2.closed import Closed
from tests.providers.ec2.region import HANG_UP, OF_WRITES
from tests.providers.ec2.saved_images import SavedImages
from tests.providers.ec2.sizes import Sizes
from tests.providers.ec2.stories import Stories
from tests.providers.ec2.wire import Refusal
from tests.providers.moving import is_refused, leave_a_machine, starts
from tests.services.ec2 import ACCOUNT, ARM, FOREIGN, NEW, OLD, REGION, STRANGER
from tests.support import until

pytestmark = pytest.mark.slow

SOLD_OUT = "InsufficientInstanceCapacity"
NO_ROLE = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
FOR_EVER = 3600


class TestConformance(ProviderConformance):
    test_watch_names_a_machine_that_stops = None

    @pytest.fixture
    def harness(self, aws):
        aws.config |= {"shape_types": "c5.*"}  # moto takes seconds to describe them all
        return aws

    async def test_the_boot_script_runs_unchanged(self, harness, provider, vms):
        harness.region.vms = vms
        await super().test_the_boot_script_runs_unchanged(harness, provider)


class TestClosed(Closed):
    pass


class TestSavedImages(SavedImages):
    pass


class TestSizes(Sizes):
    pass


class TestThroughHostler(Stories):
    """Collected here, so that one worker starts one moto."""


@pytest.fixture(scope="module")
def subnets(moto):
    """The first two are in one zone."""
    vpc = moto.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    made = (
        moto.ec2.create_subnet(
            VpcId=vpc, CidrBlock=f"10.0.{n}.0/24", AvailabilityZone=REGION + zone
        )
        for n, zone in enumerate("aab")
    )
    return [each["Subnet"]["SubnetId"] for each in made]


async def launched(aws, **keys):
    return aws.region.instances[(await aws.create(aws.having(**keys))).ref]


def parts(user_data):
    message = email.message_from_bytes(user_data)
    return [part.get_payload(decode=True).decode() for part in message.get_payload()]


def template_of(instance):
    return {key.removeprefix("LaunchTemplateData."): v for key, v in instance.template.items()}


async def test_an_instance_is_tagged_encrypted_and_locked_down_from_its_launch(aws, moto):
    group = moto.ec2.create_security_group(GroupName=secrets.token_hex(4), Description="ci")
    keys = {"instance_profile": "ci", "disk_size": "50g", "tags": {"team": "a&b <c>"}}
    keys["metadata_for_jobs"] = True
    instance = await launched(aws, security_groups=group["GroupId"], public_ip=False, **keys)
    assert {
        "MetadataOptions.HttpTokens": "required",
        "InstanceInitiatedShutdownBehavior": "terminate",
        "IamInstanceProfile.Name": "ci",
        "BlockDeviceMapping.1.Ebs.Encrypted": "true",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
        "BlockDeviceMapping.1.Ebs.VolumeSize": "50",
        "NetworkInterface.1.SecurityGroupId.1": group["GroupId"],
        "NetworkInterface.1.AssociatePublicIpAddress": "false",
    }.items() <= template_of(instance).items()
    assert SECRET in parts(instance.user_data)[-1] and "UserData" not in template_of(instance)
    (fleet,) = aws.region.sent("CreateFleet")
    tagged = {value for key, value in fleet.items() if key.endswith("ResourceType")}
    assert tagged == {"fleet", "instance", "volume", "network-interface"}  # as the policy demands
    for tag in ("hostler:installation", "a&b <c>"):
        assert list(fleet.values()).count(tag) == len(tagged)


async def test_an_image_is_found_by_parameter_or_as_the_newest_of_its_owners(aws, moto):
    moto.client("ssm").put_parameter(Name="/ci/image", Value=OLD, Type="String", Overwrite=True)
    for keys, image in (
        ({"image": "ssm:/ci/image"}, OLD),
        ({"image": "ci-*"}, NEW),
        ({"image": "ci-*", "instance_types": "c6g.large"}, ARM),
        ({"image": "ci-*", "image_owners": STRANGER}, FOREIGN),
    ):
        assert (await launched(aws, **keys)).choice["ImageId"] == image


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"access_key_id": "another"}, "does not accept the credentials"),
        ({"access_key_id": None, "secret_access_key": None}, "no AWS credentials"),
        ({"access_key_id": None, "secret_access_key": None, "profile": "ci"}, r"profile \(ci\)"),
        ({"region": None}, "set `region`"),
        ({"image": "ami-0123456789abcdef0"}, 'pool small: no image "ami-0123456789abcdef0"'),
        ({"image": "ci-9*"}, "no image named .* `image_owners`"),
        ({"image": "ssm:/nothing"}, '"/nothing" does not exist'),
        ({"image": ARM}, "is for arm64, and the instance types are x86_64"),
        ({"instance_types": "m5.large, c6g.large"}, "a pool of its own"),
        ({"instance_types": "m5.lagre"}, "m5.lagre"),
        ({"subnets": "subnet-0123"}, "subnet-0123"),
        ({"security_groups": "sg-0123"}, "sg-0123"),
        ({"launch_template": "nothing"}, 'launch template "nothing"'),
        ({"key_name": "mine"}, 'no key pair "mine"'),
        ({"instance_profile": "cj", "metadata_for_jobs": True}, r"\(cj\) for parameter iamInst"),
        ({"disk_size": "2g"}, "under the 15 GiB of the image"),
    ],
)
async def test_check_names_what_is_wrong(aws, keys, words):
    with pytest.raises(Misconfigured, match=words):
        await aws.having(**keys).check()


@pytest.mark.parametrize("action", ["CreateFleet", "CreateLaunchTemplate", "DescribeImages"])
async def test_check_makes_no_instance_and_names_a_lacking_permission(aws, region, action):
    box = aws.provider()
    await box.check()
    assert region.sent("CreateFleet") == []
    region.allowed.remove(f"ec2:{action}")
    with pytest.raises(Misconfigured, match=f"ec2:{action}") as raised:
        await box.check()
    assert len(str(raised.value)) < 200


@pytest.mark.parametrize("code", ["VPCIdNotSpecified", "InvalidParameterCombination", NO_ROLE])
async def test_check_accepts_only_a_dry_run_that_would_have_worked(aws, region, code):
    box = aws.having(market="spot-first", instance_profile="ci", metadata_for_jobs=True)
    region.troubles["CreateFleet"] = [Refusal("InvalidLaunchTemplateName.NotFoundException")]
    await box.check()
    region.troubles["CreateFleet"] = [None, Refusal(code)]
    with pytest.raises(Misconfigured, match=code):
        await box.check()


async def test_the_root_volume_has_30_gibibytes_unless_a_size_is_given(aws):
    size = "BlockDeviceMapping.1.Ebs.VolumeSize"
    assert template_of(await launched(aws))[size] == "30"
    own = {"BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 20}}]}
    assert template_of(await launched(aws, template_options=own))[size] == "20"


@pytest.mark.parametrize("code", [NO_ROLE, "InternalError"])
async def test_on_demand_takes_over_from_any_failure_of_spot_and_the_cause_is_told(
    aws, region, caplog, code
):
    region.sold_out = lambda market, _: market == "spot" and code
    assert (await launched(aws, market="spot-first")).market == "on-demand"
    assert code in caplog.text


async def test_a_users_launch_template_is_the_base_of_ours(aws, moto):
    own = "#cloud-config\npackages: [jq]\n"
    data = {
        "ImageId": OLD,
        "InstanceType": "c5.large",
        "KeyName": "theirs",
        "UserData": base64.b64encode(own.encode()).decode(),
        "MetadataOptions": {"HttpTokens": "optional", "HttpPutResponseHopLimit": 2},
        "DisableApiTermination": True,
        "DisableApiStop": True,  # which forbids a termination too
        "TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "k", "Value": "its"}]}],
    }
    name = secrets.token_hex(4)
    moto.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    instance = await launched(aws, launch_template=name, image=None, instance_types=[])
    assert (instance.choice["ImageId"], instance.choice["InstanceType"]) == (OLD, "c5.large")
    ours = template_of(instance)
    assert (ours["KeyName"], ours["MetadataOptions.HttpPutResponseHopLimit"]) == ("theirs", "1")
    assert ours["MetadataOptions.HttpTokens"] == "required"
    assert not {"DisableApiTermination", "DisableApiStop"} & ours.keys()
    theirs, boot = parts(instance.user_data)
    assert theirs == own and SECRET in boot
    assert "its" in aws.region.sent("CreateFleet")[0].values()


async def test_every_interface_that_is_made_for_an_instance_goes_with_it(aws):
    interfaces = [{"DeviceIndex": n, "DeleteOnTermination": False} for n in range(2)]
    ours = template_of(await launched(aws, template_options={"NetworkInterfaces": interfaces}))
    assert [ours[f"NetworkInterface.{n}.DeleteOnTermination"] for n in (1, 2)] == ["true"] * 2


async def test_a_pools_own_image_size_and_options_win(aws):
    options = InstanceOptions(template_options={"EbsOptimized": True}, market="spot-only")
    aws.pool = replace(aws.pool, image=OLD, size="C5.large, c5.large", options=options)
    instance = await launched(aws, template_options={"KeyName": "ci"})
    assert (instance.choice["ImageId"], instance.choice["InstanceType"]) == (OLD, "c5.large")
    assert {"EbsOptimized", "KeyName"} <= template_of(instance).keys()
    assert instance.market == "spot"


async def test_long_user_data_is_sent_compressed(aws):
    instance = await launched(aws, user_data="#!/bin/sh\n" + "echo again\n" * 3000)
    assert SECRET in parts(gzip.decompress(instance.user_data))[-1]


async def test_one_call_tries_each_type_and_zone_and_subnets_of_a_zone_take_turns(
    aws, region, subnets
):
    box = aws.having(instance_types="m5.large, c5.large", subnets=subnets)
    for number in range(8):
        await aws.create(box, id=f"machine-{number}")
    assert {each.choice["SubnetId"] for each in region.instances.values()} == set(subnets[:2])
    last = {"InstanceType": "c5.large", "SubnetId": subnets[2]}
    region.sold_out = lambda _, choice: not last.items() <= choice.items() and SOLD_OUT
    assert last.items() <= region.instances[(await aws.create(box)).ref].choice.items()
    assert len(region.sent("CreateFleet")) == 9 and len(region.sent("CreateLaunchTemplate")) == 1


async def test_spot_comes_first_except_for_a_rerun_and_on_demand_takes_over(aws, region):
    box = aws.having(market="spot-first")
    await aws.create(box)
    await box.create(replace(aws.request(box), steady=True))
    region.sold_out = lambda market, _: market == "spot" and SOLD_OUT
    await aws.create(box)
    await aws.create(box)
    assert [each.market for each in region.instances.values()] == ["spot"] + ["on-demand"] * 3
    assert len(region.sent("CreateFleet")) == 5  # the last did not try spot again
    assert not box.traits.can_suspend
    with pytest.raises(NoCapacity, match=SOLD_OUT):
        await aws.create(aws.having(market="spot-only"))


@pytest.mark.parametrize(
    ("codes", "kind"),
    [
        (["InvalidFleetConfiguration", SOLD_OUT], NoCapacity),
        (["VcpuLimitExceeded", "InsufficientFreeAddressesInSubnet"], NoCapacity),
        ([SOLD_OUT, "RequestLimitExceeded"], Throttled),
        (["UnauthorizedOperation"] * 2, Misconfigured),
        (["InternalError"] * 2, Unavailable),
        (["TargetCapacityLimitExceededException", "ResourceLimitExceeded"], NoCapacity),
    ],
)
async def test_a_fleet_with_no_instance_fails_by_its_gravest_error(aws, region, codes, kind):
    types = ["m5.large", "c5.large"]
    region.sold_out = lambda _, choice: codes[types.index(choice["InstanceType"])]
    with pytest.raises(kind):
        await aws.create(aws.having(instance_types=types))
    assert region.instances == {}


async def test_a_lost_reply_makes_no_second_instance(aws, region):
    box = aws.having(market="spot-first")
    region.troubles["CreateFleet"] = [HANG_UP]
    machine = await aws.create(box)
    assert list(region.instances) == [machine.ref]
    region.troubles["CreateFleet"] = [HANG_UP, Refusal(SOLD_OUT, status=500)]
    request = aws.request(box)
    with pytest.raises(OutcomeUnknown):
        await box.create(request)
    assert [each.market for each in region.instances.values()] == ["spot", "spot"]
    assert (await box.get(MachineRef(request.id))).ref == list(region.instances)[1]


async def test_a_throttled_create_is_sent_once(aws, region):
    region.troubles["CreateFleet"] = [Refusal("RequestLimitExceeded", status=503)]
    with pytest.raises(Throttled):
        await aws.create(aws.provider())
    assert len(region.sent("CreateFleet")) == 1


async def test_our_template_is_made_again_if_somebody_deletes_it(aws, region, moto):
    box = aws.provider()
    name = region.instances[(await aws.create(box)).ref].template["LaunchTemplateName"]
    moto.ec2.delete_launch_template(LaunchTemplateName=name)
    with pytest.raises(Unavailable):
        await aws.create(box)
    await aws.running(box)


async def test_an_instance_that_reads_do_not_show_yet_is_not_taken_for_deleted(aws, region):
    box, region.lag = aws.provider(), FOR_EVER
    machine = await aws.create(box)
    assert await box.get(machine) is None
    with pytest.raises(Unavailable):
        await box.delete(machine)
    region.lag = 0
    await aws.remove(box, machine)
    assert region.instances[machine.ref].state == "terminated"


async def test_suspend_returns_only_once_the_instance_can_be_started(aws, region):
    box = aws.provider()
    machine = await aws.running(box)
    region.instances[machine.ref].made_at -= FOR_EVER
    region.instances[machine.ref].changed_at -= FOR_EVER
    region.lag, reads = FOR_EVER, len(region.sent("DescribeInstances"))
    suspending = asyncio.create_task(box.suspend(machine))
    await until(lambda: len(region.sent("DescribeInstances")) > reads, "a look at it")
    with pytest.raises(Unavailable, match="IncorrectInstanceState"):
        await box.resume(machine)
    assert not suspending.done()
    region.lag = 0
    await suspending
    region.sold_out = lambda *_: SOLD_OUT
    with pytest.raises(NoCapacity):
        await box.resume(machine)


@pytest.mark.parametrize(
    ("reason", "power", "words"),
    [
        ("Server.SpotInstanceTermination", Power.STOPPED, "spot"),
        ("Server.InsufficientInstanceCapacity", Power.NO_CAPACITY, "Insufficient"),
        ("Client.InternalError", Power.BROKEN, "KMS key"),
        ("Client.UserInitiatedShutdown", Power.STOPPED, "from outside"),
    ],
)
async def test_an_instance_that_ends_by_itself_tells_why(aws, region, reason, power, words):
    box, region.nitro = aws.provider(), False
    machine = await aws.create(box)
    await region.end(machine.ref, reason)
    seen = await box.get(machine)
    assert seen.power is power and words in seen.detail
    assert await box.console(machine) == "Linux version"
    assert await box.delete(machine) and await box.get(machine) is None


async def test_a_notice_dooms_its_instance_and_an_unreadable_one_hides_no_machine(aws, region):
    box = aws.having(market="spot-only")
    noticed, other = await aws.create(box), await aws.create(box)
    region.instances[noticed.ref].noticed = True
    for _ in range(2):
        assert {s.id: s.doomed for s in await box.list()} == {noticed.id: True, other.id: False}
        region.allowed.discard("ec2:DescribeSpotInstanceRequests")


async def test_a_burst_stays_inside_the_limits_and_costs_calls_by_the_page(aws, region):
    box, region.page = aws.provider(), 25
    region.limit_scale = 2  # a busy host bunches requests up, so their times are the measure
    await aws.create(box)
    (began,) = (at for name, _, at in region.calls if name == "CreateLaunchTemplate")
    await asyncio.gather(*(aws.create(box) for _ in range(59)))
    burst, refill = OF_WRITES
    assert region.calls[-1][2] - began >= (60 - burst) / refill
    region.calls.clear()
    machines = [MachineRef(seen.id, ref=seen.ref) for seen in await box.list()]
    assert (len(machines), len(region.calls)) == (60, 3)
    assert all(await asyncio.gather(*map(box.get, machines)))
    assert len(region.calls) == 6
    await asyncio.gather(*map(box.delete, machines))
    assert len(region.calls) == 7


async def test_a_small_share_of_the_limits_still_deletes(aws, region):
    box, slow = aws.provider(), aws.having(request_share=0.01)
    machines = await asyncio.gather(*(aws.create(box) for _ in range(20)))
    await asyncio.gather(*map(slow.delete, machines), return_exceptions=True)
    assert [each.state for each in region.instances.values()].count("terminated") >= 9


async def test_one_unknown_instance_does_not_fail_the_others_of_its_batch(aws, region):
    box = aws.provider()
    machines = [await aws.create(box) for _ in range(3)]
    long_gone = MachineRef("long-gone", ref="i-0123456789abcdef0")
    assert await asyncio.gather(*map(box.delete, [long_gone, *machines])) == [True] + [False] * 3
    assert {each.state for each in region.instances.values()} == {"terminated"}


async def test_one_instance_outside_the_policy_does_not_keep_the_others_running(aws, region):
    box = aws.provider()
    machines = [await aws.create(box) for _ in range(3)]
    region.instances[machines[0].ref].tags.clear()
    refused, *others = await asyncio.gather(*map(box.delete, machines), return_exceptions=True)
    assert isinstance(refused, Misconfigured) and others == [False] * 2


async def test_another_region_from_the_environment_or_another_account_is_refused(
    region, tmp_path, monkeypatch
):
    keys = region.provider_config()
    monkeypatch.setenv("AWS_DEFAULT_REGION", keys.pop("region"))
    await leave_a_machine(tmp_path, keys)
    await starts(tmp_path, keys | {"secret_access_key": "a-rotated-secret"})
    region.account = STRANGER
    await is_refused(tmp_path, keys, f'account was "{ACCOUNT}" and is now "{STRANGER}"')
    region.account = ACCOUNT
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    await is_refused(tmp_path, keys, 'region was "eu-west-1" and is now "us-east-1"')


async def test_an_account_that_may_not_be_told_keeps_no_machine_from_being_made(aws, region):
    region.allowed.remove("ec2:DescribeSecurityGroups")
    assert await aws.provider().locate() == {"region": "eu-west-1", "account": ""}
