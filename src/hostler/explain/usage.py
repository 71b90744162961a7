"""Say what a job used, and that it ran out of memory."""

from hostler.core.model.records import Job, Runner
from hostler.core.reports import Usage
from hostler.core.sizes import spell_bytes
from hostler.explain.answer import Cause, Finding, Used
from hostler.explain.words import duration


def of_runner(runner: Runner | None) -> Used | None:
    """Return the figures of the runner's job, or None if none was measured."""
    usage = runner.usage if runner else None
    if usage is None or all(each is None for each in (usage.peak_memory, usage.cpu_seconds)):
        return None
    return Used(**usage._asdict(), summary=_in_words(usage))


def _in_words(usage: Usage) -> str:
    parts = []
    if usage.peak_memory is not None:
        limit = f" of {spell_bytes(usage.memory_limit)}" if usage.memory_limit else ""
        parts.append(f"memory {spell_bytes(usage.peak_memory)}{limit} at the peak")
    if usage.cpu_seconds is not None:
        limit = f" of {usage.cpu_limit:g}" if usage.cpu_limit else ""
        mean = f" ({usage.cpu_seconds / usage.seconds:.1f}{limit} CPUs)" if usage.seconds else ""
        parts.append(f"CPU {duration(usage.cpu_seconds)} in {duration(usage.seconds)}{mean}")
    if usage.disk is not None:
        parts.append(f"disk {spell_bytes(usage.disk)}")
    return ", ".join(parts)


def with_oom_kill(finding: Finding, job: Job, runner: Runner) -> Finding:
    """Put the kernel's kill before the rest of a finding. It is the cause unless the job passed."""
    kills = runner.usage.oom_kills if runner.usage else None
    victims = f"{kills} processes" if kills and kills > 1 else "a process"
    limit = f", at its limit of {spell_bytes(runner.memory_limit)}" if runner.memory_limit else ""
    if job.conclusion == "success":
        summary = f"{finding.summary} The kernel killed {victims} for lack of memory{limit}."
        return Finding(finding.cause, summary, finding.advice)
    summary = f"It ran out of memory{limit}: the kernel killed {victims}. {finding.summary}"
    advice = "Its next attempt gets more." if runner.outgrown else "Give it more memory."
    return Finding(
        Cause.OUT_OF_MEMORY, summary, f"{advice} `hostler sizes` has the label to write."
    )
