"""Baked AMIs and their snapshots."""

import asyncio
from dataclasses import replace

import pytest

from hostler.baking.build import baking_as
from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, OutcomeUnknown, Unavailable
from tests.providers.ec2.region import HANG_UP
from tests.providers.ec2.wire import Refusal
from tests.services.ec2 import NEW
from tests.support import until


async def halted(aws, box):
    request = replace(aws.request(box), for_image=True)
    machine = MachineRef(request.id, request.pool, (await box.create(request)).ref)
    await aws.region.halt(machine.ref)
    await aws.reaches(box, machine, Power.STOPPED)
    return machine


def snapshots_of(aws):
    ours = [{"Name": "tag:hostler:installation", "Values": [aws.installation.name]}]
    return aws.region.moto.ec2.describe_snapshots(Filters=ours)["Snapshots"]


class SavedImages:
    async def test_an_on_demand_instance_stops_and_its_tagged_image_boots_the_next(
        self, aws, region
    ):
        box = aws.having(market="spot-only", tags={"team": "ci"})
        machine = await halted(aws, box)
        builder = region.instances[machine.ref]
        assert (builder.market, builder.state) == ("on-demand", "stopped")
        image = await box.save_image(machine, machine.id)
        await aws.remove(box, machine)
        (snapshot,) = snapshots_of(aws)
        assert {"Key": "team", "Value": "ci"} in snapshot["Tags"]
        ref = (await box.create(replace(aws.request(box), image=image.id))).ref
        assert region.instances[ref].choice["ImageId"] == image.id
        await region.halt(ref)
        assert region.instances[ref].state == "terminated"
        assert region.instances[(await aws.create(box)).ref].choice["ImageId"] == NEW
        with pytest.raises(Misconfigured, match="no image named"):
            await aws.having(image=f"{aws.installation.name}-*").check()
        stranger = aws.provider("another")
        assert await stranger.delete_image(image) and await box.list_images() == [image]
        assert await box.delete_image(image)
        assert (await box.list_images(), snapshots_of(aws)) == ([], [])

    async def test_saving_waits_for_the_stop_and_for_the_image(self, aws, region):
        box = aws.provider()
        machine = await halted(aws, box)
        region.instances[machine.ref].made_at -= 3600
        region.lag, region.image_state = 3600, "pending"
        saving = asyncio.create_task(box.save_image(machine, machine.id))
        await until(lambda: region.sent("StopInstances") or saving.done())
        region.lag = 0
        (unfinished,) = await until(box.list_images, "the image to show")
        region.troubles["DescribeImages"] = [Refusal("Unavailable", status=503)]
        await until(lambda: not region.troubles["DescribeImages"] or saving.done())
        assert not saving.done()
        region.image_state = "available"
        assert await saving == unfinished

    async def test_a_lost_reply_makes_no_second_image_and_a_failed_one_is_listed(self, aws, region):
        box = aws.provider()
        machine = await halted(aws, box)
        region.troubles["CreateImage"], region.image_state = [HANG_UP], "failed"
        with pytest.raises(OutcomeUnknown):
            await box.save_image(machine, machine.id)
        with pytest.raises(Unavailable, match="could not make the image"):
            await box.save_image(machine, machine.id)
        assert [image.name for image in await box.list_images()] == [machine.id]
        assert len(region.images) == 1

    async def test_a_snapshot_that_outlasts_its_image_is_listed_under_another_name(
        self, aws, region
    ):
        box = aws.provider()
        machine = await halted(aws, box)
        image = await box.save_image(machine, machine.id)
        region.troubles["DeleteSnapshot"] = [Refusal("InvalidSnapshot.InUse")]
        assert not await box.delete_image(image)
        (left,) = await box.list_images()
        assert left.name.startswith(f"{image.name}-")
        assert await box.delete_image(left) and snapshots_of(aws) == []

    async def test_the_manuals_policies_accept_the_tag_of_a_build(self, aws, region):
        name = baking_as(replace(aws.installation, name="hostler")).name
        assert region.installations and all(name in each for each in region.installations)
