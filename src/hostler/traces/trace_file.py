"""Reads and writes a trace file: one row for each past job, as CSV or gzip CSV."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

from hostler.core.reports import Usage
from hostler.errors import ConfigError
from hostler.settings import decode_text
from hostler.traces import cells
from hostler.traces.cells import DateOrder
from hostler.util.text import FORMULA, inert_cell, printable

COLUMNS = ("queued_at", "duration_s", "labels", "run_id", "workflow", "job")
# Written only if some job was measured, and never read.
USAGE_COLUMNS = ("cpu_s", "cpu_limit", "peak_memory_mb", "memory_limit_mb", "disk_mb", "oom_kills")
REQUIRED = COLUMNS[:2]
# Those of GitHub's jobs API. They are in the order of COLUMNS, with the end for a duration.
API_COLUMNS = ("created_at", "completed_at", "labels", "run_id", "workflow_name", "name")
API_REQUIRED = ("created_at", "started_at", "completed_at")
MAX_BYTES = 256 * 2**20  # after unpacking
MAX_SPAN = 20 * 366 * 86400.0
HEADER_WITHIN = 20  # lines
PROBLEMS_SHOWN = 10


class TraceJob(NamedTuple):
    queued_at: float  # Unix time
    duration: float
    labels: tuple[str, ...] = ()
    run: str = ""
    workflow: str = ""
    name: str = ""
    row: int = 0  # among the file's jobs, from 0
    usage: Usage | None = None


def write_trace(jobs: Iterable[TraceJob], file: TextIO) -> None:
    """Write the jobs as CSV. `file` must have been opened with `newline=""`."""
    writer = csv.writer(file, lineterminator="\n")
    jobs = list(jobs)
    measured = any(job.usage for job in jobs)
    writer.writerow(COLUMNS + USAGE_COLUMNS * measured)
    for job in jobs:
        moment = datetime.fromtimestamp(round(job.queued_at, 3), UTC).replace(tzinfo=None)
        queued = moment.isoformat(timespec="milliseconds").removesuffix(".000") + "Z"
        inert = map(inert_cell, (";".join(job.labels), job.run, job.workflow, job.name))
        used = _usage_cells(job.usage or Usage()) if measured else ()
        writer.writerow((queued, _number(job.duration), *inert, *used))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}".rstrip("0").rstrip(".")


def _usage_cells(usage: Usage) -> Iterable[str]:
    sizes = (usage.peak_memory, usage.memory_limit, usage.disk)
    in_mb = (None if size is None else round(size / 2**20) for size in sizes)
    return map(_number, (usage.cpu_seconds, usage.cpu_limit, *in_mb, usage.oom_kills))


def save_trace(jobs: Iterable[TraceJob], path: Path) -> None:
    """Write the jobs to a file, compressed if its name ends in ".gz". Raises `OSError`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        write_trace(jobs, file)


