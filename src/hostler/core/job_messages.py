"""What a job's author reads in its log when hostler ends or loses the job.

The sentences are fixed, so that neither a machine's output nor a secret can reach that log.
"""

from hostler.core.model.reasons import Message, Reason
from hostler.core.reports import Shortage

LOST = Reason.LOG_MACHINE_LOST()
RECLAIMED = Reason.LOG_INTERRUPTED()
REMOVED = Reason.LOG_REMOVED()
UNDELIVERED = Reason.LOG_UNDELIVERED()
SHORT_OF = {Shortage.MEMORY: Reason.LOG_OUT_OF_MEMORY(), Shortage.DISK: Reason.LOG_OUT_OF_DISK()}


def link_line(url: str) -> str:
    return url and f"Why this job waited or failed: {url}"


def time_limit(seconds: float) -> Message:
    return Reason.LOG_TIME_LIMIT(limit=_duration(seconds))


def runner_died(code: int) -> Message:
    return Reason.LOG_RUNNER_DIED(code=code)


def _duration(seconds: float) -> str:
    """Spell a duration as the config would."""
    for unit, length in (("h", 3600), ("m", 60)):
        if seconds >= length and not seconds % length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:g}s"
