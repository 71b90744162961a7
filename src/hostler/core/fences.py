"""Decide which repositories' jobs a pool may serve.

A forge gives a runner any job in the scope that the runner is registered with, so withholding a
machine keeps no job out. A pool that must keep jobs out is *fenced*: each of its runners is
registered with the one repository whose job it was started for.
"""

from fnmatch import fnmatchcase

from hostler.core.spec import ForgeSpec, PoolSpec

UNNAMED = "#"  # begins a repository that its forge gives only by number


def is_listed(repo: str, patterns: tuple[str, ...]) -> bool:
    """Whether a pattern names the repository or its owner, in any letter case."""
    name = repo.lower()
    return any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}/*") for p in patterns)


def is_named(repo: str) -> bool:
    """Whether the forge has given the repository's name, and not only its number."""
    return bool(repo) and not repo.startswith(UNNAMED)


def refusing_list(repo: str, allow: tuple[str, ...], deny: tuple[str, ...]) -> str:
    """Return "allow" or "deny" if that list shuts the repository out, and else nothing."""
    if is_listed(repo, deny):
        return "deny"
    return "allow" if allow and not is_listed(repo, allow) else ""


def refusal(forge: ForgeSpec, repo: str) -> str:
    """Return a sentence on why the forge's lists shut this repository out, if they do."""
    if not (name := refusing_list(repo, forge.allow, forge.deny)):
        return ""
    verb = "is" if name == "deny" else "is not"
    return f"{repo} {verb} on the {name} list of forge {forge.name}"


def serves(pool: PoolSpec, forge: str, repo: str) -> bool:
    """Whether the pool's fence, if it has one, lets this repository in."""
    if forge not in pool.fenced:
        return True
    return is_named(repo) and (not pool.repos or is_listed(repo, pool.repos))


def may_register(pool: PoolSpec, forge: ForgeSpec, repo: str) -> bool:
    """Whether the config allows a runner for this repository or, with none, for the scope."""
    if forge.name not in pool.fenced:
        return not repo
    return serves(pool, forge.name, repo) and not refusal(forge, repo)
