"""When a job ran, as its forge gives that. The cost report charges this time."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AwareDatetime, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from hostler.forges.history import unix


def _or_none(value: Any, read: ValidatorFunctionWrapHandler) -> Any:
    try:
        return read(value)
    except ValidationError:
        return None


# A runner may have sent it, so one that cannot be read must not fail a whole list of jobs.
Moment = Annotated[AwareDatetime | None, WrapValidator(_or_none)]


def ran(started: datetime | None, ended: datetime | None) -> tuple[float, float] | None:
    """Return the value for `JobReport.ran`."""
    start, end = unix(started), unix(ended)
    return (start, end) if start and end and start <= end else None
