"""Keeps hostler from quietly starting a new installation where it has had one.

A new installation has no history, and does not manage the old one's machines. It is usually an
accident: a state that was not moved, a mistyped path, a volume that is not mounted.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from hostler.config import Config
from hostler.config.server import ServerConfig
from hostler.errors import StateError
from hostler.store import locations
from hostler.store.files import StateFiles, write_private
from hostler.store.keys import Key

MARKER = "installation.json"  # in `data_dir`: which state last ran with it, and where its API was


def why_not_new(config: Config) -> str:
    """Return why no new state may be made, or "".

    That is so if an SQLite state which was never moved has this config's key or data directory.
    """
    server = config.server
    for files in _other_states(config):
        shared = "data directory" if files.data_dir == server.data_dir.resolve() else ""
        with suppress(StateError):
            if server.key and (key := Key.read(files)) and key.check == server.key.check:
                shared = "key"
        if shared:
            verb = "move" if locations.is_postgres(server.state) else "restore"
            return (
                f"{config.source}: server.state: {locations.named(server.state)} is empty, but "
                f"{files.database} has an installation with the same {shared}; bring it along with "
                f"`hostler state {verb} {files.database}` or, to start afresh, delete it"
            )
    return ""


def what_was_here(config: Config, installation_id: str) -> str:
    """Return a clause on an earlier installation, for a state that is new, or ""."""
    marker = _marker(config.server)
    if marker.get("id", installation_id) != installation_id:
        return f"installation {marker['id']} ran here before, on {marker.get('state')}"
    return next((f"there is another in {files.database}" for files in _other_states(config)), "")


def last_api_listen(server: ServerConfig) -> str:
    """Return the API's address at the last start, or "". A new one waits for a restart."""
    return _marker(server).get("api_listen", "")


def _marker(server: ServerConfig) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        found = json.loads((server.data_dir / MARKER).read_bytes())
        return {key: str(value) for key, value in found.items()}
    return {}


def leave_marker(server: ServerConfig, installation_id: str) -> None:
    api = server.api_listen or server.listen
    marker = json.dumps(
        {"id": installation_id, "state": locations.named(server.state), "api_listen": api}
    ).encode()
    path = server.data_dir / MARKER
    with suppress(OSError):  # with PostgreSQL, the directory need not be writable
        if not (path.exists() and path.read_bytes() == marker):
            server.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, marker)


def _other_states(config: Config) -> list[StateFiles]:
    """Return the SQLite states, other than the config's, in the places that it may have used."""
    server = config.server
    directories = str(config.base_dir), *os.environ.get("STATE_DIRECTORY", "").split(":")
    places = [str(server.data_dir).removesuffix("-data")]
    places += [str(Path(directory, "hostler.db")) for directory in directories if directory]
    own = None if locations.is_postgres(server.state) else StateFiles.at(server.state)
    return [
        files
        for files in dict.fromkeys(map(StateFiles.at, places))
        if files != own and _is_file(files.database) and not _is_file(files.moved)
    ]


def _is_file(path: Path) -> bool:
    return os.access(path, os.F_OK) and path.is_file()
