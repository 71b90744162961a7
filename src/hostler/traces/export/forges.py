"""Make the forge adapters whose history `hostler trace export --forge` reads."""

from pathlib import Path

from hostler.adapters import Installation
from hostler.config.plugins import Kinds
from hostler.config.problems import Problems
from hostler.config.validation import validate
from hostler.errors import ConfigError
from hostler.forges.port import AnyForge, Forge, ForgeConfig
from hostler.onboarding.discovery import find_forge
from hostler.onboarding.options import FORGE, StartOptions


async def at_address(
    address: str, token: str, scope: str | None, ca_file: str | None, plain_http: bool = False
) -> list[AnyForge]:
    """Return an adapter for each scope that the address stands for."""
    trust = {"ca_file": ca_file} if ca_file else {}
    settings = tuple((("forges", FORGE, key), value) for key, value in trust.items())
    options = StartOptions(
        address, token, (), "", 0, scope, plain_http=plain_http, settings=settings
    )
    site, scopes = await find_forge(options, Path.cwd())
    adapter, problems = Kinds("forge", Forge).load(site.kind), Problems("")
    table = {"kind": site.kind, "url": site.url, "token": token, **trust}
    tables = (table | {"scope": each} for each in scopes)
    configs = [validate(adapter.Config, each, (), Path.cwd(), problems) for each in tables]
    if problems.errors:
        raise ConfigError(*(f"--{problem}" for problem in problems.errors))
    return [for_history(adapter, FORGE, config) for config in configs if config]


def for_history(adapter: type[AnyForge], name: str, config: ForgeConfig) -> AnyForge:
    """Return an adapter with no pools and no state, which is enough to read past jobs."""
    if adapter.history is Forge.history:
        raise ConfigError(f'--forge: a forge of kind "{config.kind}" cannot be exported from')
    return adapter(name, config, Installation("hostler", "export", Path()), {})
