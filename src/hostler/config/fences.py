"""Works out which pools need a fence, and checks that their forges can enforce it.

A fence keeps a runner to one repository. It is needed by `repos`, `allow` and `deny`, and wherever
a reused machine must not be shared between repositories.
"""

import re

from hostler.config.models import Config, PoolConfig
from hostler.config.problems import Place, Problems, quoted
from hostler.core import fences
from hostler.forges.port import AnyForge, ForgeConfig
from hostler.forges.repo_runners import is_one_repo


def needs_fence(pool: PoolConfig, forge: ForgeConfig) -> bool:
    return bool(pool.only_repos or forge.allow or forge.deny) or _reuses_unshared(pool)


def is_fenced(pool: PoolConfig, forge: AnyForge) -> bool:
    """Whether the pool's runners need a fence on this forge. A one-repository scope is one."""
    return needs_fence(pool, forge.config) and not forge.traits.single_repo


def dedicates(pool: PoolConfig, forge: AnyForge) -> bool:
    """Whether each reused machine must be kept to the first repository that it serves."""
    return _reuses_unshared(pool) and not forge.traits.single_repo


def _reuses_unshared(pool: PoolConfig) -> bool:
    return pool.uses != 1 and not pool.share_machines


def check_fence(config: Config, name: str, forge: AnyForge, problems: Problems) -> None:
    at, pool = ("pools", name), config.pools[name]
    if not problems.was_read(at, "repos", "max_uses", "slots", "share_machines"):
        return
    if forge.traits.single_repo:
        _check_the_one_repo(pool, at, forge, problems)
    elif pool.secrets and pool.repos is None:
        problems.warn(
            (*at, "secrets"),
            f'reach a job of any repository in "{forge.name}" that asks for the pool\'s labels; '
            'name the repositories in `repos`, or write repos = ["*"]',
        )
    if not is_fenced(pool, forge):
        return
    reason = forge.cannot_fence(forge.pools[name]) or _needs_spare_runners(config, pool)
    if not reason:
        return
    for key in (key for key in ("allow", "deny") if getattr(forge.config, key)):
        message = f'cannot be enforced in pool "{name}": {reason}'
        problems.error(("forges", forge.name, key), f"{message}; or remove `{key}`")
    if pool.only_repos:
        problems.error((*at, "repos"), f'cannot be enforced on "{forge.name}": {reason}')
    if dedicates(pool, forge):
        problems.error(
            (*at, "share_machines"),
            f'a reused machine cannot be kept to one repository of "{forge.name}": {reason}; '
            "or, if they all trust each other, add share_machines = true",
        )


def check_lists(config: Config, problems: Problems) -> None:
    """Refuse an entry that can match no repository. In `deny`, it would shut nobody out."""
    for name, forge in config.forges.items():
        for key in ("allow", "deny"):
            for entry in (entry for entry in getattr(forge, key) if not _may_match(entry, forge)):
                problems.error(("forges", name, key), _outside(entry, forge))
    for name, pool in config.pools.items():
        forges = [config.forges[each] for each in pool.forges if each in config.forges]
        for entry in pool.only_repos if forges else ():
            place, holding = ("pools", name, "repos"), [f for f in forges if _may_match(entry, f)]
            if not holding:
                problems.error(place, _outside(entry, forges[0]))
            elif is_one_repo(entry) and all(_shuts_out(forge, entry) for forge in holding):
                problems.error(
                    place, f"{quoted(entry)} is shut out by its forge's `allow` or `deny`"
                )


def _owner(forge: ForgeConfig) -> str:
    """Return the path that all the scope's repositories begin with, or "" if it is unknown."""
    kind, _, name = forge.scope.lower().partition(":")
    return name if kind in ("org", "group", "user") and not name.isdecimal() else ""


def _may_match(entry: str, forge: ForgeConfig) -> bool:
    owner, fixed = _owner(forge), re.split(r"[*?\[]", f"{entry}/")[0]
    return not owner or fixed.startswith(f"{owner}/") or f"{owner}/".startswith(fixed)


def _outside(entry: str, forge: ForgeConfig) -> str:
    meant = f"{_owner(forge)}/{entry.rpartition('/')[2]}"
    return f"{quoted(entry)} matches no repository of {forge.scope}; did you mean {quoted(meant)}?"


def _shuts_out(forge: ForgeConfig, repo: str) -> str:
    """Return "allow" or "deny" if that list excludes the repository, else ""."""
    return fences.refusing_list(repo, forge.allow, forge.deny)


def _needs_spare_runners(config: Config, pool: PoolConfig) -> str:
    """Return why the pool's warm runners would defeat a fence, or ""."""
    warm = pool.warm
    rules = (warm, *warm.schedule)
    if not (warm.wait_cost or any(rule.min_idle or rule.scale_factor for rule in rules)):
        return ""
    why = "a listening warm runner would take any repository's job"
    if warm.listening:
        return f"{why}; remove warm.listening"
    known = [name for name in pool.provider_names if name in config.providers]
    agentless = any(config.callback_url(name) is None for name in known)
    return f"{why}; set server.url, so that warm machines need no runner" if agentless else ""


def _check_the_one_repo(pool: PoolConfig, at: Place, forge: AnyForge, problems: Problems) -> None:
    """Check that the lists do not exclude the only repository in the forge's scope."""
    settings = forge.config
    repo = settings.scope.partition(":")[2]
    if pool.only_repos and not fences.is_listed(repo, pool.only_repos):
        message = f'leaves out {repo}, the one repository of "{forge.name}"'
        problems.error((*at, "repos"), f"{message}; add it, or take that forge off the pool")
    if key := _shuts_out(settings, repo):
        problems.error(("forges", forge.name, key), f"shuts out {repo}, which is its whole scope")
