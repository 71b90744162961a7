"""Measurements against stated targets. Each public module has `run(options) -> list[Result]`."""

import resource
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None  # None: there is no target, or it was not measured


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def allow_connections():
    """How many files may be open."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard
