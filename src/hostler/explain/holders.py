"""Find whose jobs held the cap at which a job or a lease waits, or waited."""

from collections import Counter
from collections.abc import Callable

from hostler.core.model.records import Job, Lease, LeaseState, Machine, Runner, RunnerState
from hostler.core.shapes import pool_name
from hostler.explain.answer import Cause, Holder
from hostler.explain.view import View
from hostler.explain.words import count, listed, quote, title

CAPS = (Cause.POOL_CAP, Cause.PROVIDER_CAP, Cause.FORGE_CAP, Cause.SHARE_CAP)
MAX_HOLDERS = 50
MAX_STARTS = 1000  # the last before the wait's end, among which its holders are looked for
MAX_NAMED = 3


async def of_cap(
    view: View, cap: Cause, pools: list[str], start: float, end: float, job: Job | None = None
) -> list[Holder]:
    """Return those who had slots under a cap of these pools in that time, the longest first."""
    if cap not in CAPS:
        return []
    names = set(map(pool_name, pools))
    only = next(iter(names)) if cap is Cause.POOL_CAP and len(names) == 1 else ""
    runners, leases = dict(view.queries.runners), dict(view.queries.leases)
    if start < view.now:
        began = await view.between(0.0, end, ("runner.working", "lease.held"), only, MAX_STARTS)
        runners |= await view.records(Runner, (each.runner for each in began))
        leases |= await view.records(Lease, (each.lease for each in began if not each.runner))
    working = [each for each in runners.values() if each.working_at is not None]
    callers = [each for each in leases.values() if each.machine and not each.forge]
    jobs = await view.records(Job, (each.job for each in working))
    machines = await view.records(Machine, (each.machine for each in callers))
    counts = _test(view, cap, names, job)
    found = []
    for runner in working:
        its = jobs.get(runner.job)
        repo = its.repo if its else runner.repo
        until = runner.since if runner.state is RunnerState.FINISHED else view.now
        seconds = min(until, end) - max(runner.working_at or start, start)
        is_own = job is not None and job.id == runner.job
        if seconds >= 0 and not is_own and counts(runner.pool, runner.provider, runner.forge, repo):
            name = title(view.redact, its) if its else ""
            who = runner.job, "", quote(view.redact(repo)), name
            found.append(Holder(*who, runner.pool, runner.machine, round(seconds, 3)))
    for lease in callers:
        ended = lease.state is LeaseState.ENDED
        first, until = (lease.asked_at, lease.since) if ended else (lease.since, view.now)
        seconds, machine = min(until, end) - max(first, start), machines.get(lease.machine)
        is_there = seconds > 0 or (seconds == 0 and start == end)
        if is_there and machine and counts(lease.pool, machine.provider, "", ""):
            key = quote(view.redact(lease.key)) or lease.id
            found.append(Holder("", key, "", "", lease.pool, machine.id, round(seconds, 3)))
    return sorted(found, key=lambda holder: -holder.seconds)


def _test(
    view: View, cap: Cause, pools: set[str], job: Job | None
) -> Callable[[str, str, str, str], bool]:
    """Return a test of whether a slot, by its pool, provider, forge and repository, counts."""
    spec = view.queries.spec
    configured = [spec.pools[name] for name in pools & spec.pools.keys()]
    sources = (source for pool in configured for source in pool.sources)
    providers = {source.provider for source in sources}
    forge_spec = spec.forges.get(job.forge) if job else None

    def quota(repo: str) -> str:
        return repo.partition("/")[0] if forge_spec and forge_spec.max_per_owner else repo

    def counts(pool: str, provider: str, forge: str, repo: str) -> bool:
        if cap is Cause.POOL_CAP:
            return pool in pools
        if cap is Cause.PROVIDER_CAP:
            return provider in providers
        if job is None:
            return bool(forge) and any(forge in pool.offers for pool in configured)
        return forge == job.forge and (cap is Cause.FORGE_CAP or quota(repo) == quota(job.repo))

    return counts


def sentence(holders: list[Holder], is_over: bool) -> str:
    """Return a sentence to add to a summary. It names the jobs if few, and else counts them."""
    if not holders:
        return ""
    if len(holders) <= MAX_NAMED:
        who = [f"lease {h.lease}" if h.lease else h.name or h.job or "a job" for h in holders]
    else:
        repos = Counter(holder.repo for holder in holders if not holder.lease)
        who = [
            f"{count(n, 'job')} of {repo or 'unnamed repositories'}"
            for repo, n in repos.most_common()
        ]
        if callers := len(holders) - repos.total():
            who.append(count(callers, "lease"))
    return f" The cap {'was' if is_over else 'is'} held by {listed(who)}."
