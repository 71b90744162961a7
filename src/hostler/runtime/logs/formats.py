"""Formats the log of the `hostler` command. A program that embeds hostler sets up its own."""

import atexit
import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

import structlog
from aiohttp.http import HttpProcessingError
from structlog.typing import EventDict, WrappedLogger

from hostler.runtime.logs.buffer import LogBuffer
from hostler.util import systemd
from hostler.util.redaction import Redactor
from hostler.util.text import printable

_COLOURS = {"warning": "\x1b[33m", "error": "\x1b[31m", "critical": "\x1b[31m"}
_PRIORITIES = {"critical": 2, "error": 3, "warning": 4}  # syslog's
_DIM, _RESET = "\x1b[2m", "\x1b[0m"


def log_to_stderr(redact: Redactor, *, as_json: bool) -> None:
    """Send the log to standard error, and make all writes to `sys.stderr` non-blocking."""
    if sys.stderr is None:  # it was closed, and the next file to be opened would take its place
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    formatter = _formatter(redact, as_json, colour)

    def notice(lines: int) -> bytes:
        message = f"{lines} lines of the log were dropped, since standard error did not take them"
        entry = {"msg": message, "levelname": "WARNING", "kind": "log.dropped"}
        return f"{formatter.format(logging.makeLogRecord(entry))}\n".encode()

    if (real := sys.__stderr__) and sys.stderr is real:
        buffer = LogBuffer(real.fileno(), notice)
        atexit.register(drain_log)
        sys.stderr = io.TextIOWrapper(buffer, real.encoding, "backslashreplace", write_through=True)
    journal = "JOURNAL_STREAM" in os.environ and systemd.is_journal(2)
    log_to(sys.stderr, redact, as_json=as_json, colour=colour, journal=journal)


def drain_log() -> None:
    """Give the log's reader a moment to take the last lines. Call this before exiting."""
    if isinstance(buffer := getattr(sys.stderr, "buffer", None), LogBuffer):
        buffer.drain()


def log_to(
    stream: TextIO, redact: Redactor, *, as_json: bool, colour: bool = False, journal: bool = False
) -> None:
    """Send every logger's lines to `stream`, other libraries' too, with secrets redacted."""
    handler = logging.StreamHandler(stream)
    handler.addFilter(_should_log)
    handler.setFormatter(_formatter(redact, as_json, colour, journal))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("hostler").setLevel(logging.INFO)
    logging.captureWarnings(True)


def _formatter(
    redact: Redactor, as_json: bool, colour: bool, journal: bool = False
) -> logging.Formatter:
    def clean(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
        entry["message"] = entry.pop("event")
        head = {key: entry.pop(key) for key in ("time", "level", "kind", "message") if key in entry}
        return {key: printable(redact(str(value))) for key, value in (head | dict(entry)).items()}

    return structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[structlog.stdlib.ExtraAdder(), structlog.stdlib.add_log_level],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.TimeStamper(
                "iso" if as_json else "%Y-%m-%d %H:%M:%S", as_json, "time"
            ),
            structlog.processors.format_exc_info,
            clean,
            structlog.processors.JSONRenderer() if as_json else _readable(colour),
            *([_with_priority] if journal else []),
        ],
    )


def _with_priority(_: WrappedLogger, level: str, line: Any) -> str:
    return f"<{_PRIORITIES.get(level, 6)}>{line}"


def _should_log(record: logging.LogRecord) -> bool:
    """Drop errors about malformed HTTP, or anyone who reaches the port could fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _readable(colour: bool) -> Callable[[WrappedLogger, str, EventDict], str]:
    def paint(code: str, text: str) -> str:
        return f"{code}{text}{_RESET}" if colour and code and text else text

    def render(_: WrappedLogger, __: str, entry: EventDict) -> str:
        at, level, message = entry.pop("time"), entry.pop("level"), entry.pop("message")
        kind = entry.pop("kind", "")
        if subject := entry.pop(kind.partition(".")[0], ""):
            message = f"{subject}: {message}"
        entry.pop("lease", None)  # of little use beside a machine or a runner
        rest = " ".join(f"{key}={value}" for key, value in entry.items() if value not in message)
        line = paint(_COLOURS.get(level, ""), f"{level:<7} {kind:<19} {message}")
        return f"{paint(_DIM, at)} {line}  {paint(_DIM, rest)}".rstrip()

    return render
