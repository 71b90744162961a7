"""Adapters as a third party would ship them, found through real entry points."""

import asyncio

from hostler import errors
from hostler.forges.port import Forge, ForgeConfig, ForgeTraits
from hostler.guest.launch import Launch
from hostler.providers.port import Provider, ProviderConfig, ProviderTraits
from hostler.settings import Secret, Settings, Size

ENTRY_POINTS = f"""
[hostler.forges]
anvil = {__name__}:Anvil
[hostler.providers]
barn = {__name__}:Barn
cloud = no_such_sdk:Cloud
impostor = {__name__}:Settings
"""
METADATA = "Metadata-Version: 2.1\nName: farm\nVersion: 1\nProvides-Extra: cloud\n"


class AnvilConfig(ForgeConfig):
    token: Secret
    takes_shapes: bool = True


class AnvilOptions(Settings):
    group: str = "default"
    """A plugin's own words."""


class Anvil(Forge):
    Config = AnvilConfig
    PoolOptions = AnvilOptions

    @property
    def traits(self):
        single_repo = self.config.scope.startswith("repo:")
        return ForgeTraits(settle=7, single_repo=single_repo, takes_shapes=self.config.takes_shapes)

    def offer(self, pool):
        if not pool.labels:
            raise ValueError("needs a label")
        return frozenset(label.lower() for label in pool.labels)

    def launch(self, runner):
        return Launch(f"exec {self.config.runner} {runner.credentials['token']}", "false")

    async def check(self):
        if (token := self.config.token.get_secret_value()).startswith("revoked"):
            raise errors.Misconfigured(f"the token {token} was refused\x1b[2J")


Anvil.__abstractmethods__ = frozenset()


class BarnConfig(ProviderConfig):
    key: Secret | None = None
    memory: Size | None = None
    suspends: bool = False
    boot_limit: int = 10**6
    mood: str = "fine"
    network: str = ""
    makes: tuple[str, ...] = ("cpu", "ram", "disk", "image")


class BarnOptions(Settings):
    zones: frozenset[str] = frozenset()
    password: Secret | None = None


class Barn(Provider):
    Config = BarnConfig
    PoolOptions = BarnOptions
    meeting = None

    @property
    def traits(self):
        timeout = 0.01 if self.config.mood == "hangs" else 60
        return ProviderTraits(
            can_suspend=self.config.suspends,
            list_interval=11,
            timeout=timeout,
            shape_keys=self.config.makes,
        )

    def validate(self, request):
        if len(request.boot_script) > self.config.boot_limit:
            raise errors.Misconfigured("the boot script is too large")

    async def check(self):
        match self.config.mood:
            case "hangs":
                await asyncio.Event().wait()
            case "down":
                raise errors.Unavailable("connection refused")
            case "buggy":
                raise KeyError("oops")
            case "meets":
                await self.meeting.wait()


Barn.__abstractmethods__ = frozenset()
