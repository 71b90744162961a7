"""What moto lacks of AWS's prices: the Price List's GetProducts, and spot prices that differ."""

import json
from datetime import UTC, datetime

from aiohttp import web

from tests.providers.ec2.wire import values, xml
from tests.services.ec2 import REGION

ON_DEMAND = {"m5.large": 0.107, "m5.xlarge": 0.214, "c5.xlarge": 0.192, "c6g.large": 0.073}
SPOT = {("m5.large", "a"): 0.04, ("m5.large", "b"): 0.06, ("c5.xlarge", "a"): 0.08}
PLAIN = {
    "regionCode": REGION,
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# Each type has these products too, at other prices.
OTHERS = {
    "regionCode": "us-east-1",
    "operatingSystem": "Windows",
    "preInstalledSw": "SQL Web",
    "tenancy": "Dedicated",
    "capacitystatus": "UnusedCapacityReservation",
    "marketoption": "CapacityBlock",
}
PAGE = 3


def refusal(error):
    code = error.code.replace("UnauthorizedOperation", "AccessDeniedException")
    return web.json_response({"__type": code, "Message": error.message}, status=400)


def get_products(body):
    assert body["ServiceCode"] == "AmazonEC2" and body["MaxResults"] <= 100
    wanted = {each["Field"]: each["Value"] for each in body["Filters"]}
    found = [
        json.dumps(_product(attributes, 9.0 if other else price))
        for name, price in ON_DEMAND.items()
        for other in ({}, *({key: value} for key, value in OTHERS.items()))
        if wanted.items() <= (attributes := PLAIN | other | {"instanceType": name}).items()
    ]
    end = int(body.get("NextToken", 0)) + PAGE
    more = {"NextToken": str(end)} if end < len(found) else {}
    return web.json_response(
        {"FormatVersion": "aws_v1", "PriceList": found[end - PAGE : end]} | more
    )


def spot_price_history(form):
    """The newest first. A price that was replaced just now is there too."""
    types, products = values(form, "InstanceType"), values(form, "ProductDescription")
    items = [
        {
            "instanceType": name,
            "availabilityZone": REGION + zone,
            "productDescription": product,
            "spotPrice": f"{price * factor:.6f}",
            "timestamp": datetime(2026, 1, day, tzinfo=UTC).isoformat(),
        }
        for product, day, factor in (("Windows", 3, 3), ("Linux/UNIX", 2, 1), ("Linux/UNIX", 1, 2))
        for (name, zone), price in SPOT.items()
        if name in (types or [name]) and product in (products or [product])
    ]
    return xml("DescribeSpotPriceHistoryResponse", {"spotPriceHistorySet": items, "nextToken": ""})


def _product(attributes, price):
    def term(amount):
        dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{amount:.10f}"}}
        return {"SKU.TERM": {"sku": "SKU", "priceDimensions": {"SKU.TERM.RATE": dimension}}}

    product = {"productFamily": "Compute Instance", "attributes": attributes, "sku": "SKU"}
    terms = {"OnDemand": term(price), "Reserved": term(price / 2)}
    return {"product": product, "serviceCode": "AmazonEC2", "terms": terms}
