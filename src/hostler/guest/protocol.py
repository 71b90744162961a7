"""Version 1 of the guest protocol, which docs/internals/guest.md describes.

Guests outlive upgrades, so nothing here may change its meaning. A change is a new version, served
beside this one. Everything that a guest sends is untrusted until this module has parsed it.
"""

import base64
import re
import shlex
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hostler.core.reports import Shortage, Usage
from hostler.errors import BadPayload, Refused
from hostler.guest import usage

PREFIX = "/guest/v1"
MAX_BODY = 256 * 1024
MAX_OUTPUT = 4096  # bytes of a task's last output
MAX_PIECE = 64 * 1024  # bytes of a command's input or output in one call

# How the ids of tasks and directories begin.
PREPARATION = "p"
RUNNER = "r."
COMMAND = "c."
RESUMABLE = "c.r-"  # a command that waits for its caller to come back
LEASE = "l."
SHELL = "s."  # the directory of an operator's shell
SHELL_COMMAND = "c.s-"
# Ends the name of a lease's second directory. Its script `revoke` runs before the slot is reused.
ACCESS = ".access"

# First lines of replies. They come with status 200, since wget shows no other reply's body.
OK = b"#hostler ok\n"
AGAIN = b"#hostler again\n"
END = b"#hostler end\n"
UNKNOWN = b"#hostler unknown\n"

# What a bootstrap script may be doing, by the name that it reports.
STEPS = {
    "packages": "installing packages",
    "downloads": "downloading Node and Docker's plugins",
    "docker": "starting Docker",
    "setup": "running setup",
    "on_boot": "running on_boot",
    "runner": "downloading the runner",
    "ready_command": "running ready_command",
}

SIGNALS = frozenset({"HUP", "INT", "QUIT", "KILL", "TERM", "USR1", "USR2", "WINCH"})

_NAME = r"[A-Za-z0-9_.-]{1,128}"
_IDENTITY = re.compile(rf"({_NAME}) ([0-9a-f]{{64}}) ([!-~]{{1,128}})")
_DONE = re.compile(r"done (-|[0-9a-f]{1,32}) ([0-9]{1,15})")
_TASK = re.compile(rf"task (p|[rc]\.{_NAME}) ([01]) (-|[0-9]{{1,3}}) ?([A-Za-z0-9+/=]*)")
_LEASE = re.compile(r"lease (.*)")
_PIECE = re.compile(rf"(c\.{_NAME}) ([0-9]{{1,15}})")
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SHORTAGES = {
    "hostler: a process was killed: out of memory": Shortage.MEMORY,
    "hostler: the disk is full": Shortage.DISK,
}
_UNPRINTABLE = frozenset({"Cc", "Cf", "Zl", "Zp"})


@dataclass(frozen=True, slots=True)
class Identity:
    machine: str
    key: str = field(repr=False)
    boot_token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class TaskReport:
    id: str
    had_job: bool
    exit_code: int | None
    output: bytes = field(repr=False)
    usage: Usage | None = None  # of a runner that has ended

    @property
    def detail(self) -> str:
        """Return the task's last output, as text that is safe to print."""
        return plain(self.output.decode(errors="replace"))


@dataclass(frozen=True, slots=True)
class Report:
    """The state of all of a guest's tasks. Each poll carries one, so a lost call loses nothing."""

    series: str  # with `obeyed`, the last order that it carried out
    obeyed: int
    tasks: dict[str, TaskReport]
    leases: frozenset[str]  # the directories that callers' commands have used
    step: str = ""  # of a bootstrap script that runs: one of `STEPS`, or empty


@dataclass(frozen=True, slots=True)
class Piece:
    """One numbered chunk of a command's input or output."""

    task: str
    number: int
    data: bytes = field(repr=False)


def plain(output: str) -> str:
    """Return a machine's output without escape sequences, control or invisible characters."""
    text = _ESCAPE.sub("", output)
    kept = (c for c in text if c in "\n\t" or unicodedata.category(c) not in _UNPRINTABLE)
    return "".join(kept).strip()


