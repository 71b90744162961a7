"""The boot scripts that providers hand to machines. Each may be run again after a reboot."""

import shlex

from hostler.guest import scripts
from hostler.guest.launch import Launch, Preparation
from hostler.guest.outfit import Network
from hostler.guest.preparation import network_settings
from hostler.guest.protocol import PREFIX, RUNNER
from hostler.guest.scripts import assign, digest, write

PATIENCE = 1800  # seconds of failed calls after which a guest with no job halts
GRACE = 10  # seconds between asking a task to stop and killing it
_SERVE = 'exec sh "$state/guest.sh" serve </dev/null\n'


def calling_home(
    machine_id: str,
    url: str,
    boot_token: str,
    halt_command: str,
    network: Network | None = None,
    *,
    patience: int = PATIENCE,
    grace: int = GRACE,
) -> str:
    """A stub that fetches the guest from `url` and becomes it."""
    settings = assign(
        url=url.rstrip("/") + PREFIX, halt=halt_command, patience=str(patience), grace=str(grace)
    )
    return (
        _opening(machine_id, settings, network)
        + write("token", f"{machine_id} {boot_token}\n")
        + scripts.part("stub")
        + _SERVE
    )


def one_job(
    launch: Launch,
    halt_command: str,
    preparation: Preparation | None = None,
    network: Network | None = None,
) -> str:
    """A whole guest that prepares the machine, runs one runner, prints its output and halts."""
    job = f"run runner {shlex.join(scripts.runner_task(f'{RUNNER}job', launch))}\n"
    if preparation and preparation.script:
        job = f"run preparation {shlex.join(scripts.preparation_task(preparation))}\n{job}"
    return (
        _opening(digest(job), assign(halt=halt_command), network)
        + write("guest.sh", scripts.guest(calls_home=False))
        + write("job", job)
        + _SERVE
    )


def _opening(name: str, settings: str, network: Network | None) -> str:
    # The directory is named for the machine, so that an image baked from another starts afresh.
    return (
        f"#!/bin/sh\n{assign(name=f'hostler-{name}')}{settings}"
        + scripts.part("place")
        + write("settings", settings)
        + network_settings(network or Network())
    )
