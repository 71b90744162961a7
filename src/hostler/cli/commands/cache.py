"""`hostler cache`: shows the caches, lists and removes their entries, and serves one."""

import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import click

from hostler.cli.support.api_client import Api, running_config
from hostler.cli.support.options import config_option, json_option
from hostler.cli.support.tables import print_table, rough_duration
from hostler.config import Config
from hostler.config.problems import quoted, suggestion
from hostler.core.sizes import spell_bytes
from hostler.errors import ConfigError
from hostler.util.text import printable

F = TypeVar("F", bound=Callable[..., None])

PATH = "/api/v1/caches"
TOKEN = "HOSTLER_CACHE_TOKEN"
name_argument = click.argument("name", required=False)


def _filters(command: F) -> F:
    command = click.option("--key", metavar="TEXT", help="Only keys that begin with this.")(command)
    command = click.option("--ref", help="Only this branch, or a ref in full.")(command)
    return click.option("--repo", metavar="OWNER/NAME", help="Only this repository.")(command)


@click.group("cache", invoke_without_command=True)
@config_option
@json_option
@click.pass_context
def command(ctx: click.Context, config_path: Path, as_json: bool) -> None:
    """Show each cache's size and hit rate by repository."""
    if ctx.invoked_subcommand:
        ctx.default_map = {ctx.invoked_subcommand: {"as_json": as_json}}
        return
    config = running_config(config_path)
    caches = Api(config).ask("GET", PATH)["caches"]
    if as_json:
        click.echo(json.dumps({"caches": caches}, indent=2))
        return
    if not caches:
        click.echo("There is no cache. Add a [caches.NAME] table, and name it in a pool's `cache`.")
    for cache in caches:
        size = f"{_bytes(cache['size'])} of {_bytes(cache['max_size'])}"
        state = cache["problem"] or ("" if cache["serving"] else "starting")
        click.echo(
            printable(f"{cache['name']}: {size}, {_count(cache['entries'])}  {state}".strip())
        )
        columns = ("repository", "entries", "size", "hits", "lookups", "saved", "restored")
        _print(columns, map(_repo_cells, cache["repos"]))


@command.command("list")
@name_argument
@_filters
@config_option
@json_option
def list_entries(name: str | None, config_path: Path, as_json: bool, **filters: str | None) -> None:
    """List a cache's entries, from the one that was used last."""
    found = _entries("GET", running_config(config_path), name, filters)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    _print(("repository", "ref", "size", "unused", "key"), map(_entry_cells, found["entries"]))
    more = "; the rest are not shown" if found["count"] > len(found["entries"]) else ""
    click.echo(f"{_count(found['count'])}, {_bytes(found['size'])}{more}")


@command.command()
@name_argument
@_filters
@click.option("--all", "everything", is_flag=True, help="Remove every entry.")
@config_option
@json_option
def remove(
    name: str | None, everything: bool, config_path: Path, as_json: bool, **filters: str | None
) -> None:
    """Remove the entries that match."""
    if everything == any(filters.values()) or "" in filters.values():
        raise click.UsageError("give --repo, --ref or --key with a value, or else --all")
    found = _entries("DELETE", running_config(config_path), name, filters)
    said = f"Removed {_count(found['count'])}, {_bytes(found['size'])}."
    click.echo(json.dumps(found, indent=2) if as_json else said)


@command.command()
@name_argument
@config_option
def token(name: str | None, config_path: Path) -> None:
    """Print the token for `hostler cache serve` on another host. Keep it secret."""
    click.echo(_token(running_config(config_path), name))


@command.command()
@name_argument
@click.option("--url", help=f"hostler's URL for machines. The token then comes from {TOKEN}.")
@click.option(
    "--path", type=click.Path(file_okay=False), help="Use this directory, not the config's."
)
@click.option("--plain-http", is_flag=True, help="Allow an http:// --url beyond loopback.")
@config_option
def serve(
    name: str | None, url: str | None, path: str | None, plain_http: bool, config_path: Path
) -> None:
    """Serve a cache that has `external = true`, such as on a host near the machines.

    It takes its settings from hostler. With no --url, it finds hostler by the config.
    """
    from hostler.cli.support import cache_server  # it is slow to load

    if url:
        cache_server.serve_for(url, os.environ.get(TOKEN, ""), name, path, plain_http)
    else:
        config = running_config(config_path)
        cache_server.serve_here(config, _token(config, name), path)


def _chosen(config: Config, name: str | None) -> str:
    names = [cache["name"] for cache in Api(config).ask("GET", PATH)["caches"]]
    if name in names or (name is None and len(names) == 1):
        return f"{PATH}/{quote(name or names[0])}"
    if not names:
        raise ConfigError("the running hostler has no [caches.NAME] table")
    what = "name a cache" if name is None else f"no cache {quoted(name)}"
    raise ConfigError(what + suggestion(name or "", names))


def _token(config: Config, name: str | None) -> str:
    return str(Api(config).ask("GET", f"{_chosen(config, name)}/token")["token"])


def _entries(
    method: str, config: Config, name: str | None, filters: dict[str, str | None]
) -> dict[str, Any]:
    query = {key: value for key, value in filters.items() if value}
    return Api(config).ask(method, f"{_chosen(config, name)}/entries", **query)


def _count(entries: int) -> str:
    return "1 entry" if entries == 1 else f"{entries:,} entries"


def _bytes(count: int) -> str:
    return spell_bytes(count) if count >= 2**20 else f"{-(-count // 1024)} KB"


def _repo_cells(row: dict[str, Any]) -> tuple[str, ...]:
    lookups = row["hits"] + row["misses"]
    rate = f"{row['hits'] / lookups:.0%}" if lookups else ""
    moved = (_bytes(row[key]) for key in ("saved", "restored"))
    return (
        printable(row["repo"]),
        f"{row['entries']:,}",
        _bytes(row["size"]),
        rate,
        f"{lookups:,}",
        *moved,
    )


def _entry_cells(row: dict[str, Any]) -> tuple[str, ...]:
    unused = rough_duration(max(0.0, time.time() - row["used_at"]))
    return tuple(map(printable, (row["repo"], row["ref"], _bytes(row["size"]), unused, row["key"])))


def _print(columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    if rows := list(rows):
        print_table(columns, rows)