def shortage(output: str) -> Shortage | None:
    """Return what a failed task ran out of.

    The guest reports that in fixed lines at the end of the output, which are part of the protocol.
    """
    last = [line.strip() for line in output.strip().splitlines()[-len(_SHORTAGES) :]]
    return next((kind for said, kind in _SHORTAGES.items() if any(said in s for s in last)), None)


def split_call(body: bytes) -> tuple[Identity, bytes]:
    """Return a call's identity and the rest, which is parsed only once the key is checked."""
    if len(body) > MAX_BODY:
        raise BadPayload(f"a guest's call is limited to {MAX_BODY} bytes")
    first, _, rest = body.partition(b"\n")
    return Identity(*_fields(_IDENTITY, first, "the first line")), rest


def parse_report(body: bytes, max_lines: int) -> Report:
    first, *lines = body.removesuffix(b"\n").split(b"\n", max_lines + 1)
    if len(lines) > max_lines:
        raise BadPayload(f"a report is limited to {max_lines} tasks and leases")
    series, obeyed = _fields(_DONE, first, "the second line")
    tasks: dict[str, TaskReport] = {}
    leases = set()
    step = ""
    for line in lines:
        if line.startswith(b"step "):
            step = line.removeprefix(b"step ").decode("latin-1")
            continue
        if line.startswith(b"lease "):
            leases.add(_fields(_LEASE, line, "a lease's line")[0])
            continue
        if line.startswith(b"usage "):
            task, _, words = line.removeprefix(b"usage ").decode("latin-1").partition(" ")
            if task in tasks:
                tasks[task] = replace(tasks[task], usage=usage.parse(words))
            continue
        task, job, code, output = _fields(_TASK, line, "a task's line")
        exit_code = None if code == "-" else int(code)
        tasks[task] = TaskReport(task, job == "1", exit_code, _decode(output, MAX_OUTPUT))
    return Report(series, int(obeyed), tasks, frozenset(leases), step if step in STEPS else "")


def parse_piece(body: bytes) -> Piece:
    first, _, data = body.partition(b"\n")
    task, number = _fields(_PIECE, first, "the second line")
    return Piece(task, int(number), _decode(data.replace(b"\n", b""), MAX_PIECE))


def render_orders(series: str, orders: Iterable[tuple[int, tuple[str, ...]]]) -> bytes:
    """Return a poll's reply: shell that calls the guest's `order`, with every word quoted."""
    text = "".join(f"order {series} {number} {shlex.join(words)}\n" for number, words in orders)
    return OK + text.encode(errors="surrogateescape") + b"#end\n"


def wire_id(kind: str, name: str) -> str:
    """Return the id of a task or directory. The guest uses it as a file name, so it is checked."""
    if not re.fullmatch(_NAME, name):
        raise Refused(f"{name[:80]!r} is not a name that a guest can be given")
    return kind + name


def resumable_task(directory: str, name: str) -> str:
    """Return a resumable command's id.

    It includes the lease, so no other lease can attach to it.
    """
    return wire_id(RESUMABLE, f"{directory}-{name}")


def signal_name(name: str) -> str:
    short = name.upper().removeprefix("SIG")
    if short not in SIGNALS:
        raise Refused(f"{name[:80]!r} is not one of the signals {', '.join(sorted(SIGNALS))}")
    return short


def _fields(pattern: re.Pattern[str], line: bytes, what: str) -> tuple[str, ...]:
    match = pattern.fullmatch(line.decode("latin-1"))
    if match is None:
        raise BadPayload(f"{what} of the call is malformed")
    return match.groups()


def _decode(text: str | bytes, limit: int) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise BadPayload("output in the call is not base64") from None
    if len(data) > limit:
        raise BadPayload(f"output in the call is limited to {limit} bytes")
    return data
