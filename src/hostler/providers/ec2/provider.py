"""The provider port on EC2."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hostler.adapters import Installation, Pools, PoolView, Resource
from hostler.core.reports import MachineRef, Sighting
from hostler.core.sizes import Arch, Catalog
from hostler.core.spec import Site
from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.providers import access, cloud_init, sizing
from hostler.providers.checking import check_each
from hostler.providers.clouds import Lookups, expiring_keys, for_pool, sizes
from hostler.providers.ec2 import (
    checks,
    faults,
    images,
    instances,
    launch,
    metadata,
    resources,
    site,
)
from hostler.providers.ec2.api import CONCURRENCY, Api, Json, tag_list
from hostler.providers.ec2.catalog import Catalogs
from hostler.providers.ec2.config import (
    HOP_LIMIT,
    INSTALLATION_TAG,
    OUR_TAGS,
    Ec2Config,
    InstanceOptions,
)
from hostler.providers.ec2.faults import code_of
from hostler.providers.ec2.instances import Instances, state_of
from hostler.providers.ec2.prices import Prices
from hostler.providers.ec2.saved_images import SavedImages
from hostler.providers.port import (
    ConnectInfo,
    Created,
    MachineRequest,
    Provider,
    ProviderTraits,
    SavedImage,
)
from hostler.util.retries import delays

HORIZON = 300.0
TIMEOUT = 240.0
CONSOLE_LAG = 300.0  # EC2 posts the output some time after an instance has stopped
SPOT_PAUSE = 60.0  # after spot has run out, so that most machines still take one call
PRICE_PATIENCE = 1.0  # a price is read while its first instance launches, which takes longer


class _Variant(NamedTuple):
    """What a launch plan depends on."""

    pool: str
    image: str = ""  # a saved one, or a shape's
    for_image: bool = False
    arch: Arch = ""  # a shape's

    @classmethod
    def of(cls, request: MachineRequest) -> "_Variant":
        image = request.image or request.shape_image
        return cls(request.pool, image, request.for_image, sizing.to_make(request).arch)


class Ec2(Provider[Ec2Config]):
    Config = Ec2Config
    PoolOptions = InstanceOptions

    def __init__(
        self, name: str, config: Ec2Config, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._owner_tags = {INSTALLATION_TAG: installation.name, f"{OUR_TAGS}provider": name}
        self._trial_id = f"{installation.prefix}-check"
        self._api = Api(config)
        self._instances = Instances(self._api, self._owner_tags)
        self._images = SavedImages(self._api, self._owner_tags)
        self._plans = Lookups(self._prepare)
        self._site: Lookups[str, Site] = Lookups(lambda _: site.look_up(self._api))
        self._uses_spot = any(map(self._may_be_spot, pools))
        self._prices = Prices(self._api)
        self._catalogs = Catalogs(self._api, self._prices)
        self._without_spot = expiring_keys(SPOT_PAUSE)  # pools, each with the types of a shape
        self._launched = expiring_keys(HORIZON)  # instances that parts of EC2 may not know yet
        self._deleted = expiring_keys(2 * 3600)  # instances that EC2 may still show
        self._doomed: set[str] = set()

    @property
    def traits(self) -> ProviderTraits:
        return ProviderTraits(
            halt_command=cloud_init.HALT,
            horizon=HORIZON,
            list_interval=15.0,  # a spot notice comes two minutes ahead
            can_suspend=not self._uses_spot,  # a fleet's spot instance cannot be stopped
            shape_keys=("cpu", "ram", "disk", "arch", "gpu", "spot", "image"),
            saves_images=True,
            create_rate=self._api.limits.rate("create_fleet"),
            concurrency=CONCURRENCY,
            timeout=TIMEOUT,
            stock_images=True,
            full_mtu=True,
            closes_metadata=True,
            console_lag=CONSOLE_LAG,
            site=self.config.region or "",
        )

    def validate(self, request: MachineRequest) -> None:
        options = self._options(request.pool)
        if not options.launch_template:
            launch.require_keys(options)
        self._require_grants(request.pool, options)
        hops = options.template_options.get("MetadataOptions", {}).get(HOP_LIMIT, 1)
        if hops != 1 and not options.metadata_for_jobs:
            raise Misconfigured(
                f"{HOP_LIMIT} has no effect while the metadata service is closed to jobs; "
                "remove it, or set metadata_for_jobs = true"
            )
        if len({"Name", *options.tags, *self._tags(request)}) > launch.MAX_TAGS:
            raise Misconfigured(f"EC2 allows {launch.MAX_TAGS} tags, and hostler needs 5 of them")
        launch.user_data(request, options)

    async def locate(self) -> Site:
        return await self._site.get("")

    async def create(self, request: MachineRequest) -> Created:
        plan = await self._plans.get(_Variant.of(request))
        market = _market(request, plan.options)
        wanted = " ".join((request.pool, *(size.name for size in request.sizes)))
        if market != "spot-first" or request.steady or wanted in self._without_spot:
            return await self._launch(plan, request, spot=market == "spot-only")
        try:
            return await self._launch(plan, request, spot=True)
        except NoCapacity:
            self._without_spot[wanted] = None
            return await self._launch(plan, request, spot=False)
        except (OutcomeUnknown, Throttled):
            raise
        except AdapterError as error:
            made = await self._launch(plan, request, spot=False)
            if wanted not in self._without_spot:  # so the fault was spot's alone
                message = f"pool {request.pool} uses on-demand instances, since spot fails: {error}"
                logging.getLogger("hostler").warning(message, extra={"kind": "spot.failed"})
            self._without_spot[wanted] = None
            return made

    async def list(self) -> Sequence[Sighting]:
        found = await self._instances.existing()
        if any(instance.get("InstanceLifecycle") == "spot" for instance in found):
            with suppress(AdapterError):  # the list matters more, and `check` tries this too
                self._doomed = await self._instances.given_notice()
        return [seen for instance in found if (seen := self._sighting(instance))]

    async def get(self, machine: MachineRef) -> Sighting | None:
        instance = await self._instances.find.ask(machine.id)
        return self._sighting(instance) if instance else None

    async def delete(self, machine: MachineRef) -> bool:
        if not (ref := await self._ref(machine)):
            return True
        try:
            state = await self._instances.terminate.ask(ref)
        except Unavailable as error:
            if code_of(error) != instances.NOT_FOUND or ref in self._launched:
                raise
            state = "terminated"
        self._deleted[ref] = None
        return state == "terminated"

    async def catalog(self, pool: str) -> Catalog:
        options = await launch.with_users_template(self._api, self._options(pool))
        return await self._catalogs.of(options, self._may_be_spot(pool))

    async def suspend(self, machine: MachineRef) -> None:
        """Stop the instance and wait, since EC2 will not start one that is still stopping."""
        deadline, pauses = time.monotonic() + TIMEOUT * 0.7, delays(0.5, 5.0)
        state = await self._instances.stop.ask(await self._existing_ref(machine))
        while state != "stopped":
            if state in ("shutting-down", "terminated") or time.monotonic() > deadline:
                raise Unavailable(f"{machine.id} has not stopped: it is {state}")
            await asyncio.sleep(next(pauses))
            instance = await self._instances.find.ask(machine.id)
            state = state_of(instance) if instance else state

    async def resume(self, machine: MachineRef) -> None:
        if not (instance := await self._instances.find.ask(machine.id)):
            raise Unavailable(f"EC2 shows no instance for {machine.id}")
        if metadata.is_off(instance) and state_of(instance) == "stopped":
            await metadata.turn_on(self._api, instance["InstanceId"])  # cloud-init boots from it
        await self._instances.start.ask(instance["InstanceId"])

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        if not (instance := await self._instances.find.ask(machine.id)):
            raise Unavailable(f"EC2 shows no instance for {machine.id}")
        if state_of(instance) != "stopped":
            await self.suspend(machine)  # one that is still stopping reads as STOPPED too
        tags = self._options(machine.pool).tags
        return await self._images.save(instance["InstanceId"], name, tags)

    async def list_images(self) -> Sequence[SavedImage]:
        return await self._images.list()

    async def delete_image(self, image: SavedImage) -> bool:
        return await self._images.delete(image)

    async def close_metadata(self, machine: MachineRef) -> None:
        if not self._options(machine.pool).metadata_for_jobs:
            ref = await self._existing_ref(machine)
            await metadata.turn_off(self._api, self._instances, machine.id, ref)

    async def connect_info(self, machine: MachineRef) -> ConnectInfo | None:
        instance = await self._instances.find.ask(machine.id) or {}
        options = self._options(machine.pool)
        if not (options.names_groups or options.ssh_sources or options.launch_template):
            raise access.ssh_is_closed(machine.pool, self.name)
        public = None if options.private_address else instance.get("PublicIpAddress")
        address = public or instance.get("PrivateIpAddress") or instance.get("Ipv6Address")
        return ConnectInfo("ssh", address, access.SSH_PORT) if address else None

    async def console(self, machine: MachineRef) -> str:
        if not (ref := await self._ref(machine)):
            return ""
        # Only Nitro types have the latest. The other output is posted at each start and stop.
        with suppress(Misconfigured, Unavailable):
            reply = await self._api.call("get_console_output", InstanceId=ref, Latest=True)
            if reply.get("Output"):
                return str(reply["Output"])
        return str((await self._api.call("get_console_output", InstanceId=ref)).get("Output") or "")

    async def resources(self) -> Sequence[Resource]:
        return await resources.made_for(self._api, self.installation.name)

    async def check(self) -> None:
        await self._instances.find.ask(self._trial_id)
        if self._uses_spot:
            await self._instances.given_notice()
        await check_each(self.pools, self._check_pool)
        if not all(self._options(pool).metadata_for_jobs for pool in self.pools):
            # The policy's condition is on an instance's tags, so it takes one to try.
            found = await self._instances.existing()
            if instance := next((each for each in found if state_of(each) == "running"), None):
                await metadata.prove_permission(self._api, instance["InstanceId"])

    async def close(self) -> None:
        await self._plans.close()
        await self._catalogs.close()
        await self._prices.close()
        await self._site.close()
        await self._instances.close()
        self._api.close()

    def _options(self, name: str) -> Ec2Config:
        pool = self.pools.get(name) or PoolView(name)
        options = for_pool(self.config, pool)
        types = tuple(dict.fromkeys(map(str.lower, sizes(pool) or options.instance_types)))
        image = pool.image or options.image
        changes: Json = {"image": image, "instance_types": types}
        own = pool.options
        if isinstance(own, InstanceOptions) and own.names_role and own.metadata_for_jobs is None:
            changes["metadata_for_jobs"] = True  # a pool that names a role grants it
        return options.model_copy(update=changes)

    def _may_be_spot(self, pool: str) -> bool:
        by_shape = pool in self.pools and "spot" in self.pools[pool].shape_keys
        return by_shape or self._options(pool).market != "on-demand"

    def _require_grants(self, pool: str, options: Ec2Config) -> None:
        """Refuse a role that jobs were not granted, and `ssh_from` beside the user's own groups."""
        if options.names_role and options.metadata_for_jobs is None:
            source = "`instance_profile`" if options.instance_profile else "the launch template"
            raise access.role_not_granted(source, pool, self.name)
        if options.ssh_from and options.names_groups:
            raise access.beside_own_rules("security_groups")

    def _tags(self, request: MachineRequest) -> dict[str, str]:
        return self._owner_tags | {
            instances.MACHINE_TAG: request.id,
            f"{OUR_TAGS}pool": request.pool,
        }

    def _sighting(self, instance: Json) -> Sighting | None:
        ref = instance["InstanceId"]
        return instances.sighting(
            instance,
            deleted=ref in self._deleted,
            doomed=ref in self._doomed,
            young=ref in self._launched,
        )

    async def _ref(self, machine: MachineRef) -> str:
        if machine.ref:
            return machine.ref
        instance = await self._instances.find.ask(machine.id)
        return instance["InstanceId"] if instance else ""

    async def _existing_ref(self, machine: MachineRef) -> str:
        if ref := await self._ref(machine):
            return ref
        raise Unavailable(f"EC2 shows no instance for {machine.id}")

    async def _check_pool(self, pool: str) -> None:
        plan = await self._plan(_Variant(pool), dry_run=True)
        await checks.names(self._api, plan)
        for image in self.pools[pool].shape_images:
            await images.by_arch(self._api, image, plan.options)
        await self._make_template(plan)  # it is free, and a dry run proves nothing without it
        trial = MachineRequest(self._trial_id, pool, ":")
        await checks.launch(self._api, plan, trial, self._tags(trial))

    async def _plan(self, variant: _Variant, *, dry_run: bool) -> launch.Plan:
        options = await launch.with_users_template(self._api, self._options(variant.pool))
        self._require_grants(variant.pool, options)
        if variant.image:
            options = options.model_copy(update={"image": variant.image})
        plan = await launch.plan(
            self._api, options, self._owner_tags, variant.arch, dry_run=dry_run
        )
        return plan.for_image() if variant.for_image else plan

    async def _prepare(self, variant: _Variant) -> launch.Plan:
        plan = await self._plan(variant, dry_run=False)
        await self._make_template(plan)
        return plan

    async def _make_template(self, plan: launch.Plan) -> None:
        tags = tag_list(self._owner_tags)
        parameters: Json = {
            "LaunchTemplateName": plan.template_name,
            "LaunchTemplateData": plan.template,
            "TagSpecifications": [{"ResourceType": "launch-template", "Tags": tags}],
        }
        try:
            await self._api.call("create_launch_template", "ec2", **parameters)
        except Misconfigured as error:
            if not code_of(error).endswith(".AlreadyExistsException"):
                raise

    async def _launch(self, plan: launch.Plan, request: MachineRequest, *, spot: bool) -> Created:
        prices = self._prices.market(spot)
        prices.prefetch(plan.types(request))
        launched = await self._launch_fleet(plan, request, spot=spot)
        await prices.settle(PRICE_PATIENCE)
        size, zones = plan.made(request, launched)
        size = size._replace(spot=spot, price=prices.of(size.name, zones))
        return Created(launched["InstanceIds"][0], size)

    async def _launch_fleet(
        self, plan: launch.Plan, request: MachineRequest, *, spot: bool
    ) -> Json:
        fleet = plan.fleet(request, self._tags(request), spot=spot)
        try:
            return await self._send(fleet)
        except OutcomeUnknown as doubt:
            # The token makes this the same create, and EC2 answers as it did or would have.
            with suppress(AdapterError):
                return await self._send(fleet)
            raise doubt
        except Misconfigured as error:
            # The image, our group or our template may have been deleted.
            self._plans.forget(_Variant.of(request))
            if faults.is_unknown_template(error):
                raise Unavailable(str(error)) from None
            raise

    async def _send(self, fleet: Json) -> Json:
        """Return the entry of the reply's `Instances` that has the instance."""
        reply = await self._api.call("create_fleet", **fleet)
        # Errors may stand beside an instance: they are about what was tried before it.
        for group in reply.get("Instances", ()):
            for ref in group.get("InstanceIds", ()):
                self._launched[ref] = None
                return dict(group)
        raise faults.of_empty_fleet(reply.get("Errors", ()))


def _market(request: MachineRequest, options: Ec2Config) -> str:
    """Return the request's market. A shape on spot falls back, unless its pool is spot-only."""
    if request.for_image or (request.sizes and not request.sizes[0].spot):
        return "on-demand"
    return "spot-first" if request.sizes and options.market == "on-demand" else options.market
