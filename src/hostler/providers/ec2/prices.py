"""Read what instance types cost for an hour.

Prices are read in the background, and nothing depends on them: one that is unknown is None.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from hostler.providers.ec2.api import PRICING, Api, Json

ON_DEMAND_LIFETIME, SPOT_LIFETIME = 86400.0, 1800.0
RETRY_AFTER = 600.0
FEW = 10  # so many types are read one by one, which is quicker than the region's whole list
ALL = ""  # in place of a type's name
ANY_ZONE = ""
# These leave one product for each type: a plain Linux instance that is running.
_PRODUCT = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}

Table = dict[str, dict[str, float]]  # by type, and then by zone


class _Read(NamedTuple):
    task: asyncio.Task[bool]
    began: float


class PriceList:
    """The prices of one market."""

    def __init__(self, read: Callable[[str], Awaitable[Table]], lifetime: float) -> None:
        self._read = read
        self._lifetime = lifetime
        self._table: Table = {}
        self._reads: dict[str, _Read] = {}  # the last for each type's name, or for ALL

    def prefetch(self, names: Sequence[str] = ()) -> None:
        """Begin to read these types' prices, or every type's, unless they are fresh."""
        for name in names if 0 < len(names) <= FEW else (ALL,):
            if not (self._is_fresh(name) or self._is_fresh(ALL)):
                task = asyncio.create_task(self._refresh(name))
                self._reads[name] = _Read(task, time.monotonic())

    async def settle(self, patience: float) -> None:
        """Wait for each read until it is `patience` old, so one that hangs holds up few callers."""
        for task, began in list(self._reads.values()):
            if not task.done() and (left := began + patience - time.monotonic()) > 0:
                await asyncio.wait([task], timeout=left)

    def of(self, name: str, zones: Collection[str] = ()) -> float | None:
        """Return the type's mean price in these zones, or in all if none is given."""
        by_zone = self._table.get(name, {})
        found = [by_zone[zone] for zone in by_zone if not zones or zone in (ANY_ZONE, *zones)]
        return sum(found) / len(found) if found else None

    async def close(self) -> None:
        tasks = [read.task for read in self._reads.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _is_fresh(self, name: str) -> bool:
        if not (read := self._reads.get(name)):
            return False
        has_failed = read.task.done() and not read.task.result()
        return time.monotonic() < read.began + (RETRY_AFTER if has_failed else self._lifetime)

    async def _refresh(self, name: str) -> bool:
        try:
            self._table |= await self._read(name)
        except Exception as error:  # not even a document in a new form may fail a create
            message = f"cannot read the price of {name or 'instance types'}: {error}"
            logging.getLogger("hostler").info(message, extra={"kind": "price.not_read"})
            return False
        return True


class Prices:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._on_demand = PriceList(self._read_on_demand, ON_DEMAND_LIFETIME)
        self._spot = PriceList(self._read_spot, SPOT_LIFETIME)

    def market(self, spot: bool) -> PriceList:
        return self._spot if spot else self._on_demand

    async def close(self) -> None:
        await self._on_demand.close()
        await self._spot.close()

    async def _read_on_demand(self, name: str) -> Table:
        wanted = (
            _PRODUCT | {"regionCode": self._api.region} | ({"instanceType": name} if name else {})
        )
        terms = [{"Type": "TERM_MATCH", "Field": key, "Value": wanted[key]} for key in wanted]
        documents = await self._api.pages(
            "get_products", "PriceList", PRICING, ServiceCode="AmazonEC2", Filters=terms
        )
        return await asyncio.to_thread(_on_demand_table, documents)  # a region's are megabytes

    async def _read_spot(self, name: str) -> Table:
        """Read the history from now on, which begins with the prices that are in force."""
        history = await self._api.pages(
            "describe_spot_price_history",
            "SpotPriceHistory",
            "ec2",
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
            **({"InstanceTypes": [name]} if name else {}),
        )
        table: Table = {}
        for each in sorted(history, key=lambda each: each["Timestamp"]):
            by_zone = table.setdefault(each["InstanceType"], {})
            by_zone[each["AvailabilityZone"]] = float(each["SpotPrice"])
        return table


def _on_demand_table(documents: Sequence[str]) -> Table:
    return {
        product["product"]["attributes"].get("instanceType", ""): {ANY_ZONE: rate}
        for product in map(json.loads, documents)
        for rate in _hourly_rates(product)
        if rate > 0  # a type that is not sold on demand is listed at 0
    }


def _hourly_rates(product: Json) -> Iterator[float]:
    for term in product["terms"].get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            if dimension["unit"] == "Hrs":
                yield from map(float, dimension["pricePerUnit"].values())  # in USD, or CNY
