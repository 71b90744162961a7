"""Take what differs from run to run out of the names of jobs and workflows."""

import re

MAX_LENGTH = 500
_SERIAL = re.compile(r"\b(?=[a-f]*\d)[0-9a-f]{7,}\b|\d{4,}")  # a commit, a date, a request


def plain_name(name: str) -> str:
    """Return a job's name without commits and long numbers. A short one may be a matrix's value."""
    return _SERIAL.sub("#", name[:MAX_LENGTH])


def plain_workflow(name: str) -> str:
    """Return a workflow's name without any number, since it may be the title of one run."""
    return re.sub(r"\d+", "#", plain_name(name))
