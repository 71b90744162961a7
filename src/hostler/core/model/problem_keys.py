"""The keys under which problems are recorded: a kind, and the names of what it concerns.

A key is also the problem's documented id, such as "create/small/box".
"""

from enum import Enum
from functools import lru_cache
from string import Formatter


class ProblemKind(Enum):
    """A kind of problem, with the form of its id. Call one with those names to get a key."""

    # These hold up a pool's creates on a provider.
    PROVIDER_THROTTLES = "throttle/{provider}"
    CREATE = "create/{pool}/{provider}"
    BOOT = "boot/{pool}/{provider}"
    LOST_BEFORE_USE = "lost/{pool}/{provider}"
    # These hold up new runners.
    REGISTER = "register/{forge}"
    REGISTER_IN_REPO = "register/{forge}/{repo}"
    RUNNER_START = "start/{forge}/{pool}"
    # Limits that a pool has reached.
    CREATE_RATE = "rate/{pool}"
    BUDGET = "budget/{pool}"
    # Polls that fail.
    READ_JOBS = "read/{forge}"
    LIST_RUNNERS = "runners/{forge}"
    LIST_MACHINES = "machines/{provider}"
    # Other calls that fail.
    SUSPEND = "suspend/{pool}"
    DELETE = "delete/{subject}"
    DEREGISTER = "deregister/{subject}"
    # Findings that only an operator can act on.
    JOBS_NOT_ASSIGNED = "unserved/{forge}"
    MACHINES_DENIED = "denied/{provider}"
    FOREIGN_MACHINES = "strangers/{provider}"

    def __init__(self, form: str) -> None:
        self.label = form.partition("/")[0]  # as the metrics show it
        self.fields = tuple(name for _, name, _, _ in Formatter().parse(form) if name)

    def __call__(self, *names: str) -> "ProblemKey":
        return ProblemKey(self, *names)


class ProblemKey(str):
    """A problem's id that still knows its kind and its names. Those that it lacks are empty."""

    kind: ProblemKind
    forge = pool = provider = repo = ""
    subject = ""  # one machine or runner

    def __new__(cls, kind: ProblemKind, *names: str) -> "ProblemKey":
        key = super().__new__(cls, "/".join((kind.label, *names)))
        vars(key).update(zip(kind.fields, names, strict=True), kind=kind)
        return key

    def __getnewargs__(self) -> tuple[object, ...]:  # type: ignore[override]
        return self.kind, *(getattr(self, name) for name in self.kind.fields)

    @classmethod
    def from_id(cls, stored: str) -> "ProblemKey":
        """Return the key that was stored as this id. A repository or a shape holds slashes."""
        label, _, rest = stored.partition("/")
        before, bracket, _ = rest.partition("[")
        names = rest.split("/", 1)
        if bracket and "/" not in before:  # it begins with a subpool
            names = [rest] if rest.endswith("]") else rest.rsplit("/", 1)
        return _BY_SHAPE[label, len(names)](*names)


_BY_SHAPE = {(kind.label, len(kind.fields)): kind for kind in ProblemKind}


@lru_cache(maxsize=4096)
def machine_backoffs(pool: str, provider: str) -> tuple[ProblemKey, ...]:
    """Return the keys of the backoffs that can hold up a pool's creates on one provider."""
    kinds = ProblemKind.CREATE, ProblemKind.BOOT, ProblemKind.LOST_BEFORE_USE
    return ProblemKind.PROVIDER_THROTTLES(provider), *(kind(pool, provider) for kind in kinds)


@lru_cache(maxsize=4096)
def runner_backoffs(forge: str, pool: str) -> tuple[ProblemKey, ...]:
    """Return the keys of the backoffs that can hold up a forge's runners in one pool."""
    return ProblemKind.REGISTER(forge), ProblemKind.RUNNER_START(forge, pool)
