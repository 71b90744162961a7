"""`hostler scalesets`: lists and deletes GitHub's runner scale sets."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from hostler.adapters import Installation
from hostler.cli.support.options import config_option, json_option, plain_http_option
from hostler.cli.support.tables import table
from hostler.cli.support.terminal import run_to_completion
from hostler.config import load
from hostler.config.problems import Problems
from hostler.config.validation import validate
from hostler.errors import ConfigError, Refused
from hostler.forges.github import GitHub
from hostler.forges.github.config import GitHubConfig
from hostler.forges.github.scale_sets import ScaleSet, Statistics
from hostler.forges.github.session import Session, Taken
from hostler.onboarding.forge_detection import known_site, scope_by_path
from hostler.onboarding.options import refuse_clear
from hostler.util.text import printable

Listed = list[tuple[GitHub, ScaleSet]]


def _where(function: Callable[..., None]) -> Callable[..., None]:
    forge = click.option(
        "--forge", metavar="URL", help="An organisation or repository, in place of a config."
    )
    token = click.option("--token", metavar="TOKEN", help="With --forge: env:NAME or file:PATH.")
    return forge(token(plain_http_option(config_option(json_option(function)))))


@click.group("scalesets")
def command() -> None:
    """List or delete GitHub's scale sets."""


@command.command("list")
@_where
def list_sets(
    forge: str | None, token: str | None, plain_http: bool, config_path: Path, as_json: bool
) -> None:
    """List every scale set in the scopes of the config's GitHub forges, whoever made it."""
    configs = _configs(forge, token, plain_http, config_path)

    async def read() -> list[dict[str, Any]]:
        async with _listed(configs) as listed:
            return [_row(*each) for each in listed]

    rows = run_to_completion(read())
    if as_json:
        click.echo(json.dumps({"scale_sets": rows}, indent=2))
    elif rows:
        cells = ((row | {"labels": ",".join(row["labels"])}).values() for row in rows)
        Console(width=200).print(table(rows[0], cells))
    else:
        click.echo("There are no scale sets.")


@command.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if it has runners or a listener.")
@_where
def delete(
    name: str,
    force: bool,
    forge: str | None,
    token: str | None,
    plain_http: bool,
    config_path: Path,
    as_json: bool,
) -> None:
    """Delete the scale set with this name or id."""
    configs = _configs(forge, token, plain_http, config_path)

    async def work() -> dict[str, Any]:
        async with _listed(configs) as listed:
            adapter, found = _only(listed, name)
            if not force:
                await _prove_unused(adapter, found)
            await adapter.scale_sets.delete(found.id)
            return _row(adapter, found)

    row = run_to_completion(work())
    said = printable(f"Deleted scale set {row['name']} of {row['scope']}.")
    click.echo(json.dumps({"deleted": row}, indent=2) if as_json else said)


def _configs(
    address: str | None, token: str | None, plain_http: bool, path: Path
) -> list[GitHubConfig]:
    if bool(address) != bool(token):
        raise click.UsageError("to do without a config, give both --forge and --token")
    if not address:
        configs = [each for each in load(path).forges.values() if isinstance(each, GitHubConfig)]
        if not configs:
            raise ConfigError(f"{path}: forges: none is of the kind github")
        return list({(each.url, each.scope.lower()): each for each in configs}.values())
    try:
        site = known_site(address if "://" in address else f"https://{address}", "github")
    except ValueError:
        site = None
    if not (site and (scope := scope_by_path(site))):
        raise ConfigError("--forge: give the address of an organisation or repository")
    refuse_clear(site.url, plain_http)
    keys, problems = {"kind": "github", "url": site.url, "scope": scope}, Problems("the flags")
    config = validate(GitHubConfig, keys | {"token": token}, (), Path.cwd(), problems)
    problems.raise_errors()
    assert config is not None
    return [config]


@asynccontextmanager
async def _listed(configs: list[GitHubConfig]) -> AsyncIterator[Listed]:
    listed: Listed = []
    async with AsyncExitStack() as stack:
        for config in configs:
            adapter = GitHub("main", config, Installation("hostler", "command", Path()), {})
            stack.push_async_callback(adapter.close)
            listed += [(adapter, found) for found in await adapter.scale_sets.listed()]
        yield listed


def _only(listed: Listed, name: str) -> tuple[GitHub, ScaleSet]:
    named = [each for each in listed if name.lower() in (each[1].name.lower(), str(each[1].id))]
    if not named:
        raise Refused(f'no scale set has the name or id "{name}"; see `hostler scalesets list`')
    if len(named) > 1:
        raise Refused(f'"{name}" fits {len(named)} scale sets; give an id, or a scope in --forge')
    return named[0]


async def _prove_unused(adapter: GitHub, found: ScaleSet) -> None:
    """Raise if the scale set has runners or a listener. GitHub allows one session at a time."""
    try:
        async with Session(adapter.scale_sets, found, adapter.installation) as session:
            if not await session.has_runners():
                return
        why = "has runners, which would listen for ever; wait until they are gone"
    except Taken:
        why = "has a listener, or had one that was killed just now; stop it and wait"
    raise Refused(printable(f"scale set {found.name} {why}, or give --force"))


def _row(adapter: GitHub, found: ScaleSet) -> dict[str, Any]:
    statistics = found.statistics or Statistics()
    return {
        "scope": adapter.config.scope,
        "id": found.id,
        "name": found.name,
        "group": found.group_name,
        "labels": [label.name for label in found.labels],
        "runners": statistics.runners,
        "jobs": statistics.assigned,
    }
