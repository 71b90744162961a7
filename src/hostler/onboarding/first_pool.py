"""Chooses the pool of a first config: its labels, its image, and how its jobs get Docker."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hostler.config.plugins import Kinds
from hostler.forges.port import Forge, Usual
from hostler.onboarding.config_builder import ConfigBuilder
from hostler.onboarding.options import FORGE, POOL, PROVIDER, StartOptions

# By default, on a virtual machine.
_WITH_PRIVATE_ENGINE = ("ec2", "hetzner", "openstack", "proxmox", "qemu")
# Whoever sets one of these expects jobs to run on the machine itself.
_OF_THE_MACHINE = (
    *(
        ("pools", POOL, key)
        for key in ("docker", "on_boot", "recipe", "setup", "sudo", "tools", "user")
    ),
    ("pools", POOL, "labels"),
    ("pools", POOL, "forge", FORGE, "executor"),
    *(("providers", PROVIDER, key) for key in ("create_options", "env", "user", "volumes")),
)


def usual_of(kind: str) -> Usual:
    usual: Usual = Kinds("forge", Forge).load(kind).usual
    return usual


@dataclass(frozen=True, slots=True)
class FirstPool:
    kind: str  # of its forge
    labels: tuple[str, ...]
    docker: str | None
    chosen: bool  # the user named that mode
    image: str | None  # of its machines
    job_image: str | None  # None where jobs run on the machine itself
    bakes: bool = False

    @classmethod
    def of(cls, options: StartOptions, kind: str) -> "FirstPool":
        usual, provider = usual_of(kind), options.provider
        labels = options.labels or usual.labels
        image = options.image or options.text("pools", POOL, "image")
        image = image or options.text("providers", PROVIDER, "image")
        docker, on_cloud = options.docker, provider in _WITH_PRIVATE_ENGINE
        may_choose = usual.isolates_jobs and not (
            any(options.sets(*key) for key in _OF_THE_MACHINE)
            or any(label.endswith(":host") for label in labels)
        )
        if docker is None and may_choose and provider == "docker":
            docker = "runner"
        in_containers = (
            usual.isolates_jobs and docker != "none" if docker else may_choose and on_cloud
        )
        of_jobs = image if provider in ("docker", "kubernetes") else None
        job_image = (of_jobs or usual.image) if in_containers else None
        bakes = provider == "qemu"  # where an image costs nothing
        return cls(kind, labels, docker, options.docker is not None, image, job_image, bakes)

    def on_usual_machines(self) -> "FirstPool | None":
        """Return this pool with the default machine image, or None if it has that already.

        This is for a job image that cannot also be a machine, such as one without Node.
        """
        return replace(self, image=None) if self.job_image and self.image else None

    def on_the_machines(self) -> "FirstPool | None":
        """Return this pool with jobs run directly on machines, or None if that is ruled out.

        This is for a host where jobs cannot have containers beside their machines.
        """
        if not self.job_image or (self.chosen and self.docker == "runner"):
            return None
        image = None if self.job_image == usual_of(self.kind).image else self.job_image
        docker = self.docker if self.chosen else None
        return replace(self, docker=docker, image=image, job_image=None)

    def write(self, builder: ConfigBuilder, forges: list[str]) -> None:
        at, labels = ("pools", POOL), list(self.labels)
        if self.job_image and self.kind != "gitlab":
            labels = [x if ":" in x else f"{x}:docker://{self.job_image}" for x in labels]
        builder.put((*at, "labels"), labels, "a job fits if it asks for no others")
        builder.put((*at, "forges"), forges)
        builder.put((*at, "image"), self.image, "what each job's clean machine is made from")
        builder.put((*at, "docker"), self.docker, _MODES.get(self.docker or "", ""))
        if self.bakes:
            builder.put((*at, "bake"), True, "machines boot with their tools in place")
        if self.bakes and self.job_image:
            pull = f"docker pull --quiet {shlex.quote(self.job_image)} || true"
            builder.put((*at, "setup"), pull, "so that the jobs' image is baked in")
        for name in forges if self.kind == "gitlab" else ():
            builder.put((*at, "forge", name, "run_untagged"), True, "most jobs have no tags")
            if self.job_image:
                builder.put((*at, "forge", name, "executor"), "docker")
                builder.put(
                    (*at, "forge", name, "image"), self.job_image, "for jobs that name none"
                )

    def describe(self, provider: str) -> Iterator[str]:
        """Yield what the author of a workflow needs to know about this pool."""
        name = self.labels[0].partition(":")[0]
        if self.kind == "gitlab":
            yield f"it runs jobs that have no tags, and those with `tags: [{name}]`"
        else:
            yield f"a job asks for it with `runs-on: {name}`"
        if self.job_image:
            yield f"each job runs in a container of {self.job_image}, or of the image that it names"
        if provider not in ("docker", "local") or self.docker in ("host", "private"):
            return
        lack = "cannot build images" if self.job_image else "cannot have containers or services"
        yield f"jobs {lack}; `--docker host` gives them the engine, and so root on this host"


_MODES = {
    "runner": "jobs get containers and services, but not the engine",
    "host": "jobs get this host's engine, and so root on it",
    "private": "each machine has an engine of its own",
}
