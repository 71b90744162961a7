"""Read, stop, start and terminate our instances, many in one call."""

from collections.abc import Mapping, Sequence
from functools import partial

from hostler.core.reports import Power, Sighting
from hostler.errors import AdapterError, OutcomeUnknown
from hostler.providers.ec2.api import Api, Json, filters, tag_of
from hostler.providers.ec2.batch import Batch
from hostler.providers.ec2.config import OUR_TAGS
from hostler.providers.ec2.faults import code_of

MACHINE_TAG = f"{OUR_TAGS}machine"
NOT_FOUND = "InvalidInstanceID.NotFound"

_POWER = {
    "pending": Power.STARTING,
    "running": Power.RUNNING,
    "stopping": Power.STOPPED,
    "stopped": Power.STOPPED,
}
_BY_API = "Client.UserInitiatedShutdown"
_ENDINGS = {
    "Server.InsufficientInstanceCapacity": Power.NO_CAPACITY,
    "Client.VolumeLimitExceeded": Power.NO_CAPACITY,
    "Client.InternalError": Power.BROKEN,
    "Client.InvalidSnapshot.NotFound": Power.BROKEN,
    "Client.InvalidKMSKey.InvalidState": Power.BROKEN,
}
# One such instance fails a whole call.
_ABOUT_ONE = (
    "InvalidInstanceID.",
    "IncorrectInstanceState",
    "InsufficientInstanceCapacity",
    "OperationNotPermitted",
    "UnauthorizedOperation",  # a policy's condition on tags is judged for each instance
    "UnsupportedOperation",
    "VcpuLimitExceeded",
)


def state_of(instance: Json) -> str:
    return str(instance["State"]["Name"])


def machine_id(instance: Json) -> str:
    return tag_of(instance, MACHINE_TAG)


def sighting(instance: Json, *, deleted: bool, doomed: bool, young: bool) -> Sighting | None:
    """Return an instance's state for the core, or None if it is gone.

    An instance that ended by itself reads as stopped, with its cause, until hostler deletes it. So
    does a young one that someone else terminated, since its absence would be taken for eventual
    consistency.
    """
    state, name, ref = state_of(instance), machine_id(instance), instance["InstanceId"]
    if state in _POWER:
        return Sighting(name, _POWER[state], ref, doomed=doomed)
    reason = instance.get("StateReason", {})
    code = reason.get("Code", "")
    if deleted or (code == _BY_API and not young):
        return None if state == "terminated" else Sighting(name, Power.DELETING, ref)
    detail = reason.get("Message", "")
    if code.startswith("Server.Spot"):
        detail = "EC2 took the spot instance back"
    elif code == _BY_API:
        detail = "it was terminated from outside"
    elif code == "Client.InternalError":
        detail += "; may hostler's role use the disk's KMS key?"
    return Sighting(name, _ENDINGS.get(code, Power.STOPPED), ref, detail)


class Instances:
    def __init__(self, api: Api, owner_tags: Mapping[str, str]) -> None:
        self._api = api
        self._ours = {f"tag:{key}": [value] for key, value in owner_tags.items()}
        self.find: Batch[Json | None] = Batch(self._find)  # by machine id
        # By instance id. Each answers with the state that the instance is then in.
        self.terminate = self._changing("terminate_instances", "TerminatingInstances")
        self.stop = self._changing("stop_instances", "StoppingInstances")
        self.start = self._changing("start_instances", "StartingInstances")

    async def existing(self) -> Sequence[Json]:
        # Terminated ones stay for an hour, and would fill most pages of a busy fleet.
        return await self._describe({"instance-state-name": [*_POWER, "shutting-down"]})

    async def given_notice(self) -> set[str]:
        """Return the ids of the spot instances that have an interruption notice."""
        marked = filters({"status-code": ["marked-for-termination", "marked-for-stop"]})
        requests = await self._api.pages(
            "describe_spot_instance_requests", "SpotInstanceRequests", Filters=marked
        )
        return {request.get("InstanceId", "") for request in requests}

    async def close(self) -> None:
        for batch in (self.find, self.terminate, self.stop, self.start):
            await batch.close()

    async def _describe(self, wanted: Json) -> Sequence[Json]:
        reservations = await self._api.pages(
            "describe_instances", "Reservations", Filters=filters(self._ours | wanted)
        )
        found = {i["InstanceId"]: i for each in reservations for i in each["Instances"]}
        return [instance for instance in found.values() if machine_id(instance)]

    async def _find(self, ids: Sequence[str]) -> Mapping[str, Json | None]:
        # By filter, since one unknown instance id would fail the call.
        found = await self._describe({f"tag:{MACHINE_TAG}": ids})
        living_last = sorted(found, key=lambda instance: state_of(instance) in _POWER)
        return dict.fromkeys(ids) | {machine_id(instance): instance for instance in living_last}

    def _changing(self, operation: str, key: str) -> Batch[str]:
        return Batch(
            partial(self._change, operation, key), self._api.limits.max_instances(operation)
        )

    async def _change(
        self, operation: str, key: str, ids: Sequence[str]
    ) -> dict[str, str | AdapterError]:
        """Apply an operation to many instances. If one of them fails the call, split the batch."""
        try:
            reply = await self._api.call(operation, InstanceIds=list(ids))
        except AdapterError as error:
            if len(ids) == 1 or not code_of(error).startswith(_ABOUT_ONE):
                return dict.fromkeys(ids, error)
            half = len(ids) // 2
            first = await self._change(operation, key, ids[:half])
            return first | await self._change(operation, key, ids[half:])
        states = {each["InstanceId"]: each["CurrentState"]["Name"] for each in reply.get(key, ())}
        return {ref: states.get(ref) or OutcomeUnknown(f"EC2 left out {ref}") for ref in ids}
