"""The recipe: shell that turns a stock image into a CI machine, with the functions of sh/."""

from dataclasses import dataclass
from shlex import join

from hostler.guest.machine_profile import MachineProfile
from hostler.guest.scripts import BAKED, assign, functions_for, with_fetch

# In an image: its downloads were tried, so its machines do not wait for them at each boot.
_TRIED = f"{BAKED}/downloads"
# A provider may give the guest a PATH without these.
SYSTEM_PATH = "PATH=$PATH:/usr/sbin:/sbin\n"


@dataclass(frozen=True, slots=True)
class Download:
    """A pinned release of a program that distributions lack, or have too old."""

    command: str  # the shell function that installs it, given a URL and a digest
    folder: str
    files: dict[str, tuple[str, str]]  # its name and SHA-256, by `uname -m`


# The digests are those of Node's release notes.
NODE = Download(
    "get_node",
    "https://nodejs.org/dist/v24.19.0",
    {
        "x86_64": (
            "node-v24.19.0-linux-x64.tar.gz",
            "f625d97cd707df4ff96254916fbc5ff014f09c09effe5a1e0ca8f6d41a8789d4",
        ),
        "aarch64": (
            "node-v24.19.0-linux-arm64.tar.gz",
            "d28c8a5bf0a808f0ed434a1dce8c54ae98f0371c0bd86ac58abc613f73e6643f",
        ),
    },
)
# The digests are those that Docker's official image pins. From 0.31 on, buildx refuses Debian 12's
# engine, which is the one that most needs these.
PLUGINS = (
    Download(
        "get_plugin buildx",
        "https://github.com/docker/buildx/releases/download/v0.30.1",
        {
            "x86_64": (
                "buildx-v0.30.1.linux-amd64",
                "c37114fcd034025ec68e224657c8a5a850df472ded3ddcbca75ad3a7ebb9710d",
            ),
            "aarch64": (
                "buildx-v0.30.1.linux-arm64",
                "31d012d52d6df68aef4b55db62330967b562811f0de30cdfaa4505f314797c76",
            ),
        },
    ),
    Download(
        "get_plugin compose",
        "https://github.com/docker/compose/releases/download/v2.40.3",
        {
            "x86_64": (
                "docker-compose-linux-x86_64",
                "dba9d98e1ba5bfe11d88c99b9bd32fc4a0624a30fafe68eea34d61a3e42fd372",
            ),
            "aarch64": (
                "docker-compose-linux-aarch64",
                "d26373b19e89160546d15407516cc59f453030d9bc5b43ba7faf16f7b4980137",
            ),
        },
    ),
)


def recipe(profile: MachineProfile) -> str:
    """Return the recipe as a script of its own, to run as root while baking an image."""
    return _script(profile, "state=\n", steps(profile, for_image=True))


def for_sudo(profile: MachineProfile) -> str:
    """Return the recipe as a script for a bootstrap script to run. It takes $state."""
    return _script(profile, "state=$1\n", steps(profile, for_image=False))


def _script(profile: MachineProfile, state: str, body: str) -> str:
    functions = with_fetch(functions_for(body))
    return f"#!/bin/sh\n{settings(profile)}{state}{SYSTEM_PATH}\n{functions}{body}"


def settings(profile: MachineProfile) -> str:
    """Return the variables that the functions of the recipe and of the jobs' user read."""
    return assign(user=profile.user, sudo="yes" if profile.sudo else "", docker=_docker(profile))


def steps(profile: MachineProfile, *, for_image: bool) -> str:
    """Return the recipe's calls. They need `settings`, and the functions that they name."""
    downloads = _downloads(profile)
    if for_image:
        downloads += f"echo tried | put {_TRIED} 644\n"
    else:
        downloads = f"[ -e {_TRIED} ] || {downloads}"
    return (
        "stop_background_updates\ninstall_packages $(missing_packages)\n"
        f"{downloads}has node || install_packages nodejs\nadd_user\nmake_tool_cache\n"
    )


def _docker(profile: MachineProfile) -> str:
    return {"private": "engine", "host": "client"}.get(profile.docker, "")


def _downloads(profile: MachineProfile) -> str:
    """Return one command that fetches them all at once, so a closed network costs one wait."""
    wanted = [NODE] if profile.current_node else []
    wanted += PLUGINS if _docker(profile) else ()
    cases = ""
    for architecture in NODE.files:
        cases += f"{architecture})\n"
        for each in wanted:
            name, sha256 = each.files[architecture]
            url = f"{profile.recipe_mirror or each.folder}/{name}"
            cases += f"{each.command} {join((url, sha256))} &\n"
        cases += ";;\n"
    return f"(\ncase $(uname -m) in\n{cases}esac\nwait\n)\n"
