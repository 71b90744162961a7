"""Refusing a config under which live machines or runners could no longer be found."""

from hostler.core.spec import Spec
from hostler.core.state import State
from hostler.errors import ConfigError


def check(state: State, spec: Spec) -> None:
    """Raise `ConfigError`, or else record where each provider's machines are."""
    _check_nothing_is_orphaned(state, spec)
    _keep_sites(state, spec)


def _check_nothing_is_orphaned(state: State, spec: Spec) -> None:
    problems = [
        f"{table}.{name}: the state still has {what} there; keep the entry until they are gone "
        "(remove it from every pool, and they drain)"
        for table, what, used, known in (
            (
                "providers",
                "machines",
                {m.provider for m in state.machines.values()},
                spec.providers,
            ),
            ("forges", "runners", {r.forge for r in state.runners.values()}, spec.forges),
        )
        for name in sorted(used - set(known))
    ]
    if problems:
        raise ConfigError(*problems)


def _keep_sites(state: State, spec: Spec) -> None:
    """Looked for in another region, machines would seem gone: their jobs lost, their bills not."""
    used = {m.provider for m in state.machines.values() if m.landed_at is not None}
    moved = {}
    for name, entry in spec.providers.items():
        memo = state.memos.get(f"site/{name}")
        if (old := memo.value if memo else "") != entry.site:
            if old and entry.site and name in used:
                raise ConfigError(
                    f'providers.{name}: the state still has machines in "{old}"; '
                    f'add another provider for "{entry.site}", and they drain'
                )
            moved[name] = entry.site
    for name, site in moved.items():
        memo = state.memo(f"site/{name}", site)
        memo.value = site
        state.save(memo)
