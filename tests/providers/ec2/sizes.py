"""Instance types, shapes and prices."""

from dataclasses import replace
from math import inf

import pytest

from hostler.core.sizes import Size
from hostler.errors import Misconfigured, NoCapacity
from hostler.providers.ec2 import provider
from tests.services.ec2 import ARM, NEW, OLD

LARGE = Size("m5.large", 2, 8, arch="x64", price=0.107)
COMPUTE = Size("c5.xlarge", 4, 8, arch="x64", price=0.192)
XLARGE = Size("m5.xlarge", 4, 16, arch="x64", price=0.214)
GRAVITON = Size("c6g.large", 2, 4, arch="arm64", price=0.073)
SOLD_OUT = "InsufficientInstanceCapacity"


def on_spot(size, price=None):
    return size._replace(spot=True, price=price)


async def names_in(box):
    return {each.name for each in (await box.catalog("small")).types}


class Sizes:
    @pytest.fixture(autouse=True)
    def _patient(self, monkeypatch):
        monkeypatch.setattr(provider, "PRICE_PATIENCE", 60)

    async def test_the_usual_types_are_recent_virtual_and_have_no_odd_accelerator(self, aws):
        catalog = await aws.having(image="ci-*", instance_types="t3.small").catalog("small")
        types = {each.name: each for each in catalog.types}
        for size in (LARGE, COMPUTE, GRAVITON):
            assert types[size.name] == size._replace(disk=inf)
        assert (types["g4dn.12xlarge"].gpu, types["c5.large"].price) == (4, None)
        assert catalog.default == types["t3.small"]._replace(disk=0)
        unusual = {"t3.large", "m5.metal", "m3.large", "inf1.xlarge", "g6f.large", "i3.large"}
        assert not unusual & types.keys()

    async def test_named_types_replace_the_usual_ones_if_the_image_has_their_architecture(
        self, aws
    ):
        patterns = ["T3.x*", "c6g.large", "inf1.*", "m5.metal"]
        assert await names_in(aws.having(shape_types=patterns)) == {"m5.large", "t3.xlarge"}
        assert await names_in(aws.having(shape_types=[])) == {"m5.large"}

    async def test_a_public_parameter_has_a_twin_for_the_other_architecture(self, aws, region):
        path = "/aws/service/debian/release/13/latest/"
        region.parameters = {f"{path}amd64": NEW, f"{path}arm64": ARM}
        box = aws.having(image=f"ssm:{path}amd64", shape_types="c6g.large")
        assert await names_in(box) == {"m5.large", "c6g.large"}
        machine, size = await aws.shaped(box, GRAVITON)
        assert (region.instances[machine.ref].choice["ImageId"], size) == (ARM, GRAVITON)

    async def test_the_catalogue_has_the_types_and_spot_prices_of_the_pools_zones(
        self, aws, region, subnets
    ):
        region.not_offered = {"c5.xlarge"}
        keys = {"subnets": subnets[2], "shape_types": "c5.xlarge"}
        box = aws.with_keys({"shape_keys": ("spot",)}, **keys)
        whole = LARGE._replace(disk=inf)
        assert (await box.catalog("small")).types == (whole, on_spot(whole, 0.06))
        assert not box.traits.can_suspend

    async def test_a_policy_from_before_prices_loses_only_the_prices(self, aws, region, subnets):
        region.allowed -= {
            "pricing:GetProducts",
            "ec2:DescribeSpotPriceHistory",
            "ec2:DescribeInstanceTypeOfferings",
        }
        box = aws.having(subnets=subnets, shape_types=[], market="spot-first")
        assert [each.price for each in (await box.catalog("small")).types] == [None, None]
        for _ in range(2):
            assert (await aws.shaped(box))[1] == on_spot(LARGE)
        assert len(region.sent("DescribeSpotPriceHistory")) == 1
        region.allowed.remove("ec2:DescribeInstanceTypes")
        with pytest.raises(Misconfigured, match="DescribeInstanceTypes"):
            await box.catalog("small")

    async def test_an_instance_with_no_shape_has_the_type_and_price_that_it_got(
        self, aws, region, subnets
    ):
        region.sold_out = lambda _, choice: choice["InstanceType"] == "m5.large" and SOLD_OUT
        box = aws.having(instance_types="m5.large, c5.xlarge")
        assert [(await aws.shaped(box))[1] for _ in range(2)] == [COMPUTE] * 2
        assert len(region.sent("GetProducts")) == 2  # one for each type
        region.sold_out = lambda _, choice: choice["SubnetId"] != subnets[2] and SOLD_OUT
        box = aws.having(market="spot-only", subnets=subnets)
        assert (await aws.shaped(box))[1] == on_spot(LARGE, 0.06)

    async def test_a_price_list_that_hangs_holds_up_no_create(self, aws, region, monkeypatch):
        monkeypatch.setattr(provider, "PRICE_PATIENCE", 0.1)
        region.has_prices.clear()
        assert (await aws.shaped(box := aws.provider()))[1] == LARGE._replace(price=None)
        region.has_prices.set()
        monkeypatch.setattr(provider, "PRICE_PATIENCE", 60)
        assert (await aws.shaped(box))[1] == LARGE
        assert len(region.sent("GetProducts")) == 1

    async def test_a_shape_gets_its_next_type_its_disk_and_its_image_from_one_fleet(
        self, aws, region
    ):
        region.sold_out = lambda _, choice: choice["InstanceType"] == "c5.xlarge" and SOLD_OUT
        box = aws.having(market="spot-first")
        for disk in (99.5, 200):
            sizes = COMPUTE._replace(disk=disk), XLARGE._replace(disk=disk)
            machine, size = await aws.shaped(box, *sizes, image=OLD)
            assert size == sizes[1]
        first, second = region.instances.values()
        assert {
            "InstanceType": "m5.xlarge",
            "ImageId": OLD,
            "BlockDeviceMapping.1.Ebs.VolumeSize": "100",
            "BlockDeviceMapping.1.Ebs.Encrypted": "true",
            "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
        }.items() <= first.choice.items()
        assert (first.market, second) == ("on-demand", region.instances[machine.ref])
        assert (len(region.sent("CreateFleet")), len(region.sent("CreateLaunchTemplate"))) == (2, 1)

    async def test_a_spot_shape_falls_back_alone_and_a_steady_one_skips_spot(self, aws, region):
        def sold_out(market, choice):
            return (market, choice["InstanceType"]) == ("spot", "m5.xlarge") and SOLD_OUT

        region.sold_out, box = sold_out, aws.provider()
        assert (await aws.shaped(box, on_spot(XLARGE, 0.01)))[1] == XLARGE
        assert (await aws.shaped(box, on_spot(COMPUTE)))[1] == on_spot(COMPUTE, 0.08)
        steady = replace(aws.request(box), sizes=(on_spot(COMPUTE),), steady=True)
        assert (await box.create(steady)).size == COMPUTE
        with pytest.raises(NoCapacity):
            await aws.shaped(aws.having(market="spot-only"), on_spot(XLARGE))
        markets = [each.market for each in region.instances.values()]
        assert markets == ["on-demand", "spot", "on-demand"]

    async def test_check_names_a_shapes_image_that_no_architecture_has(self, aws):
        await aws.with_keys({"shape_images": (OLD, ARM)}).check()
        with pytest.raises(Misconfigured, match='no image named "lost-'):
            await aws.with_keys({"shape_images": ("lost-*",)}).check()