def read_trace(
    path: Path, date_order: DateOrder | None = None, say: Callable[[str], object] = str
) -> list[TraceJob]:
    """Return the jobs, oldest first. Raises `ConfigError`, naming the rows that are wrong.

    `say` is told of rows that are left out.
    """
    source = printable(str(path))
    try:
        delimiter, rows = _table(_text(path))
        ran = [row for row in rows if row.ran]
        jobs, problems = _jobs(ran, delimiter, date_order)
    except OSError as error:
        raise ConfigError(f"{source}: cannot be read: {error.strerror or error}") from None
    except (ValueError, EOFError, zlib.error) as error:
        raise ConfigError(f"{source}: {error}") from None
    if len(problems) > PROBLEMS_SHOWN:
        problems[PROBLEMS_SHOWN:] = [f"and {len(problems) - PROBLEMS_SHOWN:,} more"]
    if problems:
        raise ConfigError(*(f"{source}: {problem}" for problem in problems))
    if len(ran) < len(rows):
        say(f"{source}: left out {len(rows) - len(ran):,} jobs that did not run, or still do")
    if not jobs:
        raise ConfigError(f"{source}: has no jobs")
    # Jobs of one instant get an order of their own, so that the file's makes no difference.
    jobs.sort(key=lambda job: (job.queued_at, job.run, job.name, job))
    if jobs[-1].queued_at - jobs[0].queued_at > MAX_SPAN:
        raise ConfigError(f"{source}: spans more than 20 years; check its first and last dates")
    return jobs


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    """Read bytes that are not UTF-8 as Windows-1252, in which Excel saves a plain CSV."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("hostler-cp1252", _as_cp1252)


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if data.startswith(b"\x1f\x8b") and len(data) <= MAX_BYTES:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES >> 20} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("is a workbook or an archive; save the sheet as CSV")
    return decode_text(data, "hostler-cp1252")


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[str]  # as in COLUMNS
    started: str | None = None  # set if the row has API_COLUMNS
    ran: bool = True


def _column(title: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title)).strip("_").lower()


def _table(text: str) -> tuple[str, list[Row]]:
    """Find the header, and return the delimiter that it uses and the rows below it."""
    lines = io.StringIO(text.rstrip("\x1a"))
    for number in range(1, HEADER_WITHIN + 1):
        line = lines.readline()[:10_000]
        for delimiter in ",;\t|":
            header = [_column(title) for title in next(csv.reader([line], delimiter=delimiter), [])]
            if {*REQUIRED} <= {*header} or {*API_REQUIRED} <= {*header}:
                if twice := [name for name in (*COLUMNS, *API_REQUIRED) if header.count(name) > 1]:
                    raise ValueError(f"row {number}: has two columns named {twice[0]}")
                return delimiter, list(_rows(lines, delimiter, header, number))
    raise ValueError(
        f"has no header with {' and '.join(REQUIRED)}; a trace begins with {','.join(COLUMNS)}, "
        f"or has the columns {', '.join(API_REQUIRED)}. `hostler trace export` writes one"
    )


def _rows(lines: TextIO, delimiter: str, header: list[str], number: int) -> Iterator[Row]:
    is_own = {*REQUIRED} <= {*header}
    names = list(COLUMNS if is_own else API_COLUMNS)
    names[2:] = [
        ours if ours in header else name for ours, name in zip(COLUMNS[2:], names[2:], strict=True)
    ]
    places = [header.index(name) if name in header else None for name in names]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            number += 1
            row = [cell.strip() for cell in row]
            if not any(row) or (row[0].startswith("#") and places[0] == 0):
                continue
            if any(row[len(header) :]):
                raise ValueError(f"row {number}: has more cells than the header; quote the text")
            row += [""] * (len(header) - len(row))
            picked = ["" if place is None else row[place] for place in places]
            if picked[0][:1].isdigit() or _column(picked[0]) != names[0]:  # or files were joined
                named = {} if is_own else dict(zip(header, row, strict=False))
                yield Row(number, picked) if is_own else _of_the_api(number, picked, named)
    except csv.Error as error:
        raise ValueError(f"row {number + 1}: is not CSV: {error}") from None


def _of_the_api(number: int, picked: list[str], named: dict[str, str]) -> Row:
    """GitHub gives times even to a job that was skipped, or cancelled before it had a runner."""
    given = {key: "" if cell.lower() in ("null", "none") else cell for key, cell in named.items()}
    conclusion = given.get("conclusion", "").lower()
    had_no_runner = conclusion == "cancelled" and given.get("runner_name") == ""
    ran = given["started_at"] and given["completed_at"] and conclusion != "skipped"
    return Row(number, picked, given["started_at"], bool(ran) and not had_no_runner)


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def _jobs(
    rows: list[Row], delimiter: str, order: DateOrder | None
) -> tuple[list[TraceJob], list[str]]:
    order = order or cells.date_order(row.cells[0] for row in rows)
    mark = cells.decimal_mark(row.cells[1] for row in rows) or ("." if delimiter == "," else "")
    jobs: list[TraceJob] = []
    problems: list[str] = []

    def value(number: int, column: str, text: str, parse: Callable[[str], float]) -> float:
        try:
            if len(text) > 100:
                raise ValueError("is too long")
            return parse(text.removeprefix("'"))
        except ValueError as error:
            cause = f'"{printable(text[:40])}" {error}' if text else "is empty"
            problems.append(f"row {number}: {column} {cause}")
            return 0.0

    moment, seconds = (
        partial(cells.parse_time, order=order),
        partial(cells.parse_seconds, mark=mark),
    )
    for number, (queued, length, *texts), started, _ in rows:
        known = len(problems)
        queued_at = value(number, (COLUMNS if started is None else API_COLUMNS)[0], queued, moment)
        if started is None:
            duration = value(number, COLUMNS[1], length, seconds)
        else:
            start = value(number, "started_at", started, moment)
            duration = value(number, "completed_at", length, moment) - start
            if len(problems) == known and not 0 <= duration <= cells.MAX_DURATION:
                problems.append(f"row {number}: completed_at is not within a year after started_at")
        labels, run, workflow, name = map(_unescaped, texts)
        if cells.ROUNDED.fullmatch(run):
            problems.append(f'row {number}: run_id "{run}" was rounded; format the column as text')
        labelled = cells.parse_labels(labels)
        jobs.append(TraceJob(queued_at, duration, labelled, run, workflow, name, len(jobs)))
    return jobs, problems
