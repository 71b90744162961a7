"""Loads a config for a replay, which needs its pools and none of its secrets."""

import os
from pathlib import Path
from typing import Any

from hostler.config import Config, parse
from hostler.config.reading import TOO_DEEP, read_toml, too_deep
from hostler.errors import ConfigError
from hostler.settings import split_reference

_STAND_IN = "not-needed-for-a-replay"
# These must have a form that the stand-in lacks, and a replay does as well without them.
_LEFT_OUT = ("proxy", "state", "state_key", "data_dir", "peer_url", "setup", "on_boot", "user_data")


def load_without_secrets(path: Path) -> Config:
    """Like `load`, but a secret that cannot be read here is no error."""
    data, base = read_toml(path), path.absolute().parent
    if too_deep(data):
        raise ConfigError(f"{path}: {TOO_DEEP}")

    def is_missing(value: object) -> bool:
        kind, name = split_reference(value)
        if kind == "env":
            return not os.environ.get(name)
        try:
            return kind == "file" and not os.access(base / Path(name).expanduser(), os.R_OK)
        except (RuntimeError, ValueError):  # no such user, or no path at all
            return True

    def readable(table: dict[str, Any]) -> dict[str, Any]:
        if is_missing(table.get("private_key")):  # a GitHub App's
            app = ("private_key", "app_id", "installation_id")
            table = {k: v for k, v in table.items() if k not in app} | {"token": _STAND_IN}
        kept = {k: v for k, v in table.items() if not (k in _LEFT_OUT and is_missing(v))}
        return {
            k: readable(v) if isinstance(v, dict) else _STAND_IN if is_missing(v) else v
            for k, v in kept.items()
        }

    data.pop("notify", None)
    if isinstance(server := data.get("server"), dict):
        server.pop("tokens", None)
        if is_missing(server.get("state_key")):  # without which that state is refused
            server.pop("state", None)
    return parse(readable(data), base, str(path))
