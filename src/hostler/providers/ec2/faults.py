"""Map AWS's error codes to the port's five errors."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)

_THROTTLES = re.compile(r"RequestLimitExceeded|RequestResourceCountExceeded|.*Throttl.*")
_SHORTAGES = re.compile(
    r"Insufficient.*|UnfulfillableCapacity|Unsupported|SpotMaxPriceTooLow"
    r"|ReservationCapacityExceeded|Max.*Exceeded|(Vcpu|Instance|Volume|Address)LimitExceeded"
    r"|(NetworkInterface|PrivateIpAddress|Resource)LimitExceeded"
    r"|TargetCapacityLimitExceeded(Exception)?"
)
_THEIR_FAULT = re.compile(r"Internal(Error|Failure|ServerError)|ServerInternal|.*Unavailable")
# What was made a moment ago may not be known everywhere yet.
_NOT_YET = re.compile(
    r"IncorrectInstanceState|IncorrectState|InvalidInstanceID\.NotFound|RequestTimeout"
    r"|ConcurrentTagAccess"
)
_BAD_KEYS = re.compile(
    r"AuthFailure|InvalidClientTokenId|UnrecognizedClientException|SignatureDoesNotMatch"
    r"|ExpiredToken.*|RequestExpired"
)


class Refusal(Exception):
    """Carries AWS's error code, as the `__cause__` of an `AdapterError`."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


def code_of(error: AdapterError) -> str:
    """Return AWS's code for this error, or ""."""
    return error.__cause__.code if isinstance(error.__cause__, Refusal) else ""


def is_unknown_template(error: AdapterError) -> bool:
    return code_of(error).startswith("InvalidLaunchTemplate") and "NotFound" in code_of(error)


def refused(what: str, code: str, message: str, *, write: bool, status: int = 400) -> AdapterError:
    # Long runs are encoded: an echo of the user data, or the details of a denial.
    words = " ".join(re.sub(r"[\w+/=-]{100,}", "[...]", message).split())[:400]
    text = f"{what}: {code}: {words}"
    error: AdapterError
    if _THROTTLES.fullmatch(code) or status == 429:
        error = Throttled(text)
    elif _SHORTAGES.fullmatch(code):
        error = NoCapacity(text)
    elif _THEIR_FAULT.fullmatch(code) or status >= 500:
        error = OutcomeUnknown(text) if write else Unavailable(text)
    elif _NOT_YET.fullmatch(code):
        error = Unavailable(text)
    elif _BAD_KEYS.fullmatch(code):
        error = Misconfigured(f"AWS does not accept the credentials, or the clock is wrong: {text}")
    else:
        error = Misconfigured(text)
    error.__cause__ = Refusal(code)
    return error


def of_empty_fleet(reports: Sequence[Mapping[str, Any]]) -> AdapterError:
    """Return the most telling error of a fleet that launched nothing.

    A fleet has an error for each type and subnet that it tried, in no useful order. A type that one
    zone does not offer is reported as a config error, beside the real shortage. An instant fleet
    answers once it has ended, so even an internal error leaves no doubt.
    """
    errors = [
        refused("CreateFleet", each.get("ErrorCode", ""), each.get("ErrorMessage", ""), write=False)
        for each in reports
    ]
    for kind in (Throttled, NoCapacity, Unavailable, Misconfigured):
        if found := [error for error in errors if isinstance(error, kind)]:
            return found[0]
    return OutcomeUnknown("CreateFleet named neither an instance nor an error")
