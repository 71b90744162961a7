"""A burst of jobs, and then a large fleet at rest, on EC2 and on Kubernetes.

The real `hostler run` polls a fake Gitea. EC2 is moto behind the tests' proxy, which enforces
AWS's default request limits. Kubernetes is a real control plane with no node, in which an admission
webhook makes creates slow. No machine boots. moto takes minutes to list 1,000 tagged instances, so
here the proxy answers lists itself.

- Burst: each create takes 2 s. The clock runs from when 500 jobs are queued until the service has
  the last request. The best possible on EC2 follows from its bucket of 50 creates, refilled by 5 a
  second. On Kubernetes, which states no rate, it follows from the default `concurrency` of
  16, with no time allowed for the requests themselves.
- At rest: a reload raises the fleet to 1,000, on EC2 with raised limits. Then every call that the
  service gets is counted over 3 lists.
"""

import asyncio
import base64
import ssl
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from math import ceil
from pathlib import Path

from aiohttp import web

from benchmarks import Result
from hostler.testing.fakes.gitea import FakeGitea
from tests.e2e.harness import Hostler
from tests.providers.ec2.region import OF_WRITES, running_region
from tests.providers.ec2.wire import take_tables, values, xml
from tests.services.ec2 import MOTO, running_moto
from tests.services.kubernetes import BIN, Namespace, running_cluster
from tests.support import free_port

JOBS, CREATE_TIME = 500, 2.0
FLEET, LISTS = 1000, 3
SLOW_WAIT = {"timeout": 900, "every": 0.5}


class Untidy(Hostler):
    async def _delete_machines(self):
        return True  # they go with their service


class OnEc2:
    name, lists, page = "EC2", "DescribeInstances", 1000
    best = (JOBS - OF_WRITES[0]) / OF_WRITES[1]

    def __init__(self, region):
        self.region = region
        self.config = region.provider_config(poll="5s")
        region.launch_time, region.DescribeInstances = CREATE_TIME, self.describe

    async def describe(self, _, form):
        filters = {each["Name"]: values(each, "Value") for each in take_tables(form, "Filter")}
        tagged = {name[4:]: wanted for name, wanted in filters.items() if name.startswith("tag:")}
        found = [
            {
                "instanceId": ref,
                "instanceState": {"name": instance.state},
                "tagSet": [{"key": key, "value": value} for key, value in instance.tags.items()],
            }
            for ref, instance in self.region.instances.items()
            if all(instance.tags[key] in wanted for key, wanted in tagged.items())
        ]
        first = int(form.get("NextToken", 0))
        end = first + min(self.page, int(form["MaxResults"]))
        page = {"reservationSet": [{"instancesSet": [each]} for each in found[first:end]]}
        more = {"nextToken": end} if end < len(found) else {}
        return xml("DescribeInstancesResponse", page | more)

    def creates(self):
        return [
            at
            for name, form, at in self.region.calls
            if name == "CreateFleet" and "DryRun" not in form
        ]

    def calls(self):
        return [name for name, _, _ in self.region.calls]

    def hurry(self):
        self.region.launch_time, self.region.limit_scale = 0, 8
        self.config["request_share"] = 4


class OnKubernetes:
    name, lists, page = "Kubernetes", "list pods", 500
    best = (ceil(JOBS / 16) - 1) * CREATE_TIME

    def __init__(self, namespace):
        self.calls = namespace.requests
        self.config = namespace.provider_config(schedule_timeout="1h", poll="5s")
        self.delay = CREATE_TIME
        self._arrivals = []

    def creates(self):
        return self._arrivals

    def hurry(self):
        self.delay = 0

    async def admit(self, request):
        review = await request.json()
        asked = review.pop("request")
        if not asked["dryRun"]:
            self._arrivals.append(time.monotonic())
            await asyncio.sleep(self.delay)
        return web.json_response(review | {"response": {"uid": asked["uid"], "allowed": True}})


