"""Put together the instance types that a pool's shapes may get, with their prices."""

from math import inf

from hostler.core.sizes import Catalog, Size
from hostler.providers import sizing
from hostler.providers.clouds import Lookups
from hostler.providers.ec2 import images, instance_types, launch
from hostler.providers.ec2.api import Api, Json
from hostler.providers.ec2.config import Ec2Config
from hostler.providers.ec2.prices import Prices

PATIENCE = 30.0  # for the region's prices. Those that come later are in the next catalogue


class Catalogs:
    def __init__(self, api: Api, prices: Prices) -> None:
        self._api = api
        self._prices = prices
        self._types: Lookups[tuple[str, ...] | None, list[Json]] = Lookups(
            lambda patterns: instance_types.for_shapes(api, patterns)
        )

    async def of(self, options: Ec2Config, may_be_spot: bool) -> Catalog:
        """Return a pool's catalogue. Its options hold what its launch template adds."""
        launch.require_keys(options)
        own = await instance_types.named(self._api, options.instance_types)
        amis = await images.by_arch(self._api, options.image or "", options)
        markets = (False, True) if may_be_spot else (False,)
        for spot in markets:
            self._prices.market(spot).prefetch()
        zones = await launch.by_zone(self._api, options.subnets)
        offered = await instance_types.offered_in(self._api, zones)
        kinds = {k["InstanceType"]: k for k in (*own, *await self._types.get(options.shape_types))}
        for spot in markets:
            await self._prices.market(spot).settle(PATIENCE)

        def priced(size: Size, spot: bool) -> Size:
            return size._replace(spot=spot, price=self._prices.market(spot).of(size.name, zones))

        types = [
            priced(size._replace(disk=inf if images.root_volume(amis[size.arch]) else 0), spot)
            for name, kind in kinds.items()
            if (size := instance_types.size_of(kind)).arch in amis
            and (offered is None or name in offered)
            for spot in markets
            if ("spot" if spot else "on-demand") in kind["SupportedUsageClasses"]
        ]
        if own:
            default = instance_types.size_of(own[0])
        else:  # its launch template has requirements in place of a type
            image = await images.find(self._api, options.image or "", options, None)
            default = Size(arch=sizing.arch_of(image["Architecture"]))
        return Catalog(priced(default, options.market != "on-demand"), tuple(types))

    async def close(self) -> None:
        await self._types.close()
