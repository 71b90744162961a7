"""The provider port on GARM's external provider interface."""

import asyncio
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import FINGERPRINT, Site
from hostler.errors import AdapterError, Misconfigured, OutcomeUnknown
from hostler.providers import access, sizing
from hostler.providers.clouds import expiring_keys, for_pool
from hostler.providers.garm import wire
from hostler.providers.garm.config import GarmConfig, InstanceOptions
from hostler.providers.garm.program import READ_TIMEOUT, Program, Unclear
from hostler.providers.port import ConnectInfo, MachineRequest, Provider, ProviderTraits

# Machines are found by ids made from this, so it must never change.
NAMESPACE = uuid.UUID("6f0c1d0e-5b0a-4c57-9d3e-8a41b7c2e915")
MAX_PACKED_SCRIPT = 32 * 1024  # what fits OpenStack's user data once it is wrapped
ALIVE = (Power.STARTING, Power.RUNNING)
POWER_READ_INTERVAL = 300.0  # for each machine that a list shows as running
POWER_READS = 8  # the most for one list
MISSES = 3  # if GetInstance is unclear, so many lists without an instance prove that it is gone


class Garm(Provider[GarmConfig]):
    Config = GarmConfig
    PoolOptions = InstanceOptions

    def __init__(
        self, name: str, config: GarmConfig, installation: Installation, pools: Pools
    ) -> None:
        super().__init__(name, config, installation, pools)
        # Executables list one pool at a time, and some ignore the controller's id. So all our
        # pools are one to them, named after the installation too: a list is then a single call,
        # and covers pools that have left the config.
        controller_id = uuid.uuid5(NAMESPACE, installation.name)
        self._pool_id = str(uuid.uuid5(controller_id, name))
        self._program = Program(config, str(controller_id), self._pool_id)
        self._creating: set[str] = set()
        self._creating_during_list: set[str] = set()
        self._listing = asyncio.Lock()
        self._lists_begun = 0
        self._last_list: tuple[int, Sequence[wire.Instance]] = (0, ())
        self._misses: dict[str, tuple[float, int]] = {}  # by machine: since when, and how many
        self._power_read_at: dict[str, float] = {}  # by instance
        self._halted: set[str] = set()  # instances that GetInstance has shown as stopped
        self._deleted = expiring_keys(3600.0)  # GetInstance may still show them

    @property
    def traits(self) -> ProviderTraits:
        longest = self.config.timeout + READ_TIMEOUT
        return ProviderTraits(
            halt_command=wire.HALT, horizon=longest, timeout=longest, shape_keys=("image",)
        )

    def validate(self, request: MachineRequest) -> None:
        size = len(self._bootstrap(request)["instance-token"])
        if size > MAX_PACKED_SCRIPT:
            raise Misconfigured(
                f"the boot script takes {size} bytes when packed, and {MAX_PACKED_SCRIPT} fit"
            )

    async def locate(self) -> Site:
        """Return a fingerprint of the config file, which only the executable understands."""
        try:
            settings = await asyncio.to_thread(self.config.config_file.read_bytes)
        except OSError as error:
            path = self.config.config_file
            raise Misconfigured(f"cannot read the config_file {path}: {error.strerror}") from None
        prefixes = self.config.environment_variables
        passed = sorted(pair for pair in os.environ.items() if pair[0].startswith(prefixes))
        rest = repr((self.config.executable, passed)).encode()
        return {FINGERPRINT: self.installation.fingerprint(settings + rest)}

    async def create(self, request: MachineRequest) -> str:
        bootstrap = self._bootstrap(request)
        self._creating.add(request.id)
        self._creating_during_list.add(request.id)
        try:
            made = await self._program.ask("CreateInstance", stdin=bootstrap)
            if not made:
                raise OutcomeUnknown("CreateInstance named no instance")
            if (seen := made[0].sighting).power in (Power.BROKEN, Power.NO_CAPACITY):
                kind = wire.cause_of(seen.detail) or OutcomeUnknown
                raise kind(f"the instance failed: {seen.detail or 'no cause was given'}")
            return seen.ref
        except AdapterError as error:
            self._creating.discard(request.id)
            if await self._left_nothing(request.id, error) or isinstance(error, OutcomeUnknown):
                raise
            raise OutcomeUnknown(str(error)) from error
        finally:
            self._creating.discard(request.id)

    async def list(self) -> Sequence[Sighting]:
        instances = await self._instances()
        await self._read_power_states(instances)
        return [self._settled(instance).sighting for instance in instances]

    async def get(self, machine: MachineRef) -> Sighting | None:
        instance = await self._find(machine)
        return replace(instance.sighting, id=machine.id) if instance else None

    async def delete(self, machine: MachineRef) -> bool:
        # Some executables cannot delete by name. For others it is the only way to remove what a
        # failed create left, and no list shows.
        refs = [machine.ref] if machine.ref else [s.ref for s in await self._named(machine.id)]
        try:
            for ref in refs or [machine.id]:
                await self._program.ask("DeleteInstance", ref)
        except AdapterError:
            if await self.get(machine):
                raise
        if refs:
            self._deleted[machine.id] = None
        left = await self._named(machine.id)
        for twin in (seen for seen in left if seen.ref not in refs):
            await self._program.ask("DeleteInstance", twin.ref)
        return not left

    async def catalog(self, pool: str) -> Catalog:
        """Return only the architecture, since an executable does not describe its flavors."""
        options = for_pool(self.config, self.pools.get(pool) or PoolView(pool))
        size = Size(arch=sizing.arch_of(options.arch))
        return Catalog(size, limits=(size,))

    async def connect_info(self, machine: MachineRef) -> ConnectInfo | None:
        if (instance := await self._find(machine)) and instance.address:
            return ConnectInfo("ssh", instance.address, 22, "runner")
        return None

    async def check(self) -> None:
        await self.locate()
        if not await self.list():  # which is also how the GCP executable answers a refusal
            with suppress(Unclear):
                await self._program.ask("GetInstance", f"{self.installation.prefix}-check")

    def _bootstrap(self, request: MachineRequest) -> dict[str, Any]:
        pool = self.pools.get(request.pool) or PoolView(request.pool)
        own = pool.options if isinstance(pool.options, InstanceOptions) else InstanceOptions()
        changes = {key: getattr(own, key) for key in own.model_fields_set}
        changes["extra_specs"] = self.config.extra_specs | own.extra_specs
        if own.roles and own.metadata_for_jobs is None:
            changes["metadata_for_jobs"] = True  # a pool that names a role grants it
        options = self.config.model_copy(update=changes)
        if options.roles and options.metadata_for_jobs is None:
            raise access.role_not_granted(f"`{options.roles[0]}`", pool.name, self.name)
        if not (image := request.shape_image or pool.image or self.config.image):
            raise Misconfigured("set `image` on the provider or on the pool")
        if not (flavor := pool.size or self.config.flavor):
            raise Misconfigured("set `flavor` on the provider or `size` on the pool")
        return wire.bootstrap(
            request.id, self._pool_id, image, flavor, options, request.boot_script
        )

    async def _left_nothing(self, machine_id: str, failure: AdapterError) -> bool:
        """Clean up after a failed create, and return whether no instance is left.

        An instance that is alive may have a job, so it stays.
        """
        try:
            if any(seen.power in ALIVE for seen in await self._named(machine_id)):
                return False
            return await self.delete(MachineRef(machine_id))
        except Unclear:  # no list shows it, and nothing says that the list has failed
            self._misses.pop(machine_id, None)
            return True
        except AdapterError as error:
            # A wrong path or key, or a rate limit, that refuses this refused the create too.
            return type(error) is type(failure)

    async def _find(self, machine: MachineRef) -> wire.Instance | None:
        """Find an instance in the list, or else with GetInstance.

        No list proves an absence: GCP's is empty during an outage, and OCI's is a single page.
        """
        if listed := [each for each in await self._instances() if each.sighting.id == machine.id]:
            return next((each for each in listed if each.sighting.ref == machine.ref), listed[0])
        since, misses = self._misses.pop(machine.id, (monotonic(), 0))
        if machine.id in self._deleted:
            return None
        try:
            found = await self._program.ask("GetInstance", machine.ref or machine.id)
        except Unclear:
            if misses + 1 >= MISSES and monotonic() >= since + self.traits.horizon:
                return None
            self._misses[machine.id] = since, misses + 1
            raise
        return self._settled(found[0]) if found else None

    async def _named(self, machine_id: str) -> Sequence[Sighting]:
        return [each.sighting for each in await self._instances() if each.sighting.id == machine_id]

    async def _read_power_states(self, listed: Sequence[wire.Instance]) -> None:
        """Ask now and then about running instances, since Azure's list shows a halted one so."""
        now = monotonic()
        self._halted &= {each.sighting.ref for each in listed}
        running = (each.sighting.ref for each in listed if each.sighting.power is Power.RUNNING)
        read_at = self._power_read_at = {ref: self._power_read_at.get(ref, now) for ref in running}
        due = [ref for ref in read_at if now >= read_at[ref] + POWER_READ_INTERVAL]

        async def read(ref: str) -> None:
            read_at[ref] = now
            with suppress(AdapterError):
                found = await self._program.ask("GetInstance", ref)
                if found and found[0].sighting.power is Power.STOPPED:
                    self._halted.add(ref)

        await asyncio.gather(*map(read, sorted(due, key=read_at.__getitem__)[:POWER_READS]))

    async def _instances(self) -> Sequence[wire.Instance]:
        """Return a list that was begun after this call. Callers that wait together share one."""
        wanted = self._lists_begun + 1
        async with self._listing:
            if self._last_list[0] < wanted:
                self._lists_begun += 1
                self._creating_during_list = set(self._creating)
                listed = await self._program.ask("ListInstances")
                prefix = f"{self.installation.name}-"
                ours = [self._settled(i) for i in listed if i.sighting.id.startswith(prefix)]
                self._last_list = (self._lists_begun, ours)
                for instance in ours:
                    self._misses.pop(instance.sighting.id, None)
            return self._last_list[1]

    def _settled(self, instance: wire.Instance) -> wire.Instance:
        """Correct a listed state. LXD and Incus show an instance as stopped during its create."""
        seen = instance.sighting
        if seen.power is Power.RUNNING and seen.ref in self._halted:
            return replace(instance, sighting=replace(seen, power=Power.STOPPED, final=True))
        if seen.power is Power.STOPPED and seen.id in self._creating_during_list:
            return replace(instance, sighting=replace(seen, power=Power.STARTING, final=False))
        return instance
