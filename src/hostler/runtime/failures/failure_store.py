"""Keep failure reports on disk, as `<data_dir>/evidence/<machine id>.json`.

A report has the reason for a machine's failure, its console, and its runners' last output.
`collector.py` gathers those, and `hostler logs` shows them.
"""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from hostler.core.model.reasons import Message, Reason

MAX_REPORTS = 1000

TIME_LIMIT, SPOT = "time limit", "spot"  # only hostler and the provider can state these causes
_FROM_PROVIDER = (
    Reason.STOPPED,
    Reason.DELETED_FROM_OUTSIDE,
    Reason.UNSCHEDULABLE,
    Reason.BROKEN,
)
_RECLAIMED = re.compile(r"(?i)(?<![\w-])(spot|preempt)[a-z]*(?![\w-])")  # not as a part of a name
_FROM_ANYWHERE = {
    "memory": re.compile(r"(?i)out of memory|OOMKilled|oom-kill:"),
    "disk": re.compile(  # every Linux prints "Disk quotas" as it boots
        r"(?i)no space left|disk is full|disk quota exceeded|ephemeral.{1,7}storage"
    ),
}


@dataclass(frozen=True, slots=True)
class Output:
    """The last output of a runner or, if `runner` is empty, of the bootstrap script."""

    runner: str
    job: str
    exit_code: int | None
    text: str


@dataclass(frozen=True, slots=True)
class FailureReport:
    """What is known of one machine's failure. `reason` is empty if it has not failed."""

    machine: str
    pool: str
    provider: str
    at: float  # Unix seconds
    reason: str
    cause: str = ""  # "memory", "disk", "spot", "time limit", or empty if it is not known
    outputs: tuple[Output, ...] = ()
    console: str = ""
    console_problem: str = ""  # why it could not be read

    def merged(self, later: "FailureReport") -> "FailureReport":
        """Add a later report. The first reason is kept, since later ones mostly follow from it."""
        outputs = {output.runner: output for output in self.outputs}
        for output in later.outputs:
            known = outputs.get(output.runner)
            if known is None or output.exit_code is not None:
                outputs[output.runner] = output
            elif known.exit_code is None and output.text:
                outputs[output.runner] = replace(output, job=output.job or known.job)
        console = later.console or self.console
        return replace(
            self,
            cause=self.cause or cause_of(later),
            outputs=tuple(outputs.values()),
            console=console,
            console_problem="" if console else later.console_problem or self.console_problem,
        )

    def summary(self) -> dict[str, object]:
        keys = ("machine", "pool", "provider", "at", "reason", "cause")
        return {key: getattr(self, key) for key in keys}

    def lines(self) -> list[str]:
        texts = (self.console, *(output.text for output in self.outputs))
        return [line for text in texts for line in text.splitlines() if line.strip()]


def stated_cause(reason: Message) -> str:
    """Return the cause that the core's reason, or the provider's words in it, give."""
    if reason.code in (Reason.JOB_TIME_LIMIT, Reason.LEASE_TIME_LIMIT):
        return TIME_LIMIT
    reclaimed = reason.code in _FROM_PROVIDER and _RECLAIMED.search(reason.detail.split("\n")[0])
    return SPOT if reclaimed or reason.code is Reason.INTERRUPTED else ""


def cause_of(report: FailureReport) -> str:
    """Return the stated cause, or else the first shortage that any of the report's texts shows."""
    if report.cause in (TIME_LIMIT, SPOT):
        return report.cause
    everything = "\n".join((report.reason, *(o.text for o in report.outputs), report.console))
    found = (cause for cause, pattern in _FROM_ANYWHERE.items() if pattern.search(everything))
    return next(found, report.cause)


class FailureStore:
    """The reports on disk. Every call blocks and may raise `OSError`. Damaged files are skipped."""

    def __init__(self, data_dir: Path) -> None:
        self.directory = data_dir / "evidence"

    def read(self, machine_id: str) -> FailureReport | None:
        if not re.fullmatch(r"[\w-]{1,128}", machine_id, re.ASCII):
            return None
        try:
            fields = json.loads((self.directory / f"{machine_id}.json").read_bytes())
            return FailureReport(
                **fields | {"outputs": tuple(Output(**o) for o in fields["outputs"])}
            )
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return None

    def all(self) -> list[FailureReport]:
        """Return every report, newest first."""
        reports = filter(None, (self.read(file.stem) for _, file in self._files()))
        return sorted(reports, key=lambda report: -report.at)

    def find(self, name: str) -> FailureReport | None:
        """Return the report that names this machine, runner or job."""
        if not name:
            return None
        return self.read(name) or next(
            (report for report in self.all() if any(_names(o, name) for o in report.outputs)), None
        )

    def write(self, report: FailureReport) -> None:
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        temporary = self.directory / "draft"
        temporary.write_text(json.dumps(asdict(report)), encoding="ascii")
        temporary.replace(self.directory / f"{report.machine}.json")

    def prune(self, lifetime: float) -> None:
        """Delete the reports that are older than `lifetime`, or beyond `MAX_REPORTS`."""
        for rank, (written, file) in enumerate(sorted(self._files(), reverse=True)):
            if rank >= MAX_REPORTS or written < time.time() - lifetime:
                file.unlink(missing_ok=True)

    def _files(self) -> Iterator[tuple[float, Path]]:
        with suppress(FileNotFoundError), os.scandir(self.directory) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # a running hostler may have pruned it
                    if entry.name.endswith(".json"):
                        yield entry.stat().st_mtime, Path(entry.path)


def _names(output: Output, name: str) -> bool:
    return name in (output.runner, output.job, output.job.partition("/")[2])


def no_report_message(name: str) -> str:
    return (
        f'no logs of "{name[:80]}": it is no machine that exists, and no machine, runner or job '
        "that ended badly; `hostler logs` lists those"
    )
