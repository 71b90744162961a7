"""The shell with which a machine cleans itself before its disk becomes an image."""

import json

from hostler.guest.bootstrap import client_config
from hostler.guest.machine_profile import MachineProfile
from hostler.guest.scripts import assign, part

# Goes before a virtual machine's boot script, so that the scripts that it fetches, with their
# secrets, never reach its disk.
STATE_IN_MEMORY = """\
export HOSTLER_DIR=/var/lib/hostler-bake
mkdir -p "$HOSTLER_DIR/state" && mount -t tmpfs -o mode=700 hostler "$HOSTLER_DIR/state"
"""


def cleaning(profile: MachineProfile, report: str, halt_command: str) -> str:
    """Return a halt command that cleans the machine, runs `report`, and then halts.

    A failure to clean is reported as one of the bootstrap script, so that no image is saved.
    """
    if profile.shares_host:
        raise ValueError("a machine that shares its host must not be cleaned")
    client = client_config(profile.network, profile.docker != "none")
    settings = assign(
        user=profile.user,
        whole_machine="yes" if halt_command else "",
        logins=json.dumps([[table, key] for table, entries in client.items() for key in entries]),
    )
    clean = 'clean_identity 2>>"$state/tasks/p/output" || echo 1 >"$state/tasks/p/exit"\n'
    return f"{settings}{part('clean')}{clean}{report}clean_guest\n{halt_command}"
