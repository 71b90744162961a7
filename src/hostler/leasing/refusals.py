"""Maps errors to the API's error words and back, so a client raises what the server raised."""

from hostler import errors

# By error word: the exception and its HTTP status. A subclass comes before its base.
REFUSALS: dict[str, tuple[type[errors.HostlerError], int]] = {
    "unauthorized": (errors.Unauthorized, 401),
    "forbidden": (errors.Forbidden, 403),
    "pool_not_found": (errors.PoolNotFound, 404),
    "machine_not_found": (errors.MachineNotFound, 404),
    "lease_not_found": (errors.LeaseNotFound, 404),
    "lease_suspended": (errors.LeaseSuspended, 409),
    "lease_conflict": (errors.LeaseConflict, 409),
    "acquire_timeout": (errors.AcquireTimeout, 409),
    "no_capacity": (errors.NoCapacity, 409),
    "machine_lost": (errors.MachineLost, 410),
    "bad_request": (errors.Refused, 400),
    "stopping": (errors.StateError, 503),
    "unavailable": (errors.Unavailable, 502),
}


def refusal_of(error: errors.HostlerError) -> tuple[int, str]:
    for word, (kind, status) in REFUSALS.items():
        if isinstance(error, kind):
            return status, word
    return (400, "bad_request") if isinstance(error, errors.BadPayload) else (502, "unavailable")


def error_of(word: str, message: str) -> errors.HostlerError:
    return REFUSALS.get(word, REFUSALS["bad_request"])[0](message)