@asynccontextmanager
async def ec2(_):
    with running_moto() as moto:
        async with running_region(moto) as region:
            yield OnEc2(region)


@asynccontextmanager
async def kubernetes(directory):
    with running_cluster() as cluster:
        service, port, app = (
            OnKubernetes(Namespace(cluster, directory)),
            free_port(),
            web.Application(),
        )
        app.router.add_post("/", service.admit)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(cluster.authority, cluster.authority.with_suffix(".key"))
        server = web.AppRunner(app)
        await server.setup()
        await web.TCPSite(server, "127.0.0.1", port, ssl_context=tls).start()
        trust = base64.b64encode(cluster.authority.read_bytes()).decode()
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        webhook = {
            "name": "slow.example.org",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": trust},
            "rules": [pods | {"operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {"hostler.provider": "box"}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        cluster.call("POST", path, {"metadata": {"name": "slow"}, "webhooks": [webhook]})
        try:
            yield service
        finally:
            await server.cleanup()


async def burst(service, hostler, gitea):
    began = time.monotonic()
    gitea.queue(count=JOBS)
    await hostler.until(lambda: len(service.creates()) >= JOBS, "the creates", **SLOW_WAIT)
    took = service.creates()[JOBS - 1] - began
    await booting(hostler, JOBS)
    further = len(service.creates()) - JOBS
    times = "hostler_call_duration_seconds"
    mean = await hostler.metric(f"{times}_sum", call="create") / JOBS
    return Result(
        f"{service.name}: {JOBS} jobs' machines are requested",
        f"{took:.1f} s, {took / service.best - 1:+.1%}; {further} further creates; "
        f"a create took {mean:.2f} s",
        f"within 10% of {service.best:.0f} s",
        took <= 1.1 * service.best and not further,
    )


async def booting(hostler, count):
    await hostler.until(lambda: hostler.log_text.count("machine.booting") >= count, **SLOW_WAIT)


async def at_rest(service, hostler):
    service.hurry()
    hostler.config["pools"]["small"]["warm"] = {"min_idle": FLEET - JOBS}
    assert await hostler.reload()
    await booting(hostler, FLEET)

    async def lists():
        return await hostler.metric("hostler_calls_total", call="list", outcome="ok")

    async def calls_after(count):
        goal = await lists() + count

        async def reached():
            return await lists() >= goal

        await hostler.until(reached, "a list", **SLOW_WAIT)
        return service.calls()

    before = len(await calls_after(1))
    calls = Counter((await calls_after(LISTS))[before:])
    pages = ceil(FLEET / service.page)
    return Result(
        f"{service.name}: calls in {LISTS} lists of {FLEET:,} machines",
        ", ".join(f"{count} {name}" for name, count in calls.items()),
        f"{pages} for each list, and a watch",
        calls.total() <= LISTS * pages + 1,
    )


async def measure(place, directory):
    async with place(directory) as service, FakeGitea() as gitea:
        forge = {"kind": "gitea", "url": gitea.url, "scope": "org:acme", "token": gitea.token}
        pool = {"labels": ["linux"], "forges": ["main"], "max_machines": FLEET}
        hostler = Untidy(
            directory,
            forges={"main": forge | {"poll": "1s"}},
            providers={"box": service.config},
            pools={"small": pool | {"boot_timeout": "1h"}},
        )
        async with hostler:
            await hostler.start()
            await asyncio.sleep(5)  # for the checks at its start
            return [await burst(service, hostler, gitea), await at_rest(service, hostler)]


def run(options):
    results = []
    for place, needed in ((ec2, MOTO / "ready"), (kubernetes, BIN / "kube-apiserver")):
        if not needed.exists():
            results.append(Result(place.__name__, "not measured: its service is missing"))
            continue
        with tempfile.TemporaryDirectory() as directory:
            results += asyncio.run(measure(place, Path(directory)))
    return results
