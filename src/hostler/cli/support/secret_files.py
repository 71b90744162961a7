"""Moves the secrets of a new config into private files, so that the config can be shared."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, SecretStr

from hostler.config import Config
from hostler.onboarding.config_builder import ConfigBuilder, Key
from hostler.onboarding.state_directory import private_directory
from hostler.settings import is_reference
from hostler.store.locations import passwords


def file_for(config_path: Path, suffix: str) -> Path:
    """Return the path for a secret. A file that is already beside the config stays there."""
    beside = config_path.absolute().with_suffix(suffix)
    return beside if os.path.lexists(beside) else private_directory(beside.parent) / beside.name


def take_out(builder: ConfigBuilder, config: Config, config_path: Path) -> dict[Path, str]:
    """Replace each pasted secret by a `file:` reference. Return what to write in each file."""
    read = {"server": config.server, "forges": config.forges}
    places = [*_secrets_in(read | {"providers": config.providers, "pools": config.pools})]
    if passwords(config.server.state):
        places.append(("server", "state"))
    files = {}
    for at in places:
        if isinstance(pasted := builder.get(*at), str) and not is_reference(pasted):
            files[file := file_for(config_path, f".{quote('-'.join(at), safe='')}")] = pasted
            builder.put(at, f"file:{file}")
    return files


def _secrets_in(value: object, at: Key = ()) -> Iterator[Key]:
    if isinstance(value, SecretStr):
        yield at
    elif isinstance(value, BaseModel | Mapping):
        for key, item in dict(value).items():
            yield from _secrets_in(item, (*at, key))
