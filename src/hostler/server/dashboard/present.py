"""The top of the dashboard: current problems, and a summary of each pool."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from hostler.core.accounting import capacity
from hostler.core.model.records import Problem
from hostler.core.model.state import PoolState
from hostler.core.queries.counts import is_queued
from hostler.explain import labels, pool_blockers, pools, problem_advice
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, quote, sentence
from hostler.server.dashboard.levels import ALL, levels

MAX_PROBLEMS = 20
NOTABLE_WAIT = 30.0  # a busy pool touches its cap all day, and the page would never be still
_CHOSEN = (*pool_blockers.LIMITS, Cause.PAUSED, Cause.BUDGET)  # by an operator, and so no fault


@dataclass(frozen=True, slots=True)
class _Notice:
    finding: Finding
    subject: str = ""  # what to ask `why` about
    since: float | None = None
    fault: bool = True


def snapshot(view: View) -> dict[str, Any]:
    state = view.state
    by_pool = levels(state, sum(map(is_queued, state.jobs.values())))
    shown = [p for name, p in state.pools.items() if p.configured or (name and p.machines)]
    distinct = {t.finding.summary: t for t in islice(_notices(view, shown), MAX_PROBLEMS + 1)}
    return {
        "installation": view.runtime.installation.name,
        "now": view.wall(view.now),
        "problems": [
            {
                "summary": view.redact(notice.finding.summary),
                "advice": view.redact(notice.finding.advice),
                "subject": notice.subject,
                "since": notice.since and view.wall(notice.since),
                "fault": notice.fault,
            }
            for notice in sorted(distinct.values(), key=lambda t: not t.fault)[:MAX_PROBLEMS]
        ],
        "more_problems": len(distinct) > MAX_PROBLEMS,
        "priced": any(source.price for pool in shown for source in pool.spec.sources),
        "total": {
            "machines": len(state.machines),
            "max_machines": sum(pool.spec.max_machines for pool in shown),
            **asdict(by_pool[ALL]),
        },
        "pools": [_pool(pool) | asdict(by_pool[pool.spec.name]) for pool in shown],
    }


def _pool(pool: PoolState) -> dict[str, Any]:
    spec = pool.spec
    offered = Counter(label for offer in spec.offers.values() for label in sorted(offer))
    return {
        "name": spec.name,
        "mode": pool.mode.value if pool.configured else "removed",
        "held_up": bool(pool.memory.obstacle),
        "labels": [label for label in offered if not label.startswith("(")],
        "providers": [source.provider for source in spec.sources],
        "machines": capacity.existing(pool),
        "max_machines": spec.max_machines,
        "slots": spec.slots_per_machine,
        "warm_reason": pool.level.reason,
    }


def _notices(view: View, shown: list[PoolState]) -> Iterator[_Notice]:
    state = view.state
    if unwritable := problem_advice.of_state(view):
        yield _Notice(unwritable)
    # Those of single machines and runners may be many, and so they come last.
    single = [p for p in state.problems.values() if p.id.startswith(("delete/", "deregister/"))]
    for problem in state.problems.values():
        if not problem.id.startswith(("delete/", "deregister/", "rate/")):
            yield _of_problem(view, problem)
    for pool in shown:
        if pool.paused or pool.memory.obstacle or pool.backlog:
            finding = pools.standing(view, pool)
            since = _waiting_since(view, pool)
            lasts = pool.paused or (since is not None and view.now - since >= NOTABLE_WAIT)
            if lasts and finding.cause in (*_CHOSEN, Cause.STALLED):
                yield _Notice(finding, pool.spec.name, since, finding.cause is Cause.STALLED)
    for forge in state.forges.values():
        for queue in (queue for queue in forge.queues.values() if queue.jobs and not queue.fits):
            first = queue.jobs.at(0)
            finding = labels.no_pool(forge, first)
            summary = f"{count(len(queue.jobs), 'job')} cannot start. {finding.summary}"
            subject = "" if first.anonymous else first.id
            yield _Notice(Finding(finding.cause, summary, finding.advice), subject, first.since)
    yield from (_of_problem(view, problem) for problem in single)


def _waiting_since(view: View, pool: PoolState) -> float | None:
    queues = (q for forge in view.state.forges.values() for q in forge.queues.values())
    jobs = [queue.jobs.at(0) for queue in queues if queue.jobs and pool in queue.fits]
    leases = [line.at(0) for line in (pool.knocking, pool.waiting) if line]
    return min((*(job.since for job in jobs), *(lease.since for lease in leases)), default=None)


def _of_problem(view: View, problem: Problem) -> _Notice:
    finding, subject = None, ""
    match problem.id.split("/"):
        case ["read", forge]:
            finding = problem_advice.of_reading(view, forge)
        case ["register", forge]:
            finding = problem_advice.of_runners(view, forge, "")
        case ["register", forge, *repo]:
            finding = problem_advice.of_repo(view, forge, "/".join(repo))
        case ["start", forge, subject]:
            finding = problem_advice.of_runners(view, forge, subject)
        case ["create" | "boot" | "lost", subject, provider]:
            finding = problem_advice.of_machines(view, subject, provider)
        case ["budget" | "suspend" | "delete" | "deregister", subject]:
            pass
    finding = finding or Finding(Cause.STALLED, sentence(quote(problem.message)))
    return _Notice(finding, subject, problem.since, not problem.id.startswith("budget/"))
