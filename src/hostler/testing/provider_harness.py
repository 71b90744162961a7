"""Makes and cleans up the providers and machines of a test. `provider_conformance.py` uses it."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from hostler.adapters import Installation, Pools, PoolView
from hostler.core.reports import MachineRef, Power, Sighting
from hostler.core.sizes import Size
from hostler.errors import Unavailable
from hostler.providers.port import AnyProvider, Created, MachineRequest, ref_of

T = TypeVar("T")

SECRET = "boot-secret-5f1c9e"
# What a careless quote, template or encoding would change.
AWKWARD = """{{ .Name }} $(HOME) $$ `id` "a" \\n %s é"""
GREETING = f"# {SECRET}\ncat <<'END'\n{AWKWARD}\nEND\n"
STAYS = GREETING + "exec sleep 600\n"
EXITS = GREETING + "exit 0\n"


class Harness:
    """Makes the provider under test, and does what its service cannot do by itself."""

    patience = 90.0  # seconds for any one change to show
    runs_scripts = True  # False where no boot script really runs, so there is no output
    tells_exit = True  # False where a machine whose script has ended stays RUNNING

    def __init__(
        self,
        adapter: type[AnyProvider],
        config: Mapping[str, Any],
        data_dir: Path,
        pool: PoolView | None = None,
    ) -> None:
        self.adapter = adapter
        self.config = config
        self.pool = pool or PoolView("small", options=adapter.PoolOptions())
        # A name of its own, so that tests can share one service.
        self.installation = Installation(f"t{secrets.token_hex(3)}", "aaaaaa", data_dir)
        self._providers: list[AnyProvider] = []
        self._machines: list[tuple[AnyProvider, MachineRef]] = []

    def make(self, name: str, installation: Installation, pools: Pools) -> AnyProvider:
        """Return a new provider object on the same service, as after a restart."""
        config = self.adapter.Config.model_validate(self.config)
        return self.adapter(name, config, installation, pools)

    def unreachable(self) -> Mapping[str, Any] | None:
        """Return config keys that point the provider at a service that is down, if there can be
        one.
        """
        return None

    async def boot(self, request: MachineRequest, ref: str) -> None:
        """Called after each create: bring the machine to RUNNING, if the service does not."""

    async def halt(self, request: MachineRequest, ref: str) -> None:
        """Called after `boot` for a script that exits: do what the machine's halt would."""

    async def tick(self) -> None:
        """Called between polls while a test waits: finish deletions and the like."""

    def provider(self, name: str = "box", installation: Installation | None = None) -> AnyProvider:
        made = self.make(name, installation or self.installation, {self.pool.name: self.pool})
        self._providers.append(made)
        return made

    def request(self, provider: AnyProvider, script: str = STAYS, id: str = "") -> MachineRequest:
        """Return a request whose machine is deleted after the test."""
        machine_id = id or f"{provider.installation.prefix}-{secrets.token_hex(4)}"
        self._machines.append((provider, MachineRef(machine_id, self.pool.name)))
        return MachineRequest(machine_id, self.pool.name, script)

    async def create(
        self,
        provider: AnyProvider,
        script: str = STAYS,
        id: str = "",
        *,
        image: str = "",
        for_image: bool = False,
    ) -> MachineRef:
        request = replace(self.request(provider, script, id), image=image, for_image=for_image)
        provider.validate(request)
        ref = ref_of(await provider.create(request))
        await self.boot(request, ref)
        if script == EXITS:
            await self.halt(request, ref)
        return MachineRef(request.id, request.pool, ref)

    async def shaped(
        self, provider: AnyProvider, *sizes: Size, image: str = "", script: str = STAYS
    ) -> tuple[MachineRef, Size | None]:
        """Create a machine for a shape. Return it with its size, if the provider gives that."""
        request = replace(self.request(provider, script), sizes=sizes, shape_image=image)
        provider.validate(request)
        made = await provider.create(request)
        await self.boot(request, ref_of(made))
        size = made.size if isinstance(made, Created) else None
        return MachineRef(request.id, request.pool, ref_of(made)), size

    async def running(self, provider: AnyProvider, id: str = "") -> MachineRef:
        machine = await self.create(provider, id=id)
        await self.reaches(provider, machine, Power.RUNNING)
        return machine

    async def until(self, look: Callable[[], Awaitable[T | None]], what: str) -> T:
        deadline = time.monotonic() + self.patience
        while not (value := await look()):
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            await self.tick()
            await asyncio.sleep(0.05)
        return value

    async def reaches(self, provider: AnyProvider, machine: MachineRef, *powers: Power) -> Sighting:
        async def look() -> Sighting | None:
            seen = await provider.get(machine)
            return seen if seen and seen.power in powers else None

        return await self.until(look, f"{machine.id} to be {' or '.join(powers)}")

    async def lists(self, provider: AnyProvider, *machines: MachineRef) -> dict[str, Sighting]:
        """Wait until exactly these machines are listed, each once. Any other must be DELETING."""
        listed: dict[str, Sighting] = {}

        async def look() -> bool:
            live = [seen for seen in await provider.list() if seen.power is not Power.DELETING]
            listed.clear()
            listed.update({seen.id: seen for seen in live})
            return sorted(seen.id for seen in live) == sorted(m.id for m in machines)

        await self.until(look, f"a list of just {[m.id for m in machines]}")
        return listed

    async def remove(self, provider: AnyProvider, machine: MachineRef) -> None:
        deadline = time.monotonic() + self.patience / 2

        async def look() -> bool:
            try:
                return await provider.delete(machine) or await provider.get(machine) is None
            except Unavailable:  # some services refuse while a machine is being made
                if time.monotonic() > deadline:
                    raise
                return False

        await self.until(look, f"{machine.id} to go")

    async def restart(self, old: AnyProvider) -> AnyProvider:
        """Close a provider, and return the one that takes over its machines."""
        await old.close()
        self._providers = [each for each in self._providers if each is not old]
        new = self.provider(old.name, old.installation)
        self._machines = [(new if owner is old else owner, ref) for owner, ref in self._machines]
        return new

    async def close(self) -> None:
        try:
            await asyncio.gather(*(self.remove(*made) for made in self._machines))
        finally:
            self._machines.clear()
            while self._providers:
                await self._providers.pop().close()
