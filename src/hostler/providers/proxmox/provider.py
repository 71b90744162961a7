"""The provider port on Proxmox VE."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import Catalog
from hostler.core.spec import Site
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown, Unavailable
from hostler.providers import cloud_init, clouds, sizing
from hostler.providers.checking import check_each, unknown
from hostler.providers.port import Created, MachineRequest, Provider, ProviderTraits, SavedImage
from hostler.providers.proxmox import hardware, privileges, sizes, templates, wire
from hostler.providers.proxmox.api import Api, Missing
from hostler.providers.proxmox.cluster import Cluster, Resources, Vm
from hostler.providers.proxmox.config import MIB, ProxmoxConfig, VmOptions, parse_vm_size
from hostler.providers.proxmox.images import Images
from hostler.providers.proxmox.ownership import Owner
from hostler.providers.proxmox.placement import Needs, Placement
from hostler.providers.proxmox.seeds import Seeds


class Proxmox(Provider[ProxmoxConfig]):
    Config = ProxmoxConfig
    PoolOptions = VmOptions

    def __init__(
        self, name: str, config: ProxmoxConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        self._api = Api(config)
        self._owner = Owner(installation.name, name)
        self._cluster = Cluster(self._api, config.resource_pool)
        self._seeds = Seeds(self._api, self._owner, config.seed_storage)
        self._images = Images(self._api, self._cluster, self._owner)
        self._placement = Placement(config.memory_overcommit)

    @property
    def traits(self) -> ProviderTraits:
        copies = any(clouds.for_pool(self.config, pool).full_clone for pool in self.pools.values())
        return ProviderTraits(
            halt_command=cloud_init.HALT,
            stock_images=True,
            can_suspend=True,
            shape_keys=("cpu", "ram", "disk", "arch", "image"),
            saves_images=True,
            horizon=120.0,
            concurrency=4,  # clones queue for their storage's lock, and more would time out
            timeout=1200.0 if copies else 300.0,
        )

    def validate(self, request: MachineRequest) -> None:
        cloud_init.user_data(request.boot_script, self._options(request.pool).user_data)

    async def locate(self) -> Site:
        return {"endpoint": self.config.endpoint}

    async def create(self, request: MachineRequest) -> Created:
        options = self._options(request.pool, request.shape_image)
        options = sizes.shaped(options, sizing.to_make(request))
        if request.for_image:
            await privileges.require(self._api, {self._pool_path: privileges.TO_BAKE})
        resources = await self._cluster.resources()
        served = await self._templates(resources, options, request.image)
        vm = self._placement.place(self._owner.vmid(request.id), _needs(served, options), resources)
        description = self._owner.description("machine", request.id)
        try:
            source = served[vm.node].vm
            await self._cluster.clone(source, vm, request.id, description, options.full_clone)
            await self._start_or_undo(vm, request, options)
        except AdapterError:
            self._placement.release(vm.vmid)
            self._placement.avoid(vm.node)
            raise
        return Created(str(vm.vmid), sizes.of_clone(served[vm.node].config, options))

    async def list(self) -> Sequence[Sighting]:
        resources = await self._cluster.resources()
        seen = {
            # Nothing is known of a VM whose node is down, and its guest says more.
            vm.name: Sighting(vm.name, Power.RUNNING, str(vm.vmid))
            for vm in resources.vms.values()
            if vm.node not in resources.reachable and vm.vmid == self._owner.vmid(vm.name)
        }
        for vm, status in (await self._cluster.vms(resources.reachable)).items():
            if vm.vmid == self._owner.vmid(status.name) and not status.template:
                seen[status.name] = _sighting(status.name, status)
        if not seen:
            await self._cluster.prove_sight()
        with suppress(AdapterError):  # the next list tries again
            await self._delete_stray_seeds(resources)
        return tuple(seen.values())

    async def get(self, machine: MachineRef) -> Sighting | None:
        if not (found := await self._find(machine)):
            self._placement.release(self._owner.vmid(machine.id))
            return None
        return _sighting(machine.id, await self._cluster.status(found[0]))

    async def delete(self, machine: MachineRef) -> bool:
        if found := await self._find(machine):
            vm, config = found
            seeds = {drive.volume for drive in self._seeds.attached(config)}
            if config.protection and not seeds:  # its template's, and not a person's wish
                await self._api.write("PUT", vm.path("config"), protection=0)
            await self._cluster.destroy(vm)
            for volume in seeds:
                if not volume.startswith(f"{self.config.seed_storage}:"):  # the key has changed
                    await self._seeds.delete(vm.node, volume)
        self._placement.release(self._owner.vmid(machine.id))
        async for node, volume in self._seeds.everywhere(await self._cluster.resources()):
            if self._seeds.machine_of(volume) == machine.id:
                await self._seeds.delete(node, volume)
        return True

    async def catalog(self, pool: str) -> Catalog:
        options, resources = self._options(pool), await self._cluster.resources()
        served = await self._templates(resources, options)
        self._placement.check(_needs(served, options), resources)
        return sizes.catalog(served, options, resources)

    async def suspend(self, machine: MachineRef) -> None:
        vm, _ = await self._existing(machine)
        if (await self._cluster.status(vm)).status == "running":
            await self._cluster.power(vm, "suspend", todisk=1)
        self._placement.release(vm.vmid)

    async def resume(self, machine: MachineRef) -> None:
        vm, config = await self._existing(machine)
        if (await self._cluster.status(vm)).status != "running":
            needs = {vm.node: Needs(config.memory_bytes)}
            self._placement.place(vm.vmid, needs, await self._cluster.resources())
            await self._cluster.power(vm, "start")

    async def save_image(self, machine: MachineRef, name: str) -> SavedImage:
        vm, config = await self._existing(machine)
        if seeds := self._seeds.attached(config):
            await self._api.write("PUT", vm.path("config"), delete=",".join(d.key for d in seeds))
        options = self._options(machine.pool)
        nodes = await self._templates(await self._cluster.resources(), options)
        await self._images.save(vm, await self._cluster.config(vm), name, tuple(nodes))
        return SavedImage(name, name)

    async def list_images(self) -> Sequence[SavedImage]:
        names = set((await self._images.copies()).values())
        return [SavedImage(name, name) for name in sorted(names)]

    async def delete_image(self, image: SavedImage) -> bool:
        return await self._images.delete(image.name)

    async def check(self) -> None:
        config = self.config
        needed = {
            self._pool_path: privileges.ON_THE_POOL,
            f"/storage/{config.seed_storage}": privileges.ON_SEEDS,
        }
        await privileges.require(self._api, needed)
        pools = [pool.poolid for pool in await self._api.read(list[wire.Pool], "/pools")]
        if config.resource_pool not in pools:
            raise unknown("resource pool", config.resource_pool, pools)
        await check_each(self.pools, self._check_pool)

    async def close(self) -> None:
        await self._api.close()

    @property
    def _pool_path(self) -> str:
        return f"/pool/{self.config.resource_pool}"

    async def _start_or_undo(self, vm: Vm, request: MachineRequest, options: ProxmoxConfig) -> None:
        """Start a new clone. If that fails, delete it, so that the error can be a definite one."""
        try:
            config = await self._cluster.config(vm)
            data = cloud_init.user_data(request.boot_script, options.user_data)
            seed = await self._seeds.upload(vm.node, request.id, data)
            changes = hardware.settings(config, options, seed)
            await self._api.write("PUT", vm.path("config"), **changes)
            disk, mebibytes = hardware.boot_disk(config), options.disk // MIB
            if disk.size < mebibytes * MIB:
                await self._api.write("PUT", vm.path("resize"), disk=disk.key, size=f"{mebibytes}M")
            await self._cluster.power(vm, "start")
        except AdapterError as error:
            try:
                await self.delete(MachineRef(request.id))
            except AdapterError:
                raise OutcomeUnknown(f"{error}; VM {vm.vmid} is still to be deleted") from None
            raise

    async def _find(self, machine: MachineRef) -> tuple[Vm, wire.VmConfig] | None:
        """Return the machine's VM, and never another that has its id."""
        vmid = self._owner.vmid(machine.id)
        if not (vm := await self._cluster.find(vmid)):
            return None
        try:
            config = await self._cluster.config(vm)
        except Missing:
            if await self._cluster.find(vmid):
                raise
            return None
        if config.lock in ("clone", "destroyed") and not config.description:
            raise Unavailable(f"VM {vmid} cannot be read, since it is locked ({config.lock})")
        ours = self._owner.named_in(config.description, "machine") == machine.id
        # Someone who has made a template of a machine means to keep it.
        return (vm, config) if (ours or config.name == machine.id) and not config.template else None

    async def _existing(self, machine: MachineRef) -> tuple[Vm, wire.VmConfig]:
        if found := await self._find(machine):
            return found
        raise Unavailable(f"the cluster has no VM for {machine.id}")

    async def _delete_stray_seeds(self, resources: Resources) -> None:
        """Delete the seeds of VMs that are gone, as after a crash or a delete by hand."""
        async for node, volume in self._seeds.everywhere(resources):
            vmid = self._owner.vmid(self._seeds.machine_of(volume))
            if vmid not in resources.vms and not await self._cluster.find(vmid):
                await self._seeds.delete(node, volume)

    async def _templates(
        self, resources: Resources, options: ProxmoxConfig, image: str = ""
    ) -> dict[str, templates.Template]:
        name = image or options.image or ""
        return await templates.by_node(self._cluster, resources, name, options.nodes)

    async def _check_pool(self, pool: str) -> None:
        resources = await self._cluster.resources()
        for image in ("", *self.pools[pool].shape_images):
            await self._check_template(self._options(pool, image), resources)

    async def _check_template(self, options: ProxmoxConfig, resources: Resources) -> None:
        served = await self._templates(resources, options)
        needed: list[privileges.Needed] = [{f"/nodes/{node}": {"Sys.Audit"} for node in served}]
        for vm, config in {each.vm: each.config for each in served.values()}.items():
            hardware.boot_disk(config)
            hardware.seed_drive(config, options)
            needed.append(
                await privileges.to_clone(self._api, vm.vmid, config, options.resource_pool)
            )
        await privileges.require(self._api, *needed)
        for node in options.nodes:
            if node in resources.online and node not in served:
                raise Misconfigured(f'{node} cannot reach a template "{options.image}"')
        for node in served:
            storage = resources.storages.get((node, options.seed_storage))
            if not storage or "iso" not in storage.content.split(","):
                raise Misconfigured(
                    f'{node} has no storage "{options.seed_storage}" for ISO images'
                )
        self._placement.check(_needs(served, options), resources)

    def _options(self, name: str, shape_image: str = "") -> ProxmoxConfig:
        pool = self.pools.get(name) or PoolView(name)
        if not (image := shape_image or pool.image or self.config.image):
            raise Misconfigured("set `image` on the provider or on the pool, to name a template")
        chosen = parse_vm_size(pool.size) if pool.size else {}
        return clouds.for_pool(self.config, pool).model_copy(update={"image": image, **chosen})


def _needs(served: Mapping[str, templates.Template], options: ProxmoxConfig) -> dict[str, Needs]:
    return {
        node: Needs(
            options.memory or template.config.memory_bytes,
            options.cpus or template.config.cores * template.config.sockets,
            {options.seed_storage, hardware.boot_disk(template.config).storage},
        )
        for node, template in served.items()
    }


def _sighting(machine_id: str, status: wire.Status) -> Sighting:
    if status.lock in ("clone", "create"):
        power = Power.STARTING
    elif status.status != "stopped":
        power = Power.RUNNING
    else:
        power = Power.SUSPENDED if status.lock in ("suspending", "suspended") else Power.STOPPED
    return Sighting(machine_id, power, str(status.vmid), final=power is Power.STOPPED)
