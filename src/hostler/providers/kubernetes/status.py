"""Read a pod's status as a machine's state. No I/O."""

import re
from collections.abc import Set
from datetime import datetime
from typing import NamedTuple

from hostler.core.reports import Power, Shortage, Sighting
from hostler.providers.kubernetes.manifests import MAIN_CONTAINER
from hostler.providers.kubernetes.template import Json

MACHINE_LABEL = "hostler.machine"
OUR_GRACE_PERIOD = 1  # of hostler's own deletes. With 0, nothing would wait for the node
TIME_FOR_A_NODE = 600.0  # an autoscaler adds one only for a pod that stays pending
OVERDUE = 120.0  # this long after its grace period, a pod's node is taken for lost
_BAD_IMAGE = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "SignatureValidationFailed",
)
_BAD_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "CrashLoopBackOff")
_NEVER_STARTED = ("StartError", "ContainerCannotRun")
# The kubelet tries again by itself. In a burst it even refuses its own pulls, for their rate.
_PASSING = re.compile(
    r"qps exceeded|timeout|timed out|deadline exceeded|context canceled|connection re(set|fused)"
    r"|too ?many ?requests|unexpected eof|service unavailable|bad gateway|internal server error"
    r"|is reserved for",
    re.IGNORECASE,
)
# The scheduler says this of every pod with a volume of its own, until the volume is made.
_AWAITS_A_VOLUME = re.compile(r"waiting for ephemeral volume|unbound immediate", re.IGNORECASE)
_EVICTIONS = {
    "low on resource: memory": Shortage.MEMORY,
    "Usage of EmptyDir volume": Shortage.DISK,
    "ephemeral local storage usage exceeds": Shortage.DISK,
    "exceeded its local ephemeral storage limit": Shortage.DISK,
}
_SHORTAGE_WORDS = {Shortage.MEMORY: "out of memory", Shortage.DISK: "the disk is full", None: ""}
_CORDON = "node.kubernetes.io/unschedulable"


class _State(NamedTuple):
    power: Power
    detail: str = ""
    shortage: Shortage | None = None
    exit_code: int | None = None
    unplaced: bool = False


def sighting(
    pod: Json, now: float, schedule_timeout: float | None, cordoned: Set[str] = frozenset()
) -> Sighting:
    """Return a pod's state for the core.

    An eviction or a cordoned node is an interruption notice.
    """
    metadata = pod["metadata"]
    power, detail, shortage, exit_code, unplaced = _state(pod, now, schedule_timeout)
    doomed = False
    if disruption := _condition(pod, "DisruptionTarget", "True"):
        doomed, detail = True, _joined(detail, _cause(disruption))
    elif "deletionTimestamp" in metadata:
        doomed = power is Power.RUNNING
    elif pod["spec"].get("nodeName") in cordoned:
        doomed = not _tolerates_a_cordon(pod)  # or its replacement could land there too
    name = metadata["labels"][MACHINE_LABEL]
    return Sighting(
        name,
        power,
        metadata["uid"],
        detail,
        doomed,
        shortage,
        exit_code=exit_code,
        unplaced=unplaced,
    )


def seconds_since(timestamp: str, now: float) -> float:
    return now - datetime.fromisoformat(timestamp).timestamp()


def is_overdue(pod: Json, now: float) -> bool:
    """Return whether the pod's deletion is long overdue.

    Only its node can confirm that a pod has ended, so on a lost node it would stay for ever.
    """
    due = pod["metadata"].get("deletionTimestamp")
    return bool(due) and seconds_since(due, now) > OVERDUE


def main_container(pod: Json) -> str:
    named = pod["metadata"].get("annotations", {}).get(MAIN_CONTAINER)
    return str(named or pod["spec"]["containers"][0]["name"])


def console_container(pod: Json) -> str | None:
    """Return the container whose log says most: the guest's, or else an init container's."""
    started = [each for each in _required_statuses(pod) if _has_run(each)]
    failed = [each for each in started if _ending(each).get("exitCode")]
    if started and started[-1]["name"] == main_container(pod):
        return main_container(pod)
    return str((failed or started)[-1]["name"]) if started else None


