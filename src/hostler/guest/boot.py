"""The boot scripts that providers hand to machines. Each may be run again after a reboot."""

import hashlib
import shlex

from hostler.guest import scripts
from hostler.guest.launch import Launch
from hostler.guest.protocol import PREFIX, RUNNER

PATIENCE = 1800  # seconds of failed calls after which a guest with no job halts
GRACE = 10  # seconds between asking a task to stop and killing it
_SERVE = 'exec sh "$state/guest.sh" serve </dev/null\n'


def calling_home(
    machine_id: str,
    url: str,
    boot_token: str,
    halt_command: str,
    *,
    patience: int = PATIENCE,
    grace: int = GRACE,
) -> str:
    """A stub that fetches the guest from `url` and becomes it."""
    settings = _assign(
        url=url.rstrip("/") + PREFIX, halt=halt_command, patience=str(patience), grace=str(grace)
    )
    return (
        _opening(machine_id, settings)
        + _write("token", f"{machine_id} {boot_token}\n")
        + scripts.part("stub")
        + _SERVE
    )


def one_job(launch: Launch, halt_command: str, preparation: str = "") -> str:
    """A whole guest that prepares the machine, runs one runner, prints its output and halts."""
    job = f"run runner {shlex.join(scripts.runner_task(f'{RUNNER}job', launch))}\n"
    if preparation:
        job = f"run preparation {shlex.join(scripts.preparation_task(preparation))}\n{job}"
    return (
        _opening(_digest(job), _assign(halt=halt_command))
        + _write("guest.sh", scripts.guest(calls_home=False))
        + _write("job", job)
        + _SERVE
    )


def _opening(name: str, settings: str) -> str:
    # The directory is named for the machine, so that an image baked from another starts afresh.
    return (
        f"#!/bin/sh\n{_assign(name=f'hostler-{name}')}{settings}"
        + scripts.part("place")
        + _write("settings", settings)
    )


def _assign(**values: str) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def _write(file: str, text: str) -> str:
    end = f"END_{_digest(text)}"  # no text can hold its own digest
    return f"cat >\"$state/{file}\" <<'{end}'\n{text}{end}\n"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
