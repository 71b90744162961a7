"""Refuse a config under which live machines or runners could no longer be found.

A *site* is where an adapter looks, such as a region, an account or a cluster. If hostler looked
elsewhere, its machines would seem gone: their jobs would be failed, and their bills would run on.
"""

from collections.abc import Iterator

from hostler.core.model.records import Machine, RunnerState
from hostler.core.model.state import State
from hostler.core.spec import FINGERPRINT, ProviderSpec, Site, Spec
from hostler.errors import ConfigError

_DRAIN = "`hostler drain` each pool that uses it"


def check(state: State, spec: Spec) -> None:
    """Raise `ConfigError`, or else record where each provider and forge points."""
    problems = [*_dropped(state, spec), *_renamed(state, spec)]
    sites: dict[str, Site] = {}
    for name, entry in spec.providers.items():
        key = f"site/{name}"
        left = differences(state, name, entry.site)
        machines = at_stake(state, name, left)
        if left and machines and entry.moved_from not in left.values():
            problems.append(_provider_moved(entry, left, len(machines)))
        # What cannot be told just now stays on record for as long as it matters.
        sites[key] = {**(_recorded(state, key) if machines and not left else {}), **entry.site}
    for name, site in spec.forge_sites.items():
        key = f"forge-site/{name}"
        left = _left(_recorded(state, key), site)
        # Finished ones do not count: with the old address dead, they would stay for ever.
        runners = (r for r in state.runners.values() if r.state is not RunnerState.FINISHED)
        if left and (count := sum(runner.forge == name for runner in runners)):
            problems.append(
                f"forges.{name}: {_changes(left, site)}, but the state still has "
                f"{_counted(count, 'runner')} there. Change it back, and add another forge for "
                f"the new place, or first {_DRAIN} (with --force if the old place is gone)"
            )
        sites[key] = site
    if problems:
        raise ConfigError(*problems)
    for key, site in sites.items():
        if site != _recorded(state, key):
            memo = state.memo(key, None)
            memo.value = dict(site)
            state.save(memo)


def is_recorded(state: State, provider: str, site: Site) -> bool:
    return site.items() <= _recorded(state, f"site/{provider}").items()


def differences(state: State, provider: str, site: Site) -> Site:
    """Return the recorded values that `site` contradicts."""
    return _left(_recorded(state, f"site/{provider}"), site)


def at_stake(state: State, provider: str, left: Site) -> list[Machine]:
    """Return the machines that a move away from these recorded values would abandon.

    Creates that keep failing do not count, or the settings that fail them could not be corrected.
    """
    unsettled_too = set(left) != {FINGERPRINT}
    return [
        machine
        for machine in state.machines.values()
        if machine.provider == provider
        if machine.confirmed_at is not None
        or (unsettled_too and machine.sent_at is not None and not machine.uncertain)
    ]


def _recorded(state: State, key: str) -> Site:
    value = memo.value if (memo := state.memos.get(key)) else None
    return {"site": value} if value and isinstance(value, str) else value or {}


def _left(old: Site, new: Site) -> Site:
    return {key: old[key] for key, value in new.items() if old.get(key, value) != value}


def _dropped(state: State, spec: Spec) -> Iterator[str]:
    """Yield an error for each provider or forge that has left the config and is still in use."""
    for table, what, used, known in (
        ("providers", "machines", {m.provider for m in state.machines.values()}, spec.providers),
        ("forges", "runners", {r.forge for r in state.runners.values()}, spec.forges),
    ):
        for name in sorted(used - set(known)):
            yield (
                f"{table}.{name}: the state still has {what} there; keep the entry until they "
                "are gone (remove it from every pool, and they drain)"
            )


def _renamed(state: State, spec: Spec) -> Iterator[str]:
    """Yield an error if `server.name` has changed, since ids are listed by the name in them."""
    running_as, _, installation = state.ids.prefix.rpartition("-")
    name = spec.name or running_as
    issued_under = {
        key.rpartition(f"-{installation}-")[0] for key in (*state.machines, *state.runners)
    }
    for old in sorted(issued_under - {"", name}):
        yield (
            f'server.name: it was "{old}" and is now "{name}", but the state still has machines '
            "or runners that are found by the old name. Change it back, `hostler drain` each "
            "pool, and change it once they are gone"
        )


def _provider_moved(entry: ProviderSpec, left: Site, count: int) -> str:
    named = {key: old for key, old in left.items() if key != FINGERPRINT}
    changes = _changes(named, entry.site) or (
        "its credentials or settings have changed and show none of its machines"
    )
    return (
        f"providers.{entry.name}: {changes}, but the state still has "
        f"{_counted(count, 'machine')} at the old place. Change it back, and add another provider "
        f"for the new place, or first {_DRAIN}. If the old place is gone for good, give up its "
        f'machines with moved_from = "{next(iter((named or left).values()))}"'
    )


def _changes(left: Site, site: Site) -> str:
    if "kind" in left:  # then no other value compares
        left = {"kind": left["kind"]}
    keys = {(old, site[key]): key for key, old in left.items()}  # a region may be there twice
    return ", and ".join(
        f'its {k} was "{old}" and is now "{new}"' for (old, new), k in keys.items()
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
