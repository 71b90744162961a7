"""What `hostler demo` shows: a live picture on a terminal, plain lines elsewhere, and a summary."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from hostler.cli.support.tables import table
from hostler.core.engine import Step
from hostler.core.model.records import Machine, MachineState, Runner
from hostler.core.queries import PoolOverview
from hostler.runtime.service import Runtime
from hostler.testing.fakes.act_records import Job
from hostler.testing.fakes.gitea import FakeGitea
from hostler.util.text import printable

# By the forge's status: the word and the style that we show.
_JOBS = {
    "waiting": ("queued", "dim"),
    "running": ("running", "yellow"),
    "success": ("passed", "green"),
}
_FAILED = ("failed", "red")


class View:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self._console = Console(quiet=quiet, highlight=False)
        self._began = time.monotonic()
        self._live: Live | None = None
        self._names: dict[str, str] = {}  # short names, by machine id
        self._machine_ids: dict[str, str] = {}  # machine ids, by runner name
        self._told: dict[int, str] = {}  # the last status shown, by job id
        self._peak = 0
        self._reason = ""  # for the last create

    @contextmanager
    def watching(self, runtime: Runtime, forge: FakeGitea) -> Iterator[None]:
        self._runtime, self._forge = runtime, forge
        with ExitStack() as stack:
            stack.enter_context(runtime.subscribe(self._note))
            if self._console.is_interactive:
                live = Live(console=self._console, auto_refresh=False, transient=True)
                self._live = stack.enter_context(live)
            yield

    @property
    def pool(self) -> PoolOverview:
        return self._runtime.core.queries.overview().pools[0]

    def announce(self, line: str) -> None:
        self.refresh()
        self._say(line, "bold")

    def offer(self, link: str) -> None:
        self._console.print(Text.assemble(("Dashboard: ", "bold"), link, "\n"), soft_wrap=True)

    def announce_more_jobs(self, for_good: bool) -> None:
        span = "" if for_good else " while the dashboard is open"
        self._console.print(f"\nMore pools and jobs follow{span}. Ctrl-C stops.", style="bold")

    def refresh(self) -> None:
        if self._live:
            self._live.update(self._picture(), refresh=True)
            return
        for job in self._forge.jobs:
            if job.status != "waiting" and self._told.get(job.id) != job.status:
                self._told[job.id] = job.status
                self._say(f"job {job.id} {_look(job)[0]} on {self._machine_of(job)}")

    def summary(self, forge: FakeGitea) -> dict[str, Any]:
        """Return the results. Outcomes and times are as the forge saw them, not hostler."""
        jobs = [
            {
                "job": job.id,
                "result": _look(job)[0],
                "machine": self._machine_of(job),
                "wait_s": job.started_at and round(job.started_at - job.queued_at, 2),
            }
            for job in forge.jobs
        ]
        return {
            "jobs": jobs,
            "passed": sum(job.status == "success" for job in forge.jobs),
            "machines_created": len(self._names),
            "machines_at_once": self._peak,
        }

    def conclude(self, summary: dict[str, Any]) -> None:
        jobs, say = summary["jobs"], self._console.print
        waits = [job["wait_s"] for job in jobs if job["wait_s"] is not None]
        rows = [
            (j["job"], j["result"], j["machine"], f"{j['wait_s']:.1f} s" if j["wait_s"] else "")
            for j in jobs
        ]
        say("", table(("job", "result", "ran on", "waited"), rows), "", sep="\n")
        say(f"{summary['passed']} of {len(jobs)} jobs passed.", style="bold")
        if waits:
            say(
                f"Waits: {min(waits):.1f} s at best, {statistics.median(waits):.1f} s median, "
                f"{max(waits):.1f} s at worst."
            )
        say(
            f"Machines: {summary['machines_created']} made, at most {summary['machines_at_once']} "
            f"at once, {summary['machines_left']} left. "
            f"Runner registrations: {summary['registrations_left']} left."
        )

    def _note(self, step: Step) -> None:
        for record in step.records:
            if isinstance(record, Machine):
                self._names.setdefault(record.id, f"machine {len(self._names) + 1}")
            elif isinstance(record, Runner):
                self._machine_ids[record.id] = record.machine
        self._peak = max(self._peak, self.pool.existing)
        creates = (d.message for d in step.decisions if d.kind == "machine.creating")
        for reason in dict.fromkeys(creates):
            self._reason = reason
            if not self._live:
                self._say(reason)

    def _say(self, line: str, style: str = "") -> None:
        stamp = f"{time.monotonic() - self._began:5.1f} s  "
        line_text = Text.assemble((stamp, "dim"), (printable(line), style))
        self._console.print(line_text, soft_wrap=True)

    def _machine_of(self, job: Job) -> str:
        return self._names.get(self._machine_ids.get(job.runner.name, ""), "") if job.runner else ""

    def _picture(self) -> Group:
        jobs = self._forge.jobs
        running = {self._machine_of(job): job for job in jobs if job.status == "running"}
        bar = Text.assemble("jobs  ", *(("■ ", _look(job)[1]) for job in jobs))
        for word, _ in _JOBS.values():
            bar.append(f"  {sum(_look(job)[0] == word for job in jobs)} {word}")
        lines = [Text(), bar, Text()]
        for machine in self._runtime.core.queries.machines.values():
            name = self._names.get(machine.id, "")
            if job := running.get(name):
                doing = f"running job {job.id}", "yellow"
            elif machine.state is MachineState.READY:
                doing = "ready", "green"
            else:
                doing = machine.state.value, "dim"
            lines.append(Text.assemble(f"{name:<12}", doing))
        return Group(*lines, Text(), Text(self._reason, "dim", no_wrap=True, overflow="ellipsis"))


def _look(job: Job) -> tuple[str, str]:
    return _JOBS.get(job.status, _FAILED)
