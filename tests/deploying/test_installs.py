"""What a user gets: the wheel, the sdist and a git URL, each outside the checkout."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.e2e.harness import processes_in
from tests.support import ROOT, TOOLS, need

pytestmark = pytest.mark.slow

WHEELS = TOOLS / "wheels"
EXTRAS = {"asyncssh", "boto3", "botocore", "lightkube", "openstacksdk", "psycopg"}
# One of each sort of file that is not a module, and a migration, which nothing imports.
DATA = {
    "hostler/py.typed",
    "hostler/guest/sh/guest.sh",
    "hostler/server/dashboard/static/index.html",
    "hostler/store/migrations/versions/v1_first_tables.py",
}


def run(*command, cwd, **env):
    """With no index, and no way to the checkout but what the command names."""
    offline = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS}
    env = {"PATH": os.defpath, "HOME": cwd, "PIP_NO_CACHE_DIR": "1", **offline, **env}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def build(source, directory, *flags):
    """The files of the wheel. With no flag it is built from an sdist."""
    directory.mkdir(exist_ok=True)
    command = sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, *flags
    run(*command, source, cwd=directory)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if name.startswith("hostler/")}


@pytest.fixture(scope="module")
def sources():
    """What git has or would take of the package. A link counts as the page that it leads to."""
    need((ROOT / ".git").exists(), "a git checkout")
    listing = "git", "ls-files", "--cached", "--others", "--exclude-standard", "hostler"
    names = subprocess.check_output(listing, cwd=ROOT / "src", text=True).splitlines()
    return {name: path.read_bytes() for name in names if (path := ROOT / "src" / name).exists()}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    return build(ROOT, directory), next(directory.glob("*.whl"))


def test_a_wheel_built_from_the_sdist_holds_every_file_of_the_package(dist, sources):
    assert dist[0] == sources
    assert sources.keys() > DATA


def test_so_does_one_built_from_what_the_dockerfile_copies(sources, tmp_path):
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    copies = [shlex.split(line)[1:] for line in lines if line.startswith("COPY ")]
    allowed = (ROOT / ".dockerignore").read_text().splitlines()
    (context := tmp_path / "context").mkdir()
    for *names, target in (copy for copy in copies if not copy[0].startswith("--from")):
        for name in names:
            assert f"!{name}" in allowed
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, context / target, symlinks=True)
            else:
                shutil.copy(ROOT / name, context / target)
    assert build(context, tmp_path / "dist", "--wheel") == sources


def install_and_use(requirement, home):
    (scratch := home / "tmp").mkdir(parents=True)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=home)
    pip = sys.executable, "-m", "pip", "--python", home / "venv/bin/python"
    run(*pip, "install", "--no-compile", requirement, cwd=home)
    (packages,) = home.glob("venv/lib/*/site-packages")
    installed = {path.name.partition("-")[0].lower() for path in packages.glob("*.dist-info")}
    assert "aiohttp" in installed and not installed & EXTRAS
    assert {name for name in DATA if (packages / name).is_file()} == DATA

    hostler = home / "venv/bin/hostler"
    schema = json.loads(run(hostler, "schema", cwd=home).stdout)
    assert "machines" in schema["definitions"]["ServerConfig"]["properties"]["url"]["description"]
    demo = run(hostler, "demo", cwd=home, TMPDIR=scratch)
    assert "12 of 12 jobs passed" in demo.stdout
    assert "at most 6 at once, 0 left" in demo.stdout
    assert "\x1b" not in demo.stdout and demo.stderr == ""
    assert (list(scratch.iterdir()), processes_in(scratch)) == ([], [])


async def test_the_demo_runs_from_a_clean_install_of_the_wheel_and_of_the_git_url(dist, tmp_path):
    need((WHEELS / "ready").exists(), "the wheels (scripts/services/wheels.sh)")
    need((ROOT / ".git").exists(), "a git checkout")
    assert not tmp_path.is_relative_to(ROOT)
    await asyncio.gather(
        asyncio.to_thread(install_and_use, dist[1], tmp_path / "wheel"),
        asyncio.to_thread(install_and_use, f"git+{ROOT.as_uri()}", tmp_path / "git"),
    )
