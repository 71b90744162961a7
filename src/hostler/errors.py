"""Every error that hostler raises on purpose. Messages are for people, and hold no secret."""


class HostlerError(Exception):
    """The base class of all of hostler's errors."""


class AdapterError(HostlerError):
    """A call to a forge or provider failed. Adapters raise only its five subclasses."""


class NoCapacity(AdapterError):
    """There is no room at present: a full pool, a sold-out zone or a quota. Nothing was made."""


class Throttled(AdapterError):
    """A rate limit refused the call, and nothing was made. `retry_after` is in seconds."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Misconfigured(AdapterError):
    """A person must fix something, such as a token, a permission or an image. Nothing was made."""


class CannotRerun(Misconfigured):
    """The forge cannot run these jobs again, and asking later will not help."""


class Unavailable(AdapterError):
    """A read failed, or a write certainly did not arrive."""


class OutcomeUnknown(AdapterError):
    """A write may or may not have taken effect, and may still do so."""


class BadSignature(HostlerError):
    """A webhook does not prove that it came from the forge."""


class BadPayload(HostlerError):
    """A body is not what its sender's protocol describes."""


class ConfigError(HostlerError):
    """The config cannot be used. Each problem names its place, its cause and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class StateError(HostlerError):
    """The stored state cannot be opened or written."""


class StateUnavailable(StateError):
    """The database does not answer, or cannot do the work at present. A retry may succeed."""


class Deposed(StateUnavailable):
    """Another replica has become the leader, so this one may write nothing more."""


class Refused(HostlerError):
    """A request was turned down and changed nothing."""


class PoolNotFound(Refused):
    """No pool has that name."""


class MachineNotFound(Refused):
    """No machine has that id."""


class LeaseNotFound(Refused):
    """No lease has this key: it was never acquired, was released, or has expired."""


class LeaseSuspended(Refused):
    """The key's slot is suspended; resume it first."""


class LeaseConflict(Refused):
    """The key is in use, or is not in a state that allows the request."""


class Unauthorized(Refused):
    """The API token is missing or wrong."""


class Forbidden(Refused):
    """The API token is valid, but does not allow this request."""


class AcquireTimeout(NoCapacity, TimeoutError):
    """No slot became free in time. The request has been withdrawn."""


class MachineLost(HostlerError):
    """The machine is gone or unreachable, so the outcome of a command on it is unknown."""
