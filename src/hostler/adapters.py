"""The values that hostler gives to every forge and provider adapter when it makes one."""

import hmac
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hostler.guest.machine_profile import DockerMode, Network
from hostler.settings import Settings

# For a pool whose forges have no usual image. It has bash, git, curl and Node.
PLAIN_IMAGE = "docker.io/library/node:24-bookworm"


class Notes:
    """A small key-value store in which an adapter keeps what must outlive a restart.

    A running hostler backs it with its state, on a best-effort basis: a note may be lost, and old
    ones are pruned with the history. Notes must hold no secret. This base class keeps them in
    memory.
    """

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    async def read(self, name: str) -> str:
        """Return the note of this name, or "" if there is none."""
        return self._texts.get(name, "")

    async def write(self, name: str, text: str) -> None:
        self._texts[name] = text


@dataclass(frozen=True, slots=True)
class Installation:
    """The identity of this hostler.

    Every machine id and runner name begins with `prefix` and "-".
    """

    name: str  # from the config; "hostler" by default
    id: str  # random, and kept in the state
    data_dir: Path  # private to this installation on this host; may not exist yet
    # Every replica has the same of these two.
    secret: bytes = field(default_factory=lambda: os.urandom(32), repr=False, compare=False)
    notes: Notes = field(default_factory=Notes, repr=False, compare=False)

    @property
    def prefix(self) -> str:
        return f"{self.name}-{self.id}"

    def fingerprint(self, data: bytes) -> str:
        """Return a keyed digest of `data` that may be stored and shown, even for a secret."""
        return hmac.digest(self.secret, b"fingerprint " + data, "sha256").hex()[:12]


@dataclass(frozen=True, slots=True)
class Resource:
    """Something at a forge or a provider that `hostler teardown` may delete."""

    kind: str  # such as "security group"
    name: str
    # Returns False if it must stay because something else uses it. Safe to repeat.
    delete: Callable[[], Awaitable[bool]] = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class PoolView:
    """A pool's settings, as far as they concern one adapter."""

    name: str
    labels: tuple[str, ...] = ()  # as the user wrote them
    image: str | None = None
    size: str | None = None
    max_runners: int = 10
    # The adapter's `PoolOptions`, from [pools.NAME.forge.X] or [pools.NAME.provider.X].
    options: Settings = field(default_factory=Settings)
    # None: the pool leaves it to the provider, which means "private" on stock images
    # and "none" elsewhere. On virtual machines the guest installs and starts the engine. Any other
    # provider must make one answer at $DOCKER_HOST or /var/run/docker.sock; the guest waits for it.
    docker: DockerMode | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # the guest sets it
    # The guest applies it too, except to an engine that runs outside the machine.
    network: Network = field(default_factory=Network)
    # For a forge: its runners' launches may be given a cache of hostler's; see `Launch`.
    has_cache: bool = False
    max_job_time: float = 21600.0
    # For a provider of containers: the image to use where the config names none, and whether the
    # pool's keys need a guest that is root, which that image's own user may not be.
    usual_image: str = PLAIN_IMAGE
    needs_root: bool = False
    max_machines: int = 10
    # For a provider: the URLs that machines must be able to reach, without any login, and the
    # directory from which a relative path in `image` starts.
    must_reach: tuple[str, ...] = ()
    base_dir: Path = Path()
    # For a forge: the pool's `repos`, as patterns in lower case, and whether each of its runners
    # must serve one repository alone.
    repos: tuple[str, ...] = ()
    fenced: bool = False
    # If the pool has shapes: the keys that its jobs may ask for, and the images that they may name.
    shape_keys: tuple[str, ...] = ()
    shape_images: tuple[str, ...] = ()
    # A forge that `advertises` is also given a view for each entry of a pool's menu. It has the
    # shape as its one label, and this is the pool's name.
    menu_of: str = ""


Pools = Mapping[str, PoolView]


@dataclass(frozen=True, slots=True)
class CacheScope:
    """The cache entries that one job may use. All of it is what the forge says.

    A ref is written in full, as in "refs/heads/main", so that no tag can pass for a branch.
    """

    repo_id: str
    repo: str  # as in `JobReport.repo`
    # The only one that it writes. For a job that may run a stranger's code, this is one that no
    # branch or tag has: its pull request's, or else "runs/ID".
    ref: str
    default_ref: str  # of the repository's default branch
    base_ref: str = ""  # of the branch that its pull request is for

    @property
    def readable(self) -> tuple[str, ...]:
        """The refs whose entries it reads, in the order in which they are tried."""
        return tuple(filter(None, dict.fromkeys((self.ref, self.base_ref, self.default_ref))))
