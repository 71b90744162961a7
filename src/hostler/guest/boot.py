"""The boot scripts that providers hand to machines. Each may be run again after a reboot."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from hostler.guest import scripts
from hostler.guest.bootstrap import network_settings, self_limits
from hostler.guest.launch import Launch, Needs, Preparation
from hostler.guest.machine_profile import MachineProfile, Network
from hostler.guest.protocol import PREFIX, RUNNER
from hostler.guest.scripts import assign, digest, write

SILENCE_TIMEOUT = 1800  # seconds of failed calls after which a guest with no job halts
GRACE = 10  # seconds between asking a task to stop and killing it
_WITHOUT_GUEST = 'state=$HOSTLER_DIR/state\nmkdir -p "$state" && cd "$state" || exit 1\n'
_SERVE = 'exec sh "$state/guest.sh" serve </dev/null\n'
_FETCH_AND_BOOT = """\
get() { curl -qfsS --retry 3 -m 60 -o "$state/boot.sh" "$@" "$url"; }
get ${pinned_key:+-k --pinnedpubkey "$pinned_key"} || { [ $? = 90 ] && get; } ||
give_up "cannot call hostler"
exec sh "$state/boot.sh"
"""
# That user's own directory may be closed to the pool's user, so it is left behind.
_BECOME_ROOT = """\
[ "$(id -u)" = 0 ] || [ ! -f "$0" ] || ! sudo -nE true 2>/dev/null ||
exec sudo -nE env -u HOSTLER_DIR HOME=/root sh "$0"
"""


def calling_home(
    machine_id: str,
    url: str,
    boot_token: str,
    halt_command: str,
    profile: MachineProfile | None = None,
    *,
    pin: str = "",
    patience: int = SILENCE_TIMEOUT,
    grace: int = GRACE,
) -> str:
    """Return a boot script that fetches the guest from `url` and runs it.

    `pin` is the digest of hostler's own TLS key. After `patience` seconds without an answer, a
    machine with no job halts.
    """
    settings = _callback_settings(url.rstrip("/") + PREFIX, pin) + assign(
        halt=halt_command, patience=str(patience), grace=str(grace)
    )
    profile = profile or MachineProfile()
    return (
        _opening(machine_id, settings + self_limits(profile), profile)
        + write("token", f"{machine_id} {boot_token}\n")
        + scripts.part("stub")
        + _SERVE
    )


def one_job(
    launch: Launch,
    halt_command: str,
    preparation: Preparation | None = None,
    profile: MachineProfile | None = None,
) -> str:
    """Return an agentless boot script: it bootstraps the machine, runs one runner and halts.

    The runner's output goes to the console, which is all that hostler can read.
    """
    profile = profile or MachineProfile()
    launch = launch.hiding(profile.network.secrets)
    job = _run_runner(launch)
    if preparation and preparation.script:
        task = scripts.preparation_task(replace(preparation, after_reboot=""))  # a reboot halts it
        job = f"run preparation {shlex.join(task)}\n{job}"
    return (
        _opening(digest(job), assign(halt=halt_command) + self_limits(profile), profile)
        + write("guest.sh", scripts.guest(calls_home=False, virtual=profile.stock_image))
        + write("job", job)
        + _SERVE
    )


def fetching(url: str, pin: str, halt_command: str, profile: MachineProfile) -> str:
    """Return a boot script that fetches and runs another, which is too large for the provider."""
    settings = _callback_settings(url, pin) + assign(halt=halt_command)
    return _opening(digest(url), settings, profile) + _FETCH_AND_BOOT


def downloads(needs: Sequence[Needs], network: Network) -> str:
    """Return a script that fetches the runner programs into $HOSTLER_RUNNERS, or "" for none."""
    steps = "".join(f"(\n{each.script}) || exit\n" for each in needs if each.script)
    warn = "hostler_warn() { :; }\n"  # each machine gives the warning itself
    return steps and _WITHOUT_GUEST + network_settings(network) + warn + scripts.with_fetch(steps)


def _run_runner(launch: Launch) -> str:
    """Return the agentless guest's call for a runner.

    Its credential takes kilobytes, and is both in its script and among the secrets to redact. So
    it is written once, as a variable.
    """
    words = shlex.join(scripts.runner_task(f"{RUNNER}job", launch))
    words = words.replace(scripts.FOR_OLDER_GUESTS, "", 1)
    tokens = (s for s in launch.secrets if re.fullmatch(r"[\w+/=.-]{200,}", s, re.ASCII))
    if longest := max(tokens, key=len, default=""):
        # The words that hold it have a line break, so each is in single quotes.
        words = words.replace(longest, "'$hostler_secret'")
        return f"hostler_secret={longest}\nrun runner {words}\n"
    return f"run runner {words}\n"


def _callback_settings(url: str, pin: str) -> str:
    return assign(url=url, pinned_key=pin if url.startswith("https:") else "")


def _opening(name: str, settings: str, profile: MachineProfile) -> str:
    """Return the start of every boot script, which finds $state and sets up the network."""
    # The directory is named for the machine, so that an image baked from another starts afresh.
    if profile.shares_host:
        settings += assign(shares_host="1")
    return (
        f"#!/bin/sh\n{_BECOME_ROOT if profile.becomes_root else ''}"
        + assign(name=f"hostler-{name}")
        + settings
        + scripts.part("state_dir")
        + write("settings", settings)
        + network_settings(profile.network)
    )
