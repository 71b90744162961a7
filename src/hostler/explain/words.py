"""Format numbers, times and quotations for use in a sentence."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from hostler.explain.answer import Cause

if TYPE_CHECKING:
    from hostler.core.model.records import Job

MAX_QUOTE = 240
MAX_NAMED = 8

_ROOM_SPENT = {
    **dict.fromkeys((Cause.NO_POOL, Cause.SHAPE_REFUSED, Cause.DENIED), "with no pool"),
    **dict.fromkeys((Cause.NEVER_CALLED_HOME, Cause.SETUP_FAILS), "while machines failed"),
    **dict.fromkeys((Cause.MACHINE_FAILS, Cause.CREATE_FAILS), "while machines failed"),
    **dict.fromkeys((Cause.FORGE_REFUSES, Cause.FORGE_UNREACHABLE), "while the forge failed"),
    Cause.RUNNER_FAILS: "while runners failed",
    Cause.NOT_GIVEN: "while the forge held it",
    Cause.PAUSED: "while its pool was paused",
    Cause.ELSEWHERE: "waiting for another runner",
    Cause.STATE_UNWRITABLE: "while the state could not be written",
    Cause.DOWNTIME: "while hostler was not running",
}
_UNITS = (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))


def duration(seconds: float) -> str:
    """Spell a duration in its two largest units, as the config would."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    whole = round(seconds)
    for unit, size, smaller, part in _UNITS:
        if whole >= size:
            rest = whole % size // part
            return f"{whole // size}{unit}" + (f"{rest}{smaller}" if rest else "")
    return f"{whole}s"


def time_of_day(at: float, now: float) -> str:
    """Spell a time in hostler's own time zone, and name that, as the reader may be in another."""
    moment = datetime.fromtimestamp(at, UTC).astimezone()
    return f"{moment:%H:%M %Z}" if abs(now - at) < 43200 else f"{moment:%Y-%m-%d %H:%M %Z}"


def ordinal(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{'th' if 11 <= number % 100 <= 13 else ending}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str], form: str = "{}") -> str:
    names = list(names)
    shown = [form.format(name) for name in names[:MAX_NAMED]]
    if len(names) > MAX_NAMED:
        shown.append(f"{len(names) - MAX_NAMED} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def quote(text: str) -> str:
    """Shorten text from outside to fit a sentence.

    Of several lines, keep the first and the last.
    """
    lines = [line.strip() for line in text.split("\n") if line.strip()] or [""]
    # What the guest adds to a program's output says less than the program's own last word.
    last = next((line for line in lines[:0:-1] if not line.startswith("hostler: ")), lines[-1])
    line = lines[0] if len(lines) == 1 else f"{lines[0].rstrip(':')}: {last}"
    return line.rstrip(".: ") if len(line) <= MAX_QUOTE else f"{line[:MAX_QUOTE]}..."


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def room_spent(cause: Cause) -> str:
    """Say how the part of a wait that is called `room` was spent."""
    return _ROOM_SPENT.get(cause, "waiting for room")


def title(redact: Callable[[str], str], job: "Job") -> str:
    parts = (quote(part) for part in map(redact, (job.repo, job.workflow, job.name)))
    return " / ".join(filter(None, parts))
