"""What the real control plane cannot be made to do here, in the words of its API reference."""

import asyncio
import json
from collections import defaultdict

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, OutcomeUnknown, Throttled, Unavailable
from hostler.providers.kubernetes import Kubernetes, provider, status
from hostler.runtime.failures.failure_store import FailureReport, cause_of
from hostler.testing.provider_conformance import Harness
from tests.services.kubernetes import Cluster

HANG_UP = None


def pod(name="m", installation="ours", **state):
    labels = {"installation": installation, "provider": "box", "machine": name}
    metadata = {"name": name, "uid": "1", "labels": {f"hostler.{k}": v for k, v in labels.items()}}
    metadata["creationTimestamp"] = "1970-01-01T00:00:00Z"
    spec = {"containers": [{"name": "main"}]}
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": state}


def main(phase="Pending", **state):
    return {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}


def failed(reason, message):
    return {"phase": "Failed", "reason": reason, "message": message}


def unplaced(message, reason="Unschedulable"):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return {"conditions": [condition]}


def sidecar(reason):
    ended = {"terminated": {"exitCode": 1}}
    state = {"name": "docker", "state": {"waiting": {"reason": reason}}, "lastState": ended}
    return {"initContainerStatuses": [state]}


@pytest.mark.parametrize(
    ("state", "power"),
    [
        (main(waiting={"reason": "ContainerCreating"}), Power.STARTING),
        (main(waiting={"reason": "ErrImagePull", "message": "pull QPS exceeded"}), Power.STARTING),
        (main(waiting={"reason": "InvalidImageName"}), Power.BROKEN),
        (main(waiting={"reason": "CreateContainerConfigError"}), Power.BROKEN),
        (main("Failed", terminated={"reason": "StartError", "exitCode": 128}), Power.BROKEN),
        (main("Running", terminated={"exitCode": 0}), Power.STOPPED),  # beside a sidecar
        (main(waiting={}) | sidecar("CrashLoopBackOff"), Power.BROKEN),
        (main("Running", running={}) | sidecar("CrashLoopBackOff"), Power.RUNNING),
        ({"phase": "Unknown"}, Power.RUNNING),
        (failed("OutOfcpu", "Pod was rejected: Node didn't have enough"), Power.NO_CAPACITY),
        (unplaced("0/3 nodes are available"), Power.NO_CAPACITY),
        (unplaced("0/3 nodes are available") | {"nominatedNodeName": "a"}, Power.STARTING),
        (unplaced("pod has unbound immediate PersistentVolumeClaims"), Power.STARTING),
        (unplaced("", "SchedulingGated"), Power.STARTING),
    ],
)
def test_what_a_pods_status_means(state, power):
    assert status.sighting(pod(**state), 0, 0).power is power


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (main("Failed", terminated={"reason": "OOMKilled", "exitCode": 137}), "memory"),
        (failed("Evicted", "The node was low on resource: memory. Threshold"), "memory"),
        (failed("Evicted", "The node was low on resource: ephemeral-storage."), "disk"),
        (failed("Evicted", 'Usage of EmptyDir volume "work" exceeds the limit "1Gi".'), "disk"),
    ],
)
def test_a_pod_that_ran_out_of_something_tells_the_cause(state, cause):
    seen = status.sighting(pod(**state), 0, 0)
    assert (seen.power, cause_of(FailureReport("m", "small", "box", 0, seen.detail))) == (
        Power.STOPPED,
        cause,
    )


@pytest.mark.parametrize(("waited", "goes_on"), [(599, True), (600, False)])
def test_a_pod_waits_ten_minutes_for_a_node(waited, goes_on):
    assert status.sighting(pod(**unplaced("0/3 nodes")), waited, None).unplaced is goes_on


@pytest.mark.parametrize(
    ("node", "state", "power"),
    [
        ("n1", {}, Power.RUNNING),
        ("n1", main(waiting={"reason": "PodInitializing"}), Power.RUNNING),
        ("n1", main(waiting={"reason": "ImagePullBackOff"}), Power.DELETING),
        ("n1", main(terminated={"exitCode": 0}), Power.DELETING),
        ("n1", failed("Evicted", "low on resource: memory"), Power.DELETING),
        ("", {}, Power.DELETING),
    ],
)
def test_an_evicted_pod_may_have_a_job_before_its_node_says_that_it_runs(node, state, power):
    evicted = pod(**state)
    evicted["spec"]["nodeName"] = node
    evicted["metadata"]["deletionTimestamp"] = "1970-01-01T00:05:00Z"
    evicted["metadata"]["deletionGracePeriodSeconds"] = 300
    assert status.sighting(evicted, 0, 0).power is power


