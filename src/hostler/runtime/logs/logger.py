"""Writes redacted, structured lines to the standard logger "hostler"."""

import logging
import traceback
from collections.abc import Iterable

from hostler.core.model.records import Decision
from hostler.util.redaction import Redactor
from hostler.util.text import printable

Topic = str | tuple[object, ...]

_SUBJECTS = ("pool", "machine", "lease", "runner", "job")


class Logger:
    """Each line has a `kind`, which is its stable event name, and a message for people."""

    def __init__(self, redact: Redactor) -> None:
        self.redact = redact
        self._target = logging.getLogger("hostler")
        self._warned: set[Topic] = set()

    def log(self, kind: str, message: str, level: int, **fields: str) -> None:
        if self._target.isEnabledFor(level):
            clean = {name: self._clean(value) for name, value in fields.items()}
            # `log` would walk the stack to find its caller, which is always this line.
            record = self._target.makeRecord(
                "hostler", level, __file__, 0, self._clean(message), (), None,
                extra={"kind": kind, **clean},
            )  # fmt: skip
            self._target.handle(record)

    def info(self, kind: str, message: str, **fields: str) -> None:
        self.log(kind, message, logging.INFO, **fields)

    def warn(self, kind: str, message: str) -> None:
        self.log(kind, message, logging.WARNING)

    def decided(self, decisions: Iterable[Decision]) -> None:
        """Log the core's decisions."""
        for decision in decisions:
            subjects = {name: value for name in _SUBJECTS if (value := getattr(decision, name))}
            level = logging.WARNING if decision.warning else logging.INFO
            self.log(decision.kind, decision.message, level, **subjects)

    def warn_once(
        self, topic: Topic, kind: str, message: str, bug: BaseException | None = None
    ) -> None:
        """Warn, unless this topic has been warned of and not `resolved` since.

        With `bug`, the line is an error and includes that exception's stack.
        """
        if topic in self._warned:
            return
        self._warned.add(topic)
        if bug is None:
            self.warn(kind, message)
        else:
            # Frames alone: the caller has put the error's text, made safe, in the message.
            frames = traceback.extract_tb(bug.__traceback__)
            stack = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
            self.log(kind, message, logging.ERROR, stack=stack)

    def resolved(self, topic: Topic) -> bool:
        """Allow the topic to be warned of again. Return whether a warning was outstanding."""
        standing = topic in self._warned
        self._warned.discard(topic)
        return standing

    def _clean(self, text: str) -> str:
        return printable(self.redact(text))


def describe(error: BaseException) -> str:
    """Return an unexpected exception's type and message."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
