"""GET /metrics: the runtime's meters, and gauges read from the core at each scrape."""

from collections import Counter
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hostler.core.overview import overview
from hostler.runtime.service import Runtime

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# By name: the overview's field, and the help.
_OF_POOLS = {
    "pool_max_machines": ("max_machines", "The pool's cap."),
    "pool_queued_jobs": ("queued", "Jobs that fit the pool and have not started."),
    "pool_waiting_leases": ("waiting", "Leases with no slot yet."),
    "pool_busy_slots": ("busy", "Slots with a job or a caller."),
    "pool_supply_slots": ("supply", "Free slots, ready or on their way."),
    "pool_headroom_slots": ("headroom", "Leases that the pool could open now."),
    "pool_warm_target_slots": ("warm_target", "Spare slots that the pool aims to keep."),
}
_OF_FORGES = {
    "forge_queued_jobs": ("queued", "Queued jobs in the forge's scope."),
    "forge_unfit_jobs": ("unfit", "Queued jobs that no pool fits."),
    "forge_running_jobs": ("running", "Running jobs in the forge's scope."),
    "forge_runners": ("runners", "Our runners."),
}


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"hostler_{name}", text, labels=labels)


class Gauges(Collector):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[Metric]:
        summary = overview(self._runtime.core.state)
        machines = _gauge("machines", "Machines that may cost money.", "pool", "state")
        for pool in summary.pools:
            for state, count in pool.machines.items():
                machines.add_metric([pool.name, state], count)
        yield machines
        for label, subjects, gauges in (
            ("pool", summary.pools, _OF_POOLS),
            ("forge", summary.forges, _OF_FORGES),
        ):
            for name, (field, text) in gauges.items():
                gauge = _gauge(name, text, label)
                for subject in subjects:
                    gauge.add_metric([subject.name], getattr(subject, field))
                yield gauge
        problems = _gauge("problems", "Current problems; `hostler status` names them.", "kind")
        for kind, count in Counter(p.id.partition("/")[0] for p in summary.problems).items():
            problems.add_metric([kind], count)
        yield problems
        writable = _gauge("state_writable", "0 while a commit is failing.")
        writable.add_metric([], not self._runtime.stalled)
        yield writable


def add_routes(app: web.Application, runtime: Runtime) -> None:
    registry = CollectorRegistry()
    registry.register(Gauges(runtime))
    ProcessCollector(registry=registry)

    async def scrape(request: web.Request) -> web.Response:
        body = generate_latest(registry) + generate_latest(runtime.meters.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    app.router.add_get("/metrics", scrape)
