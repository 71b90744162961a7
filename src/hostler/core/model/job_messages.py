"""What a job's author reads in its log when hostler ends or loses the job.

The sentences are fixed, so that neither a machine's output nor a secret can reach that log.
"""

from hostler.core.reports import Shortage

LOST = "The machine that ran this job was lost."
RECLAIMED = "The provider is taking back this job's machine (a spot notice or an eviction)."
REMOVED = "An operator removed this job's machine by force."
UNDELIVERED = "The forge gave this job to a runner that never received it."
SHORT_OF = {
    Shortage.MEMORY: "This job's machine ran out of memory.",
    Shortage.DISK: "This job's machine ran out of disk space.",
}


def time_limit(seconds: float) -> str:
    return f"This job was stopped at its pool's time limit (max_job_time, {_span(seconds)})."


def runner_died(code: int) -> str:
    return f"The runner died during this job, with exit code {code}."


def _span(seconds: float) -> str:
    """As the config would give it."""
    for unit, length in (("h", 3600), ("m", 60)):
        if seconds >= length and not seconds % length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:g}s"
