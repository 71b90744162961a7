"""Every error that hostler raises on purpose. Messages are for people and hold no secret."""


class HostlerError(Exception):
    """The base of all our errors."""


class AdapterError(HostlerError):
    """A call to a forge or provider failed. Adapters raise only its five kinds."""


class NoCapacity(AdapterError):
    """There is no room now: a full pool, a sold-out zone, a quota. Nothing was made."""


class Throttled(AdapterError):
    """A rate limit refused the call. Nothing was made."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Misconfigured(AdapterError):
    """A person must mend something: a token, a permission, an image. Nothing was made."""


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
    """The database does not answer, or cannot do it now. That may pass."""


class Deposed(StateUnavailable):
    """Another replica leads, so nothing more of ours is written."""


class Refused(HostlerError):
    """A request was turned down and changed nothing."""


class PoolNotFound(Refused):
    """No pool has that name."""


class MachineNotFound(Refused):
    """No machine has that id."""


class LeaseNotFound(Refused):
    """The key holds nothing: it was never used, or was released, or expired."""


class LeaseSuspended(Refused):
    """The key's slot is suspended; resume it first."""


class LeaseConflict(Refused):
    """The key is in use, or is not in a state that allows the request."""


class Unauthorized(Refused):
    """The API token is missing or wrong."""


class Forbidden(Refused):
    """The token is good, but not for this."""


class AcquireTimeout(NoCapacity, TimeoutError):
    """No slot came in time. The key holds nothing any more."""


class MachineLost(HostlerError):
    """The machine is gone or out of touch, so the outcome of a command on it is unknown."""
