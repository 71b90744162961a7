"""The recipe with the real dnf and zypper, over repositories of stand-ins, with no network."""

import re
import shutil
import subprocess

import pytest

from hostler.guest.machine_profile import MachineProfile
from hostler.guest.recipe import recipe
from tests.e2e.machines.debian import Debian
from tests.services.engines import running_docker
from tests.support import TOOLS, need

pytestmark = pytest.mark.slow

IMAGE = "localhost/debian:rpm"
PROGRAMS = {
    **{name: (name,) for name in ("curl", "git", "jq", "sudo", "unzip", "xz", "zstd")},
    **dict.fromkeys(("ca-certificates", "libicu", "krb5", "krb5-libs"), ()),
    "nodejs": ("node",),
}
ENGINE = ("docker", "dockerd")
PODMAN = {"podman-docker": ("docker",)}  # it provides the name docker
REPOSITORIES = {
    "amazon": {"docker": ENGINE},
    "fedora": {"moby-engine": ENGINE, "docker-buildx": (), "docker-compose": (), **PODMAN},
    "rocky": PODMAN,
    "docker": {
        "docker-ce": ("dockerd",),
        "docker-ce-cli": ("docker",),
        "docker-buildx-plugin": (),
        "docker-compose-plugin": (),
    },
}


def build(directory, packages):
    spec = "Name: all\nVersion: 1\nRelease: 1\nSummary: -\nLicense: MIT\nBuildArch: noarch\n"
    spec += "%description\n"
    install = "%install\nmkdir -p %{buildroot}/usr/local/bin\n"
    for name, own in packages.items():
        programs = (*own, f"{name}.installed")
        provides = "Provides: docker\n" if name in PODMAN else ""
        spec += f"%package -n {name}\nSummary: -\n{provides}%description -n {name}\n"
        spec += f"%files -n {name}\n" + "".join(f"/usr/local/bin/{p}\n" for p in programs)
        install += "".join(
            f"install /dev/null %{{buildroot}}/usr/local/bin/{p}\n" for p in programs
        )
    directory.mkdir()
    (directory / "all.spec").write_text(spec + install)
    settings = (f"-D_topdir {directory}", "-D__os_install_post %nil")
    for command in (["rpmbuild", "-bb", *settings, "all.spec"], ["createrepo_c", "."]):
        subprocess.run(command, cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    need(shutil.which("rpmbuild") and shutil.which("createrepo_c"), "rpmbuild or createrepo_c")
    need((tar := TOOLS / "debian-rpm.tar").exists(), "dnf's image (scripts/services/debian-rpm.sh)")
    directory = tmp_path_factory.mktemp("repositories")
    for name, packages in {"base": PROGRAMS, **REPOSITORIES}.items():
        build(directory / name, packages)
    with running_docker() as engine:
        engine.call("POST", f"/images/create?fromSrc=-&repo={IMAGE}", tar.read_bytes())
        yield Debian(engine, directory)


def installs(machine, manager, *repositories):
    other, folder = ("zypper", "yum.repos.d") if manager == "dnf" else ("dnf", "zypp/repos.d")
    script = f"rm /usr/bin/{other}; ln -s /bin/true /usr/local/bin/sleep; mkdir -p /etc/{folder}\n"
    for name in ("base", *repositories):
        repository = f"[{name}]\nname={name}\nbaseurl=file:///opt/fake/{name}\ngpgcheck=0"
        script += f"echo '{repository}' >/etc/{folder}/{name}.repo\n"
    profile = MachineProfile(user="ci", sudo=True, docker="private", recipe_mirror="file:///none")
    script += f"({recipe(profile)}); code=$?; echo @@@; ls /usr/local/bin; echo @@@\n"
    ran = machine.run(IMAGE, f"{script}cat /etc/yum.repos.d/docker-ce.repo; exit $code", "none")
    return ran, set(re.findall(r"(\S+)\.installed", ran.output.split("@@@")[1]))


@pytest.mark.parametrize(
    ("manager", "repositories", "engine"),
    [
        ("dnf", ["amazon"], {"docker"}),
        ("dnf", ["fedora"], {"moby-engine", "docker-buildx", "docker-compose"}),
        ("dnf", ["rocky", "docker"], set(REPOSITORIES["docker"])),
        ("zypper", ["amazon"], {"docker"}),
    ],
)
def test_the_recipe_installs_the_tools_and_the_engine_that_is_offered(
    machine, manager, repositories, engine
):
    ran, installed = installs(machine, manager, *repositories)
    assert ran.code == 0, ran.output
    assert {"git", "jq", "nodejs", "sudo", "unzip"} <= installed
    assert installed - PROGRAMS.keys() == engine and "baseurl" not in ran.output


def test_with_only_podman_on_offer_dockers_own_repository_is_added(machine):
    ran, installed = installs(machine, "dnf", "rocky")
    assert ran.code == 1 and "hostler: could not install" in ran.output and not installed
    assert "/rhel/$releasever/$basearch/stable\ngpgcheck=1\n" in ran.output
