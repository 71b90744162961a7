"""Hashes of the config, from which the core detects what a reload or a restart has changed."""

import hashlib
import hmac
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, SecretStr

from hostler.config.models import Config, PoolConfig
from hostler.providers.port import ProviderConfig

_OF_THE_RUNNER = {"kind", "runner", "runner_mirror", "runner_sha256", "runner_version"}


def template(config: Config, pool: PoolConfig, provider: str, key: bytes) -> str:
    """Hash all that goes into a pool's machines. A machine with another hash has drifted.

    Defaults are left out, so a release that adds a key does not replace every idle machine.
    """
    return _digest([*_settings(config, pool, provider), *_access(config, pool, key)])


def baked(config: Config, pool: PoolConfig, provider: str) -> str:
    """Hash all that goes into a baked image: the machine's settings, and which runners it has."""
    runners = [
        config.forges[name].model_dump(include=_OF_THE_RUNNER, exclude_defaults=True)
        for name in pool.forges
    ]
    return _digest([*_settings(config, pool, provider), runners])


def _settings(config: Config, pool: PoolConfig, provider: str) -> list[Any]:
    common = set(ProviderConfig.model_fields) - {"kind"}
    parts: list[Any] = [
        pool.image,
        pool.size,
        config.providers[provider].model_dump(exclude_defaults=True, exclude=common),
        pool.provider[provider].model_dump(exclude_defaults=True),
    ]
    if profile := pool.profile_keys():
        parts.append(profile)
    return parts


def guard(config: Config, pool: PoolConfig, key: bytes) -> str:
    """Hash all that limits a job's rights. A machine with another hash may take no more jobs."""
    rights = pool.model_dump(include={"user", "sudo", "docker"}, exclude_defaults=True)
    limits = [*_access(config, pool, key), *([rights] if rights else [])]
    return _digest(limits) if limits else ""


def of_table(table: object, key: bytes) -> str:
    """Hash a whole table, including its secrets. The hash is keyed, because it is stored."""
    text = json.dumps(table, sort_keys=True, default=_revealed)
    return hmac.new(key, text.encode(), "sha256").hexdigest()[:16]


def _revealed(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


def _access(config: Config, pool: PoolConfig, key: bytes) -> list[Any]:
    """Return what decides who may use a machine, and which secrets they get."""
    parts: list[Any] = []
    forges = [config.forges[name] for name in pool.forges]
    lists = [*pool.only_repos, *([f.allow, f.deny] for f in forges if f.allow or f.deny)]
    if lists and pool.uses != 1:  # what a repository that is now shut out has left must go
        parts.append(lists)
    if pool.secrets:  # a runner that listens has them already
        secrets = json.dumps(pool.secret_env, sort_keys=True).encode()
        parts.append(hmac.new(key, secrets, "sha256").hexdigest())
    return parts


def _digest(parts: list[Any]) -> str:
    text = json.dumps(_without_secrets(parts), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(k): _without_secrets(v) for k, v in value.items() if type(v) is not SecretStr}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_without_secrets(item) for item in value if type(item) is not SecretStr]
    return value
