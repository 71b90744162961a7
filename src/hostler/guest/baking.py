"""The shell with which a machine cleans itself before its disk becomes an image."""

from hostler.guest.machine_profile import MachineProfile
from hostler.guest.scripts import assign, part


def cleaning(profile: MachineProfile, report: str, halt_command: str) -> str:
    """Return a halt command that cleans the machine, runs `report`, and then halts.

    A failure to clean is reported as one of the bootstrap script, so that no image is saved.
    """
    if profile.shares_host:
        raise ValueError("a machine that shares its host must not be cleaned")
    network = profile.network
    settings = assign(
        user=profile.user,
        whole_machine="yes" if halt_command else "",
        has_logins="yes" if network.logins or network.proxy else "",
    )
    clean = 'clean_identity 2>>"$state/tasks/p/output" || echo 1 >"$state/tasks/p/exit"\n'
    return f"{settings}{part('clean')}{clean}{report}clean_guest\n{halt_command}"
