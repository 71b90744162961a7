"""The values that the lease calls take and return, and the checks on their arguments."""

from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hostler.core.shapes import MAX_LABEL
from hostler.errors import Refused

DEFAULT_TTL = 60.0
RESTART_TIMEOUT = 600.0  # how long a running command waits for hostler; enough for an upgrade
MIN_TTL = 1.0
MAX_TIME = 30 * 86400.0  # for a time to live or a time-out
MAX_KEY = 200
MAX_HOLD = 50.0  # the longest that one request may wait for a slot

Sink = Callable[[bytes], object]  # if it returns an awaitable, the command waits for that
Stage = Literal["reserved", "waiting", "held", "suspended", "resuming", "lost"]


@dataclass(frozen=True, slots=True)
class Slot:
    """The share of a machine that one lease holds."""

    pool: str
    key: str
    machine_id: str
    number: int  # on its machine, from 0


@dataclass(frozen=True, slots=True)
class Capacity:
    """Counts of a pool's slots."""

    available: int  # on ready machines, and promised to nobody
    potential: int  # how many more reservations would be accepted now
    reserved: int
    waiting: int
    in_use: int


@dataclass(frozen=True, slots=True)
class Lease:
    """What a key holds. `machine_id` is empty until it has a slot."""

    id: str
    pool: str
    key: str
    state: Stage
    machine_id: str
    slot: int
    ttl: float
    reason: str

    @property
    def pending(self) -> bool:
        return self.state in ("waiting", "resuming")


@dataclass(frozen=True, slots=True)
class Command:
    words: str | Sequence[str]  # a shell script, or a program and its arguments
    env: Mapping[str, str] = field(repr=False)
    stdin: AsyncIterable[bytes]
    stdout: Sink
    stderr: Sink


def checked_key(key: object) -> str:
    fit = isinstance(key, str) and 0 < len(key) <= MAX_KEY and key.isprintable()
    if not fit or key in (".", ".."):
        raise Refused(f'a key must be 1 to {MAX_KEY} printable characters, and not "." or ".."')
    return str(key)


def checked_shape(shape: object) -> str:
    if not (isinstance(shape, str) and len(shape) <= MAX_LABEL):
        raise Refused(f"a shape must be a label of at most {MAX_LABEL} characters")
    return shape


def checked_seconds(name: str, value: object, least: float = 0.0) -> float:
    if isinstance(value, int | float) and least <= value <= MAX_TIME:
        return float(value)
    raise Refused(f"{name} must be a number of seconds from {least:g} to {MAX_TIME:.0f}")


def checked_command(command: Command) -> Command:
    words, env = command.words, command.env
    if not (isinstance(words, Sequence) and all(isinstance(word, str) for word in words)):
        raise Refused("a command must be a string or a list of strings")
    if not (isinstance(env, Mapping) and all(isinstance(s, str) for s in (*env, *env.values()))):
        raise Refused("env must be a mapping of strings to strings")
    if not isinstance(command.stdin, AsyncIterable):
        raise Refused("stdin must be bytes, or an asynchronous iterable of bytes")
    if not (callable(command.stdout) and callable(command.stderr)):
        raise Refused("stdout and stderr must be functions that take bytes")
    return command
