"""How fast the state commits, loads and prunes.

Method: a new state in the temporary directory, with every commit synced to its disk. Each record
is a runner with credentials, the dearest kind, and comes with one decision. Times include the
copy that `Batch.of` makes. Small commits hold one record and large ones 200.
"""

import time
from contextlib import closing
from tempfile import TemporaryDirectory

from benchmarks import Result, percentile
from hostler.core.engine import Step
from hostler.core.model.reasons import Reason
from hostler.core.model.records import Decision, Runner, RunnerState
from hostler.store import Batch, Store


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def commit(store, numbers):
    names = [f"hostler-abc123-{number:010}" for number in numbers]
    runners = [
        Runner(
            name,
            "main",
            "small",
            RunnerState.STARTING,
            1,
            Reason.REGISTERED(),
            1,
            credentials={"token": name},
        )
        for name in names
    ]
    decisions = [
        Decision(1, "runner.starting", Reason.OTHER(text="1 queued"), "small", runner=name)
        for name in names
    ]
    return timed(lambda: store.commit(Batch.of(Step(1, runners, decisions, [], 2))))


def run(options):
    with TemporaryDirectory() as directory, closing(Store.open(f"{directory}/state.db")) as store:
        small = [commit(store, [number]) for number in range(1000)]
        rate = 20_000 / sum(commit(store, range(n, n + 200)) for n in range(0, 20_000, 200))
        load = timed(store.load)
        prune = max(timed(lambda: store.history.prune(2)) for _ in range(20))
    return [
        Result("commit of one record, p50", f"{percentile(small, 0.5) * 1000:.2f} ms"),
        Result("commit of one record, p99", f"{percentile(small, 0.99) * 1000:.2f} ms"),
        Result("records a second, 200 a commit", f"{rate:,.0f}", "over 2,000", rate > 2000),
        Result("load 20,000 live records", f"{load:.2f} s"),
        Result("longest prune of 1,000 rows", f"{prune * 1000:.1f} ms"),
    ]
