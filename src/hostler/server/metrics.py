"""GET /metrics: the runtime's counters and histograms, and gauges read from the core."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from hostler.config import Config
from hostler.core.queries import PoolOverview, PoolQueries
from hostler.errors import Throttled
from hostler.explain.pools import why_waiting
from hostler.explain.view import View
from hostler.runtime.service import Runtime
from hostler.server.api.routing import bearer, grant_of, refusal, throttled, unauthorized
from hostler.server.auth.access import Grant
from hostler.server.auth.clients import is_from_this_host
from hostler.util.rate_limits import RateLimiter

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SCRAPES_PER_SECOND, MAX_CPU_SHARE = 100, 0.25
LEADER = "leader", "1 on the replica that leads. The others have no further figures."

# By name: the overview's field, and the help.
_OF_POOLS = {
    "pool_max_machines": ("max_machines", "The pool's cap."),
    "pool_queued_jobs": ("queued", "Callers, and jobs that fit the pool, that have not started."),
    "pool_waiting_leases": ("waiting", "Leases with no slot yet."),
    "pool_busy_slots": ("busy", "Slots with a job or a caller."),
    "pool_supply_slots": ("supply", "Free slots, ready or on their way."),
    "pool_idle_machines": ("idle", "Ready machines with no job and no lease."),
    "pool_headroom_slots": ("headroom", "Leases that the pool could open now."),
    "pool_warm_target_slots": ("warm_target", "Spare slots that the pool aims to keep."),
}
_OF_FORGES = {
    "forge_queued_jobs": ("queued", "Queued jobs in the forge's scope."),
    "forge_unfit_jobs": ("unfit", "Queued jobs that no pool fits, and no other runner serves."),
    "forge_running_jobs": ("running", "Running jobs in the forge's scope."),
    "forge_held_jobs": ("held", "Queued jobs that our runners listened for and were not given."),
    "forge_barred_jobs": ("barred", "Queued jobs that a list or an owner's cap keeps back."),
    "forge_runners": ("runners", "Our runners."),
}
# By name: the field of a repository's row, and the help.
_OF_CACHES = {
    "cache_size_bytes": ("size", "The size of a repository's entries."),
    "cache_entries": ("entries", "A repository's entries."),
    "cache_hits_total": ("hits", "Lookups that found an entry."),
    "cache_misses_total": ("misses", "Lookups that found none."),
    "cache_saved_bytes_total": ("saved", "What jobs have saved."),
    "cache_restored_bytes_total": ("restored", "What jobs have restored."),
}


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"hostler_{name}", text, labels=labels)


class Gauges(Collector):
    """Reads the gauges from the core's state at each scrape."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._version = version("hostler")

    def collect(self) -> Iterator[Metric]:
        summary = self._runtime.core.queries.overview()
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
        yield from self._of_pools([pool.name for pool in summary.pools])
        yield self._by_cause(summary.pools)
        yield from self._of_caches()
        problems = _gauge("problems", "Current problems; `hostler status` names them.", "kind")
        kinds = Counter(problem.id.kind.label for problem in summary.problems)
        kinds.update(problem.kind for problem in self._runtime.problems.current())
        for kind, count in kinds.items():
            problems.add_metric([kind], count)
        yield problems
        writable = _gauge("state_writable", "0 while a commit is failing.")
        writable.add_metric([], not self._runtime.stalled)
        yield writable
        leader = _gauge(*LEADER)
        leader.add_metric([], 1)
        yield leader
        yield InfoMetricFamily("hostler_build", "The version.", {"version": self._version})

    def _of_caches(self) -> Iterator[Metric]:
        reports = self._runtime.caches.reports()
        up = _gauge("cache_up", "1 while its service runs and its store works.", "cache")
        for cache, report in reports.items():
            up.add_metric([cache], report.serving and not report.problem)
        yield up
        for name, (field, text) in _OF_CACHES.items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            metric = family(f"hostler_{name}", text, labels=("cache", "repo"))
            sums = Counter[tuple[str, str]]()  # two forges may have one name
            for cache, report in reports.items():
                for row in report.repos:
                    sums[cache, row.repo] += getattr(row, field)
            for labels, value in sums.items():
                metric.add_metric(labels, value)
            yield metric

    def _by_cause(self, summaries: list[PoolOverview]) -> Metric:
        text = "Jobs and callers with no machine on the way, by the cause that `why` gives."
        gauge = _gauge("pool_waiting_jobs", text, "pool", "cause")
        view = None
        for pool in (pool for pool in summaries if pool.unserved):
            view = view or View(self._runtime)
            cause = why_waiting(view, view.queries.pool(pool.name)).cause
            gauge.add_metric([pool.name, cause], pool.unserved)
        return gauge

    def _of_pools(self, names: list[str]) -> Iterator[Metric]:
        queries, now = self._runtime.core.queries, self._runtime.clock.now()
        pools = [queries.pool(name) for name in names]
        stalls, oldest = queries.stalled(now), queries.oldest_waits(now)
        readings: dict[tuple[str, str], Callable[[PoolQueries], float]] = {
            ("stalled_jobs", "Jobs and callers beside free headroom, with nothing on the way."): (
                lambda pool: stalls[pool.spec.name]
            ),
            ("oldest_wait_seconds", "How long its oldest job or caller has waited."): (
                lambda pool: oldest.get(pool.spec.name, 0.0)
            ),
            ("paused", "1 while an operator has paused or drained it."): lambda pool: pool.paused,
            ("hourly_cost", "The sum of its machines' prices."): lambda pool: pool.hourly_cost,
        }
        for (name, text), read in readings.items():
            gauge = _gauge(f"pool_{name}", text, "pool")
            for pool in pools:
                gauge.add_metric([pool.spec.name], read(pool))
            yield gauge


def jobs_use_loopback(config: Config) -> bool:
    """Whether some machines' calls arrive at the API's port from this host's own loopback."""
    server = config.server
    shared = (server.api_listen or server.listen) == (server.guest_listen or server.listen)
    return shared and any(kind.host_address for kind in config.provider_types.values())


def scraper(
    render: Callable[[], bytes],
    grants: Callable[[str], Grant | None],
    needs_token: Callable[[], bool] = lambda: False,
) -> Handler:
    """Return the /metrics handler. It is rate-limited, and needs a token from other hosts."""
    limiter = RateLimiter()

    async def scrape(request: web.Request) -> web.Response:
        if not is_from_this_host(request) or needs_token():
            if (grant := grants(bearer(request))) is None:
                return unauthorized()
            if grant.pools is not None:
                return refusal(403, "forbidden", str(grant.beyond_its_pools()))
        try:
            limiter.spend(SCRAPES_PER_SECOND)
        except Throttled as error:
            return throttled(error)
        began = time.thread_time()
        body = render()
        # Its cost grows with the fleet.
        limiter.charge(MAX_CPU_SHARE, time.thread_time() - began)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    return scrape


def add_routes(app: web.Application, runtime: Runtime) -> None:
    registry = CollectorRegistry()
    registry.register(Gauges(runtime))
    ProcessCollector(registry=registry)

    def render() -> bytes:
        runtime.instruments.begin_at_zero(runtime.setup.spec)
        return generate_latest(registry) + generate_latest(runtime.instruments.registry)

    def needs_token() -> bool:
        return jobs_use_loopback(runtime.setup.config)

    app.router.add_get("/metrics", scraper(render, partial(grant_of, runtime), needs_token))
