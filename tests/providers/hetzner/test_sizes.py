"""Server types and their prices, against the fake."""

from dataclasses import replace

import pytest

from hostler.core.sizes import Size
from hostler.errors import Misconfigured, NoCapacity
from tests.providers.hetzner import shapes

CX23 = Size("cx23", 2, 4, 40, "x64", price=0.01)
CPX32 = Size("cpx32", 4, 8, 160, "x64", price=0.02)
CAX11 = Size("cax11", 2, 4, 40, "arm64", price=0.03)


async def types_of(provider):
    return (await provider.catalog("small")).types


async def test_the_catalogue_has_what_the_pools_locations_still_sell_at_their_prices(harness):
    catalog = await harness.with_keys(server_types="cpx32").catalog("small")
    assert (catalog.default, catalog.types) == (CPX32, (CPX32, CX23, CAX11))
    assert await types_of(harness.with_keys(shape_types="CA*")) == (CPX32, CAX11)
    assert await types_of(harness.with_keys(locations="ash")) == (CPX32._replace(price=0.04),)


async def test_the_catalogue_leaves_out_types_that_the_image_does_not_fit(harness, cloud):
    cloud.things["images"].append(shapes.image(61, description="large", disk_size=80))
    assert await types_of(harness.with_keys(image="large", server_types="cpx32")) == (CPX32,)


async def test_a_shape_falls_back_to_its_next_type_and_never_to_another(harness, cloud):
    provider = harness.with_keys(locations="fsn1, ash", server_types="cax11")
    cloud.sold_out = {("cx23", "fsn1"), ("cpx32", "fsn1")}
    machine, size = await harness.shaped(provider, CX23, CPX32)
    assert size == CPX32._replace(price=0.04) and list(cloud.bodies) == [machine.id]
    with pytest.raises(NoCapacity, match="sold out: cx23 in fsn1;"):
        await harness.shaped(provider, CX23)


async def test_further_shapes_cost_one_request_each(harness, cloud):
    await harness.shaped(provider := harness.provider(), CX23)
    cloud.requests.clear()
    for size in (CPX32, CAX11):
        await harness.shaped(provider, size)
    assert cloud.requests == ["POST /servers"] * 2


async def test_a_server_with_no_shape_has_its_price_unless_that_is_unreadable(harness, cloud):
    assert (await harness.shaped(harness.provider()))[1] == CX23
    cloud.things["server_types"][0]["prices"][0]["price_hourly"]["net"] = "on request"
    assert (await harness.shaped(harness.provider()))[1] == CX23._replace(price=None)


async def test_a_shaped_server_is_rebuilt_from_its_own_image_and_architecture(harness, cloud):
    cloud.things["images"].append(shapes.image(61, description="tools", architecture="arm"))
    machine, _ = await harness.shaped(provider := harness.provider(), CAX11, image="tools")
    cloud.settle()
    request = replace(harness.request(provider), sizes=(CAX11,), shape_image="tools")
    await provider.rebuild(machine.ref, request)
    assert cloud.bodies[machine.id]["image"] == cloud.rebuilds[request.id]["image"] == "61"
    with pytest.raises(Misconfigured, match="fits none of cx23"):
        await harness.shaped(provider, CX23, image="tools")


async def test_check_names_a_shapes_image_that_is_missing(harness):
    with pytest.raises(Misconfigured, match='no image "debian-31"'):
        await harness.with_keys({"shape_images": ("debian-13", "debian-31")}).check()
