"""Chooses where `hostler run --forge` and `hostler init` keep the state and the secrets.

That is never the working directory, which may be a checkout that gets committed or copied into an
image. Each working directory maps to its own private one, so later commands there find it again.
"""

import hashlib
import os
import re
from pathlib import Path

from hostler.errors import ConfigError

STATE, DATA = "hostler.db", "hostler.db-data"


def private_directory(base_dir: Path) -> Path:
    """Return the private directory for `base_dir`. It may not exist yet."""
    if given := os.environ.get("STATE_DIRECTORY"):  # as systemd sets it
        return Path(given.partition(":")[0]).absolute()
    states = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not states.is_absolute():
        try:
            states = Path.home() / ".local/state"
        except RuntimeError:
            raise ConfigError("this user has no home for the state; set STATE_DIRECTORY") from None
    base_dir = base_dir.resolve()
    name = re.sub(r"[^A-Za-z0-9_]+", "-", base_dir.name)[:16].strip("-") or "root"
    return states / "hostler" / f"{name}-{hashlib.sha256(bytes(base_dir)).hexdigest()[:8]}"


def state_directory(base_dir: Path) -> Path:
    """Return the state's directory. A state that is already in `base_dir` stays there."""
    if any(os.access(base_dir / name, os.F_OK) for name in (STATE, DATA)):
        return base_dir
    return private_directory(base_dir)
