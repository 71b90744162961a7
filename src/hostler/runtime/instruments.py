"""The Prometheus counters and histograms. The gauges are in `server/metrics.py`.

Every label value comes from the config or the code, so the number of series is bounded.
"""

from prometheus_client import CollectorRegistry, Counter, Histogram

from hostler.core.engine import Step
from hostler.core.model.records import Job, Machine, Runner
from hostler.core.reports import Usage
from hostler.core.spec import Spec

_QUICK = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_CALLS = (0.01, 0.05, 0.25, 1, 2.5, 10, 30, 120)
_WAITS = (1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)


class Instruments:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.calls = self._counter(
            "calls", "Calls to forges and providers.", "adapter", "call", "outcome"
        )
        self.call_time = self._histogram(
            "call_duration", "How long a call took.", _CALLS, "adapter", "call"
        )
        self.created = self._counter(
            "machines_created", "Creates that a provider accepted.", "pool", "provider"
        )
        self.webhooks = self._counter("webhooks", "Webhook deliveries.", "forge", "outcome")
        self._decisions = self._counter("decisions", "Recorded decisions.", "pool", "kind")
        self._warnings = self._counter("failures", "Decisions that are warnings.", "pool", "kind")
        self._waits = self._histogram(
            "job_wait", "From first seen queued to seen running.", _WAITS, "forge"
        )
        self._boots = self._histogram(
            "machine_boot", "From the decision to create to ready.", _WAITS, "pool", "provider"
        )
        self._oom = self._counter(
            "jobs_out_of_memory", "Jobs in which the kernel killed a process for memory.", "pool"
        )
        self._use = Histogram(
            "hostler_job_usage_ratio",
            "A job's peak memory or mean CPU, as a share of its limit.",
            ("pool", "resource"),
            buckets=_SHARES,
            registry=self.registry,
        )
        self._reaction = self._histogram(
            "event_to_action", "From an event to its step's actions, commit included.", _QUICK
        )

    def begin_at_zero(self, spec: Spec) -> None:
        """Create the series at zero, since Prometheus's `rate` misses a series' first increment."""
        for forge in spec.forges:
            self._waits.labels(forge)
        for name, pool in spec.pools.items():
            self._oom.labels(name)
            for source in pool.sources:
                self.created.labels(name, source.provider)
                self._boots.labels(name, source.provider)

    def step(self, step: Step, reaction: float | None) -> None:
        """Count a committed step's decisions, job waits, usage and boot times."""
        if step.actions and reaction is not None:
            self._reaction.observe(reaction)
        finished = set()
        for decision in step.decisions:
            self._decisions.labels(decision.pool, decision.kind).inc()
            if decision.warning:
                self._warnings.labels(decision.pool, decision.kind).inc()
            if decision.kind == "runner.out_of_memory":
                self._oom.labels(decision.pool).inc()
            elif decision.kind == "runner.finished":
                finished.add(decision.runner)
        # All of a step happens at one `now`, so each of these is true in exactly one step.
        for record in step.records:
            if isinstance(record, Job) and not record.duplicate_of:
                if record.started_at == step.now and record.queued_at is not None:
                    self._waits.labels(record.forge).observe(step.now - record.queued_at)
            elif isinstance(record, Machine) and record.ready_at == step.now:
                boots = self._boots.labels(record.pool, record.provider)
                boots.observe(step.now - record.created_at)
            elif isinstance(record, Runner) and record.usage and record.id in finished:
                self._used(record.pool, record.usage)

    def _used(self, pool: str, usage: Usage) -> None:
        if usage.peak_memory is not None and usage.memory_limit:
            self._use.labels(pool, "memory").observe(usage.peak_memory / usage.memory_limit)
        if usage.cpu_seconds is not None and usage.cpu_limit and usage.seconds:
            self._use.labels(pool, "cpu").observe(
                usage.cpu_seconds / usage.seconds / usage.cpu_limit
            )

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, namespace="hostler", registry=self.registry)

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            f"hostler_{name}_seconds", text, labels, buckets=buckets, registry=self.registry
        )