def test_a_pod_about_to_be_disrupted_is_doomed():
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    seen = status.sighting(pod(**main("Running", running={}), conditions=[condition]), 0, 0)
    assert (seen.power, seen.doomed) == (Power.RUNNING, True)


def refusal(code, reason="", **more):
    return code, {"kind": "Status", "code": code, "reason": reason, **more}


def page(*pods, **metadata):
    return 200, {"kind": "PodList", "metadata": {"resourceVersion": "1", **metadata}, "items": pods}


@pytest.fixture
async def scripted(tmp_path):
    """`replies` are given in order, by method and resource."""
    replies = defaultdict(list)

    async def answer(request):
        method = "WATCH" if "watch" in request.query else request.method
        if (reply := replies[f"{method} {request.path.split('/')[5]}"].pop(0)) is HANG_UP:
            request.transport.abort()
            return web.Response()
        return web.Response(status=reply[0], text=json.dumps(reply[1]) + "\n")

    async with RawTestServer(answer) as server:
        place = {"server": f"http://127.0.0.1:{server.port}", "certificate-authority": None}
        path = Cluster(tmp_path).kubeconfig(tmp_path / "kubeconfig", {"token": "any"}, **place)
        harness = Harness(Kubernetes, {"kind": "kubernetes", "kubeconfig": path}, tmp_path)
        box = harness.provider()
        ours = pod(installation=harness.installation.name, phase="Succeeded")
        yield box, replies, ours, harness.request(box, id="m")
        await box.close()


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (refusal(429, details={"retryAfterSeconds": 7}), Throttled),
        (refusal(409, "Conflict"), Throttled),
        (refusal(500, message="failed calling webhook"), Unavailable),
        (refusal(504, "Timeout"), OutcomeUnknown),
        (HANG_UP, OutcomeUnknown),
        ((200, "a login page"), OutcomeUnknown),
    ],
)
async def test_a_create_says_whether_a_pod_may_have_been_made(scripted, reply, kind):
    box, replies, _, request = scripted
    replies["POST pods"] = [reply]
    with pytest.raises(kind):
        await box.create(request)


async def test_a_secret_whose_reply_was_lost_is_sent_again(scripted):
    box, replies, ours, request = scripted
    replies["POST pods"] = [(201, ours)]
    replies["POST secrets"] = [HANG_UP, refusal(409, "AlreadyExists")]
    assert (await box.create(request)).ref == "1"


async def test_a_refused_secret_is_an_unknown_outcome_if_its_pod_stays(scripted):
    box, replies, ours, request = scripted
    replies["POST pods"], replies["POST secrets"] = [(201, ours)], [refusal(403)]
    replies["DELETE pods"] = [refusal(503)]
    with pytest.raises(OutcomeUnknown):
        await box.create(request)


async def test_a_404_that_is_not_the_servers_own_is_no_absence(scripted):
    box, replies, _, _ = scripted
    replies["GET pods"] = [(404, "no such route")]
    with pytest.raises(Misconfigured):
        await box.get(MachineRef("m"))


async def test_a_list_whose_pages_expire_begins_again(scripted):
    box, replies, ours, _ = scripted
    more = {"continue": "token"}
    replies["GET pods"] = [page(ours, **more), refusal(410), page(**more), page(ours)]
    assert [seen.id for seen in await box.list()] == ["m"]


async def test_a_watch_that_expires_catches_up_by_a_list(scripted, monkeypatch):
    monkeypatch.setattr(provider, "MIN_WATCH_TIME", 0)
    (box, replies, ours, _), named = scripted, []
    replies["GET pods"] = [page(), page(ours)]
    replies["WATCH pods"] = [(200, {"type": "ERROR", "object": refusal(410)[1]}), refusal(503)]
    with pytest.raises(Unavailable, match="503"):
        await box.watch(named.append)
    assert named == ["m"]


@pytest.mark.slow
async def test_a_raised_concurrency_is_not_held_back_by_the_connections(tmp_path):
    calls = asyncio.Barrier(120)

    async def answer(_):
        await calls.wait()
        return web.json_response(page()[1])

    async with RawTestServer(answer) as server:
        place = {"server": f"http://127.0.0.1:{server.port}", "certificate-authority": None}
        path = Cluster(tmp_path).kubeconfig(tmp_path / "kubeconfig", {"token": "any"}, **place)
        keys = {"kind": "kubernetes", "kubeconfig": path, "concurrency": calls.parties}
        box = Harness(Kubernetes, keys, tmp_path).provider()
        lists = await asyncio.gather(*(box.list() for _ in range(box.traits.concurrency)))
        await box.close()
    assert lists == [[]] * calls.parties
