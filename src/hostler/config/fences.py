"""Which pools need a fence on which forges, and whether each forge can enforce it."""

from hostler.config.models import Config, PoolConfig
from hostler.config.problems import Place, Problems
from hostler.core import fences
from hostler.forges.port import AnyForge, ForgeConfig


def needs_fence(pool: PoolConfig, forge: ForgeConfig) -> bool:
    return bool(pool.only_repos or forge.allow or forge.deny) or _reuses_unshared(pool)


def is_fenced(pool: PoolConfig, forge: AnyForge) -> bool:
    """A scope of one repository is a fence already."""
    return needs_fence(pool, forge.config) and not forge.traits.single_repo


def dedicates(pool: PoolConfig, forge: AnyForge) -> bool:
    """Whether jobs of different repositories could otherwise meet on one machine."""
    return _reuses_unshared(pool) and not forge.traits.single_repo


def _reuses_unshared(pool: PoolConfig) -> bool:
    return pool.uses != 1 and not pool.share_machines


def check_fence(config: Config, name: str, forge: AnyForge, problems: Problems) -> None:
    at, pool = ("pools", name), config.pools[name]
    if not problems.sound(at, "repos", "max_uses", "slots", "share_machines"):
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
    obstacle = forge.cannot_fence(forge.pools[name]) or _needs_spare_runners(config, pool)
    if not obstacle:
        return
    for key in (key for key in ("allow", "deny") if getattr(forge.config, key)):
        message = f'cannot be enforced in pool "{name}": {obstacle}'
        problems.error(("forges", forge.name, key), f"{message}; or remove `{key}`")
    if pool.only_repos:
        problems.error((*at, "repos"), f'cannot be enforced on "{forge.name}": {obstacle}')
    if dedicates(pool, forge):
        problems.error(
            (*at, "share_machines"),
            f'a reused machine cannot be kept to one repository of "{forge.name}": {obstacle}; '
            "or, if they all trust each other, add share_machines = true",
        )


def _needs_spare_runners(config: Config, pool: PoolConfig) -> str:
    warm = pool.warm
    rules = (warm, *warm.schedule)
    if not (warm.wait_cost or any(rule.min_idle or rule.scale_factor for rule in rules)):
        return ""
    why = "a listening warm runner would take any repository's job"
    if warm.listening:
        return f"{why}; remove warm.listening"
    known = [name for name in pool.provider_names if name in config.providers]
    blind = any(config.home_url(name) is None for name in known)
    return f"{why}; set server.url, so that warm machines need no runner" if blind else ""


def _check_the_one_repo(pool: PoolConfig, at: Place, forge: AnyForge, problems: Problems) -> None:
    """Its scope is the fence, so the lists can only agree with it."""
    settings = forge.config
    repo = settings.scope.partition(":")[2]
    if pool.only_repos and not fences.is_listed(repo, pool.only_repos):
        message = f'leaves out {repo}, the one repository of "{forge.name}"'
        problems.error((*at, "repos"), f"{message}; add it, or take that forge off the pool")
    denied = fences.is_listed(repo, settings.deny)
    if denied or (settings.allow and not fences.is_listed(repo, settings.allow)):
        key = "deny" if denied else "allow"
        problems.error(("forges", forge.name, key), f"shuts out {repo}, which is its whole scope")