def bad_image(pod: Json) -> str:
    """Return why one of the pod's images cannot be pulled, or ""."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next(filter(None, (_blocker(each, _BAD_IMAGE) for each in statuses)), "")


def has_its_images(pod: Json) -> bool:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return bool(statuses) and all(_has_run(s) or _blocker(s, _BAD_CONTAINER) for s in statuses)


def has_no_node(pod: Json) -> bool:
    """Return whether the scheduler or the node has refused the pod."""
    failed = pod.get("status", {}).get("phase") == "Failed"
    return failed or bool(_condition(pod, "PodScheduled", "False"))


def _state(pod: Json, now: float, schedule_timeout: float | None) -> _State:
    status, statuses = pod.get("status", {}), _required_statuses(pod)
    main = next((each for each in statuses if each["name"] == main_container(pod)), {})
    state = main.get("state", {})
    if "deletionTimestamp" in pod["metadata"]:
        has_time = pod["metadata"].get("deletionGracePeriodSeconds", 0) > OUR_GRACE_PERIOD
        finishing = _may_run(pod, main) and has_time and not is_overdue(pod, now)
        return _State(Power.RUNNING if finishing else Power.DELETING)
    if status.get("phase") == "Failed" and status.get("reason"):  # the node's doing
        rejected = status["reason"].startswith("OutOf") or "was rejected" in _cause(status)
        if rejected:
            return _State(Power.NO_CAPACITY, _cause(status))
        shortage = next((kind for sign, kind in _EVICTIONS.items() if sign in _cause(status)), None)
        return _State(Power.STOPPED, _joined(_SHORTAGE_WORDS[shortage], _cause(status)), shortage)
    if ended := state.get("terminated"):  # sidecars may keep the pod's phase at Running
        power = Power.BROKEN if ended.get("reason") in _NEVER_STARTED else Power.STOPPED
        return _State(power, _exit(ended), _shortage(ended), ended.get("exitCode"))
    if status.get("phase") in ("Succeeded", "Failed"):
        for each in statuses:
            if _ending(each).get("exitCode") and not _condition(pod, "DisruptionTarget", "True"):
                return _State(
                    Power.BROKEN,
                    f"container {each['name']}: {_exit(_ending(each))}",
                    _shortage(_ending(each)),
                )
        return _State(Power.STOPPED)
    # From here on it may have a job, so no sidecar's failure makes it broken.
    if "running" in state or (status.get("phase") in ("Running", "Unknown") and not state):
        return _State(Power.RUNNING)
    for each in statuses:
        if blocker := _blocker(each, _BAD_IMAGE + _BAD_CONTAINER):
            return _State(Power.BROKEN, blocker)
    if unplaced := _condition(pod, "PodScheduled", "False"):
        if not _has_no_room(pod, unplaced):
            return _State(Power.STARTING, _cause(unplaced))
        return _waiting_for_a_node(pod, now, schedule_timeout, _cause(unplaced))
    return _State(Power.STARTING, _cause(state.get("waiting", {})))


def _may_run(pod: Json, main: Json) -> bool:
    """Whether the guest may be running. A node says so only seconds after a job can have begun."""
    if "running" in main.get("state", {}):
        return True
    has_ended = _ending(main) or pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    is_stuck = _blocker(main, _BAD_IMAGE + _BAD_CONTAINER)
    return bool(pod["spec"].get("nodeName")) and not (has_ended or is_stuck)


def _waiting_for_a_node(pod: Json, now: float, timeout: float | None, cause: str) -> _State:
    """With no `timeout` of the user's, the core may turn to another provider meanwhile."""
    waited = max(0.0, seconds_since(pod["metadata"]["creationTimestamp"], now))
    if waited >= (TIME_FOR_A_NODE if timeout is None else timeout):
        return _State(Power.NO_CAPACITY, cause)
    return _State(Power.NO_CAPACITY if timeout is None else Power.STARTING, cause, unplaced=True)


def _has_no_room(pod: Json, unplaced: Json) -> bool:
    return (
        unplaced.get("reason") == "Unschedulable"
        and not pod["status"].get("nominatedNodeName")  # room is being made for it
        and not _AWAITS_A_VOLUME.search(unplaced.get("message", ""))
    )


def _required_statuses(pod: Json) -> list[Json]:
    """Return the statuses of the init containers and the guest's container, in starting order."""
    status, name = pod.get("status", {}), main_container(pod)
    main = [each for each in status.get("containerStatuses", ()) if each["name"] == name]
    return [*status.get("initContainerStatuses", ()), *main]


def _ending(container: Json) -> Json:
    states = container.get("state", {}), container.get("lastState", {})
    return next((state["terminated"] for state in states if "terminated" in state), {})


def _has_run(container: Json) -> bool:
    return "running" in container.get("state", {}) or bool(_ending(container))


def _blocker(container: Json, reasons: tuple[str, ...]) -> str:
    """Return why a container is stuck for one of these reasons, or "" if it may recover."""
    waiting = container.get("state", {}).get("waiting", {})
    if waiting.get("reason") not in reasons or _PASSING.search(waiting.get("message", "")):
        return ""
    return f"container {container['name']}, image {container.get('image')}: {_cause(waiting)}"


def _condition(pod: Json, kind: str, value: str) -> Json:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, value)), {})


def _tolerates_a_cordon(pod: Json) -> bool:
    return any(
        each.get("key", _CORDON) == _CORDON and each.get("effect", "NoSchedule") == "NoSchedule"
        for each in pod["spec"].get("tolerations", ())
    )


def _shortage(ended: Json) -> Shortage | None:
    return Shortage.MEMORY if ended.get("reason") == "OOMKilled" else None


def _exit(ended: Json) -> str:
    cause = {"OOMKilled": "out of memory", "Completed": "", "Error": ""}.get(
        ended.get("reason", ""), _cause(ended)
    )
    return _joined(f"exit code {ended.get('exitCode')}", cause)


def _cause(told: Json) -> str:
    return _joined(told.get("reason", ""), " ".join(told.get("message", "").split())[:500])


def _joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))
