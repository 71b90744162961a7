"""Which repositories' jobs a pool serves.

A forge gives a runner any job in the scope that it is registered with, so withholding a machine
keeps no job out. A pool that must is *fenced*: each of its runners is registered with the one
repository whose job it was started for.
"""

from fnmatch import fnmatchcase

from hostler.core.spec import ForgeSpec, PoolSpec

UNNAMED = "#"  # begins a repository that its forge gives only by number


def is_listed(repo: str, patterns: tuple[str, ...]) -> bool:
    name = repo.lower()
    return any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}/*") for p in patterns)


def is_named(repo: str) -> bool:
    return bool(repo) and not repo.startswith(UNNAMED)


def refusing_list(repo: str, allow: tuple[str, ...], deny: tuple[str, ...]) -> str:
    """The name of the list that shuts this repository out, if one does."""
    if is_listed(repo, deny):
        return "deny"
    return "allow" if allow and not is_listed(repo, allow) else ""


def refusal(forge: ForgeSpec, repo: str) -> str:
    """Why the forge's lists shut this repository out, if they do."""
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
    """Whether the config allows a runner of this repository, or with none, of the whole scope."""
    if forge.name not in pool.fenced:
        return not repo
    return serves(pool, forge.name, repo) and not refusal(forge, repo)
