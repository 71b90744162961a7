"""hostler as the manual installs it for systemd: its paths, its user and its environment."""

import os
import pwd
from pathlib import Path

from hostler.errors import ConfigError

CONFIG = Path("/etc/hostler/hostler.toml")
SECRETS = CONFIG.with_name("secrets.env")
STATE_DIRECTORY = Path("/var/lib/hostler")
USER = "hostler"


def read_secrets() -> None:
    """Add the variables that systemd gives the service, if this user may read them."""
    if os.access(SECRETS, os.R_OK):
        from dotenv import load_dotenv

        load_dotenv(SECRETS, interpolate=False)


def become_its_user() -> None:
    """If root, change to the user who owns the state, so that new files are the service's too."""
    if os.geteuid() == 0 and STATE_DIRECTORY.exists() and (uid := STATE_DIRECTORY.stat().st_uid):
        try:
            user = pwd.getpwuid(uid)
        except KeyError:
            raise ConfigError(
                f"{STATE_DIRECTORY} belongs to user {uid}, who does not exist"
            ) from None
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(uid)
        os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
        os.chdir(STATE_DIRECTORY)


def make_directories() -> None:
    """Make the config's directory and the state's, which belongs to the service's user."""
    if os.geteuid() != 0:
        raise ConfigError("--system: run this as root")
    try:
        user = pwd.getpwnam(USER)
    except KeyError:
        remedy = f"useradd --system --home-dir {STATE_DIRECTORY} {USER}"
        raise ConfigError(f"--system: there is no user {USER}; add it with `{remedy}`") from None
    try:
        if not CONFIG.parent.exists():
            CONFIG.parent.mkdir()
            CONFIG.parent.chmod(0o755)
        STATE_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
        os.chown(STATE_DIRECTORY, user.pw_uid, user.pw_gid)
    except OSError as error:
        raise ConfigError(f"--system: cannot make {error.filename}: {error.strerror}") from None


def hand_over(files: list[Path]) -> None:
    """Give the service's user these files, and whatever a trial has left in its directory."""
    user = pwd.getpwnam(USER)
    for path in (*files, *STATE_DIRECTORY.rglob("*")):
        os.lchown(path, user.pw_uid, user.pw_gid)
