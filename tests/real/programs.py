"""Where the real programs are: in a variable or on the PATH. Otherwise their tests are skipped."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import TOOLS

RUNNERS = ("gitea-runner", "forgejo-runner", "github-runner", "gitlab-runner")


def program(name):
    """Such as "gitea-runner", which $GITEA_RUNNER can name."""
    if found := _find(name):
        return Path(found).resolve(strict=True)
    pytest.skip(f"{name} is not on the PATH, and {_variable(name)} is not set; try `make runners`")


def _variable(name):
    return name.upper().replace("-", "_")


def _find(name):
    return (
        os.environ.get(_variable(name)) or shutil.which(name) or shutil.which(TOOLS / "bin" / name)
    )


def github_runner():
    """The folder of an unpacked release. $GITHUB_RUNNER names it, or its run.sh."""
    found = program("github-runner")
    return found if found.is_dir() else found.parent


def gitea(version):
    """A server of a version such as "1.27": $GITEA, or `gitea-1.27` or `gitea` on the PATH."""
    names = (os.environ.get("GITEA", ""), f"gitea-{version}", "gitea", TOOLS / "bin/gitea")
    for found in filter(None, map(shutil.which, names)):
        if f"version {version}." in subprocess.check_output([found, "--version"], text=True):
            return Path(found).resolve()
    pytest.skip(f"Gitea {version} is not on the PATH, and GITEA does not name it")


def any_runner():
    return any(map(_find, RUNNERS))


if __name__ == "__main__":  # exits 0 if there is any runner to test
    sys.exit(not any_runner())
