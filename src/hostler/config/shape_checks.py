"""Checks that a pool's forges and providers can do what its `shapes` table allows."""

from collections.abc import Mapping

from hostler.config.models import PoolConfig
from hostler.config.problems import Problems
from hostler.forges.port import AnyForge
from hostler.providers.port import AnyProvider


def check_forge_takes_shapes(
    name: str, pool: PoolConfig, forge: AnyForge, problems: Problems
) -> None:
    at = ("pools", name)
    if pool.shapes is None:
        return
    if not forge.traits.takes_shapes:
        problems.error((*at, "shapes"), f'forge "{forge.name}" cannot give a runner a shape')
    elif forge.traits.advertises:
        why = f'forge "{forge.name}" must know each label beforehand'
        if not pool.shapes.menu:
            problems.warn((*at, "shapes"), f'{why}; list them, as in menu = ["cpu=8/ram=32"]')
        if pool.grow_on_oom:
            problems.warn((*at, "grow_on_oom"), f"does nothing for scale sets, as of {forge.name}")


def check_providers_make_shapes(
    name: str, pool: PoolConfig, keys_of: Mapping[str, tuple[str, ...]], problems: Problems
) -> None:
    """Report each key that a job may ask for, and that none of the pool's providers can honour."""
    if pool.shapes is None or not all(each in keys_of for each in pool.provider_names):
        return
    names = " or ".join(f'"{each}"' for each in pool.provider_names)
    for key in pool.shapes.allowed_keys if names else ():
        if not any(key in keys_of[each] for each in pool.provider_names):
            place = key if getattr(pool.shapes, key) else "menu"
            message = f"provider {names} cannot make a machine by its {key}"
            problems.error(("pools", name, "shapes", place), message)


def check_caps_count(provider: AnyProvider, problems: Problems) -> None:
    """Report the keys that need to know a machine's size, where the provider does not."""
    for key in ("max_cpus", "max_memory", "cpu_price", "ram_price"):
        if getattr(provider.config, key) and "cpu" not in provider.traits.shape_keys:
            message = "this kind of provider does not say what its machines have"
            problems.error(("providers", provider.name, key), message)
