"""The top of the dashboard: current problems, and a summary of each pool."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

from hostler.core.model.problem_keys import ProblemKind
from hostler.core.model.records import Job, Problem
from hostler.core.queries import ALL, ForgeQueries, PoolQueries, is_queued
from hostler.core.shapes import MENU, pool_name
from hostler.core.spec import PoolSpec, Spec
from hostler.explain import labels, pool_blockers, pools, problem_advice
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, quote, room_spent, sentence
from hostler.server.api.caches import statuses

MAX_PROBLEMS = 20
NOTABLE_WAIT = 30.0  # a busy pool touches its cap all day, and the page would never be still
_CHOSEN = (*pool_blockers.LIMITS, Cause.PAUSED, Cause.BUDGET)  # by an operator, and so no fault
_ROOM_SPENT = {cause: sentence(room_spent(cause))[:-1] for cause in Cause}  # in `why`'s words


@dataclass(frozen=True, slots=True)
class _Notice:
    finding: Finding
    subject: str = ""  # what to ask `why` about
    since: float | None = None
    fault: bool = True


def snapshot(view: View) -> dict[str, Any]:
    queries = view.queries
    by_pool = queries.levels(sum(map(is_queued, queries.jobs.values())))
    shown = queries.pools()
    troubled = (pool for pool in shown if pool.paused or pool.is_blocked or pool.has_backlog)
    standings = {pool.name: pools.standing(view, pool) for pool in troubled}
    distinct = {t.finding.summary: t for t in islice(_notices(view, standings), MAX_PROBLEMS + 1)}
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
        "room_spent": _ROOM_SPENT,
        "more_problems": len(distinct) > MAX_PROBLEMS,
        "priced": any(_is_priced(queries.spec, pool.spec) for pool in shown),
        "caches": [asdict(cache) for cache in statuses(view.runtime)],
        "total": {
            "machines": len(queries.machines),
            "max_machines": _most_machines(queries.spec, [pool.spec for pool in shown]),
            **asdict(by_pool[ALL]),
        },
        "pools": [
            _pool(view, pool, standings.get(pool.name)) | asdict(by_pool[pool.spec.name])
            for pool in shown
        ],
    }


def _is_priced(spec: Spec, pool: PoolSpec) -> bool:
    """Whether the config or a provider's API says what the pool's machines cost."""
    for source in pool.sources:
        provider = spec.providers.get(source.provider)
        catalog = provider.catalogs.get(pool.name) if provider else None
        sizes = (catalog.default, *catalog.types) if catalog else ()
        if source.price or source.cpu_price or source.ram_price or any(s.price for s in sizes):
            return True
    return False


def _most_machines(spec: Spec, pools: Sequence[PoolSpec]) -> int:
    """Return how many machines these pools may have, under their own caps and their providers'."""
    caps = {name: p.max_machines for name, p in spec.providers.items()}

    def within(most: int, provider: str) -> int:
        return most if (cap := caps.get(provider, 0)) is None else min(most, cap)

    by_pool = 0
    by_provider: Counter[str] = Counter()
    for pool in pools:
        providers = [source.provider for source in pool.sources]
        by_pool += min(pool.max_machines, sum(within(pool.max_machines, p) for p in providers))
        by_provider.update(dict.fromkeys(providers, pool.max_machines))
    return min(by_pool, sum(within(most, name) for name, most in by_provider.items()))


def _held_up(pool: PoolQueries, standing: Finding | None) -> str:
    """Say in two words why someone waits with no machine on the way, if anyone does."""
    if not (standing and pool.is_blocked):
        return ""
    return "no room" if standing.cause in pool_blockers.LIMITS else "held up"


def _pool(view: View, pool: PoolQueries, standing: Finding | None) -> dict[str, Any]:
    spec = pool.spec
    offered = Counter(label for offer in spec.offers.values() for label in sorted(offer))
    return {
        "name": spec.name,
        "mode": pool.mode.value if pool.configured else "removed",
        "held_up": _held_up(pool, standing),
        "labels": [label for label in offered if not label.startswith("(")],
        "providers": [source.provider for source in spec.sources],
        "machines": len(pool.machines),
        "shapes": Counter(
            m.shape.removesuffix(MENU) for m in pool.machines.values() if m.shape
        ).most_common(),
        "max_machines": _most_machines(view.queries.spec, [spec]),
        "slots": spec.slots_per_machine,
        "warm_reason": pool.warm_level.reason,
    }


def _notices(view: View, standings: dict[str, Finding]) -> Iterator[_Notice]:
    queries = view.queries
    if unwritable := problem_advice.of_state(view):
        yield _Notice(unwritable)
    for other in view.runtime.problems.current():
        advice = "Jobs still run, but may miss their caches." if other.kind == "cache" else ""
        yield _Notice(Finding(Cause.STALLED, sentence(quote(other.message)), advice))
    # Those of single machines and runners may be many, and so they come last.
    single = [p for p in queries.problems.values() if p.id.subject]
    for problem in queries.problems.values():
        if not problem.id.subject and problem.id.kind is not ProblemKind.CREATE_RATE:
            yield _of_problem(view, problem)
    for name, finding in standings.items():
        pool = queries.pool(name)
        since = pool.waiting_since()
        lasts = pool.paused or (since is not None and view.now - since >= NOTABLE_WAIT)
        if lasts and finding.cause in (*_CHOSEN, Cause.STALLED):
            yield _Notice(finding, name, since, finding.cause is Cause.STALLED)
    for forge in queries.forges():
        yield from _of_unfit(forge)
    yield from (_of_problem(view, problem) for problem in single)


def _of_unfit(forge: ForgeQueries) -> Iterator[_Notice]:
    """Refused shapes share one notice, since a matrix may have hundreds."""
    refused: list[tuple[Job, int]] = []
    for first, waiting in forge.unfit():
        if forge.shape_refusals(first.labels):
            refused.append((first, waiting))
        else:
            yield _of_queue(forge, first, f"{count(waiting, 'job')} cannot start.")
    if refused:
        jobs = count(sum(waiting for _, waiting in refused), "job")
        oldest = min((first for first, _ in refused), key=lambda job: job.since)
        several = f"{jobs}, of {len(refused):,} shapes, cannot start. Here is the oldest."
        yield _of_queue(forge, oldest, several if refused[1:] else f"{jobs} cannot start.")


def _of_queue(forge: ForgeQueries, first: Job, opening: str) -> _Notice:
    finding = labels.no_pool(forge, first)
    finding = Finding(finding.cause, f"{opening} {finding.summary}", finding.advice)
    return _Notice(finding, "" if first.anonymous else first.id, first.since)


def _of_problem(view: View, problem: Problem) -> _Notice:
    key, finding = problem.id, None
    match key.kind:
        case ProblemKind.READ_JOBS:
            finding = problem_advice.of_reading(view, key.forge)
        case ProblemKind.REGISTER | ProblemKind.RUNNER_START:
            finding = problem_advice.of_runners(view, key.forge, key.pool)
        case ProblemKind.REGISTER_IN_REPO:
            finding = problem_advice.of_repo(view, key.forge, key.repo)
        case ProblemKind.CREATE | ProblemKind.BOOT | ProblemKind.LOST_BEFORE_USE:
            finding = problem_advice.of_machines(view, key.pool, key.provider)
    finding = finding or Finding(Cause.STALLED, sentence(quote(problem.message)))
    is_fault = key.kind is not ProblemKind.BUDGET
    return _Notice(finding, pool_name(key.pool) or key.subject, problem.since, is_fault)
