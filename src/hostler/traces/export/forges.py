"""Which forges to read, and the reader for each."""

from pathlib import Path

from hostler.config.problems import Problems
from hostler.config.validation import validate
from hostler.errors import ConfigError
from hostler.forges.act.config import ActConfig
from hostler.forges.forgejo.forge import ForgejoConfig
from hostler.forges.gitea.forge import GiteaConfig
from hostler.forges.github.config import GitHubConfig
from hostler.forges.gitlab.config import GitLabConfig
from hostler.forges.port import ForgeConfig
from hostler.onboarding.discovery import find_forge
from hostler.onboarding.options import FORGE, StartOptions
from hostler.traces.export import act, github, gitlab
from hostler.traces.export.result import Harvest

_CONFIGS: dict[str, type[ForgeConfig]] = {
    "gitea": GiteaConfig,
    "forgejo": ForgejoConfig,
    "github": GitHubConfig,
    "gitlab": GitLabConfig,
}


async def at_address(
    address: str, token: str, scope: str | None, ca_file: str | None, plain_http: bool = False
) -> list[ForgeConfig]:
    """A config for each scope that the address stands for."""
    trust = {"ca_file": ca_file} if ca_file else {}
    settings = tuple((("forges", FORGE, key), value) for key, value in trust.items())
    options = StartOptions(
        address, token, (), "", 0, scope, plain_http=plain_http, settings=settings
    )
    site, scopes = await find_forge(options, Path.cwd())
    model, problems = _CONFIGS[site.kind], Problems("")
    table = {"kind": site.kind, "url": site.url, "token": token, **trust}
    found = [validate(model, table | {"scope": s}, (), Path.cwd(), problems) for s in scopes]
    if problems.errors:
        raise ConfigError(*(f"--{problem}" for problem in problems.errors))
    return [config for config in found if config]


async def export(config: ForgeConfig, harvest: Harvest) -> None:
    if isinstance(config, ActConfig):
        await act.export(config, harvest)
    elif isinstance(config, GitHubConfig):
        await github.export(config, harvest)
    elif isinstance(config, GitLabConfig):
        await gitlab.export(config, harvest)
    else:
        raise ConfigError(f'--forge: a forge of kind "{config.kind}" cannot be exported from')
