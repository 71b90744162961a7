"""The shared code of `drain`, `pause`, `resume` and `remove`."""

import json
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from hostler.cli.support.api_client import Api, chosen_api
from hostler.config.problems import quoted, suggestion
from hostler.errors import HostlerError, Refused
from hostler.explain.answer import MIN_ID_SUFFIX
from hostler.util.text import printable

WAIT_INTERVAL = 0.5

force_option = click.option("--force", is_flag=True, help="End its jobs and leases now.")
all_option = click.option("--all", "every_pool", is_flag=True, help="Every pool.")
wait_option = click.option("--wait", is_flag=True, help="Return once the machines are gone.")


def complete(*kinds: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Return a shell completer for the running hostler's "pools" or "machines"."""

    def names(ctx: click.Context, _: click.Parameter, begun: str) -> list[str]:
        try:
            report = chosen_api(ctx).status()
        except (HostlerError, click.UsageError):
            return []
        found = (row.get("name") or row["id"] for kind in kinds for row in report[kind])
        return [name for name in found if name.startswith(begun)]

    return names


def act(
    api: Api,
    verb: str,
    target: str | None,
    kinds: tuple[str, ...],
    *,
    every_pool: bool = False,
    as_json: bool,
    force: bool = False,
    wait: bool = False,
) -> None:
    """Have the running hostler apply `verb` to pools or a machine, and print the outcome."""
    if every_pool == (target is not None):
        raise click.UsageError(f"name a {_one_of(kinds)}, or else give --all")
    report, outcomes = api.status(), []
    everything = [(pool["name"], "") for pool in report["pools"] if pool["configured"]]
    for pool, machine in everything if target is None else [_find(report, verb, target, kinds)]:
        path = f"/api/v1/pools/{quote(pool, safe='')}"
        path += f"/machines/{quote(machine, safe='')}" if machine else ""
        outcomes.append(api.ask("POST", f"{path}/{verb}", **({"force": "true"} if force else {})))
        if not as_json:
            click.echo(_sentence(outcomes[-1], machine))
    if as_json:
        click.echo(json.dumps({"pools": outcomes} if every_pool else outcomes[0], indent=2))
    if wait:
        leaving = {machine for each in outcomes for machine in each["leaving"]}
        of_removed_pools = (machine["id"] for machine in report["machines"] if every_pool)
        _wait_until_gone(api, {*leaving, *of_removed_pools})


def _one_of(kinds: tuple[str, ...]) -> str:
    return " or ".join(kind.removesuffix("s") for kind in kinds)


def _find(
    report: dict[str, Any], verb: str, target: str, kinds: tuple[str, ...]
) -> tuple[str, str]:
    """Resolve `target` to a pool and a machine. The machine is "" if the target is a pool."""
    target, pools = target.strip(), [pool["name"] for pool in report["pools"]]
    pool_of = {machine["id"]: machine["pool"] for machine in report["machines"]}
    if target in pools:
        if "pools" not in kinds:
            raise Refused(f"{target} is a pool, and {verb} takes a machine; use `hostler drain`")
        return target, ""
    ends_so = [m for m in pool_of if len(target) >= MIN_ID_SUFFIX and m.endswith(target)]
    if ends_so and "machines" not in kinds:
        raise Refused(f"{ends_so[0]} is a machine, and {verb} takes a pool")
    if len(ends_so) > 1:
        raise Refused(f"{target} is the end of {len(ends_so)} machines' ids; give more of it")
    if ends_so and not pool_of[ends_so[0]]:
        raise Refused(f"{ends_so[0]} is an orphan, and is already being deleted")
    if ends_so:
        return pool_of[ends_so[0]], ends_so[0]
    hint = suggestion(target, pools if "pools" in kinds else ()) or "; `hostler status` lists them"
    raise Refused(printable(f"no {_one_of(kinds)} {quoted(target)}{hint}"))


def _sentence(outcome: dict[str, Any], machine: str) -> str:
    pool, busy, count = outcome["pool"], outcome["busy"], len(outcome["leaving"])
    work = "1 job or lease" if busy == 1 else f"{busy} jobs or leases"
    fate = f"; {work} ended by force" if outcome["forced"] else f", but {work} may finish first"
    if machine:
        return f"{machine} will be deleted{fate if busy else ''}"
    undo = f"`hostler resume {pool}` undoes this"
    if outcome["mode"] == "draining":
        machines = f"{count} machine{'' if count == 1 else 's'} will be deleted"
        return f"{pool} is draining: {machines}{fate if busy else ''}; {undo}"
    if outcome["mode"] == "paused":
        return f"{pool} is paused: running jobs go on, and nothing new starts; {undo}"
    return f"{pool} is active"


def _wait_until_gone(api: Api, leaving: set[str]) -> None:
    while leaving := leaving & {machine["id"] for machine in api.status()["machines"]}:
        time.sleep(WAIT_INTERVAL)
