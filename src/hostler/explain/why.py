"""Find what an operator has asked about, by URL, id or name, and return the answer for it."""

import re
from difflib import get_close_matches

from hostler.core.model.records import Job, Lease, Machine, Runner
from hostler.errors import Refused
from hostler.explain import jobs, leases, links, machines, pools, search
from hostler.explain.answer import MAX_SUBJECT, MIN_ID_SUFFIX, Answer
from hostler.explain.evidence import answered
from hostler.explain.view import View
from hostler.explain.words import quote

MAX_OTHERS = 50
_IN_A_LOG = re.compile(r"/jobs/([\w-]+)/[0-9a-f]{32}\b")  # a job's page names its runner


class NotFound(Refused):
    """Nothing, present or past, goes by that name."""


async def why(view: View, subject: str) -> Answer:
    subject = subject.strip().strip("<>")  # as a chat or a mail wraps a link
    if not 0 < len(subject) <= MAX_SUBJECT:
        raise Refused(f"name a job, lease, machine or pool, in 1 to {MAX_SUBJECT} characters")
    if found_runner := _IN_A_LOG.search(subject):
        subject = found_runner[1]
    if links.is_url(subject):
        return await _of_url(view, subject)
    if pool := next((each for each in view.queries.pools() if each.name == subject), None):
        return await pools.explain(view, pool)
    if (found := await search.by_id(view, subject)).jobs:
        return await _of_jobs(view, found)
    if answer := await _of_machine(view, subject) or await _of_lease(view, subject):
        return answer
    forge, _, number = subject.rpartition("/")
    if number.isdecimal() and (not forge or forge in view.queries.spec.forges):
        finding = search.unseen(view, [forge] if forge else list(view.queries.spec.forges), [])
        return await answered(view, "job", subject, "unknown", finding)
    ends_so = [m for name, m in view.queries.machines.items() if name.endswith(subject)]
    if len(ends_so) == 1 and len(subject) >= MIN_ID_SUFFIX:
        return await machines.explain(view, ends_so[0])
    names = list(view.queries.spec.pools)
    hint = "".join(f'; did you mean "{name}"?' for name in get_close_matches(subject, names, 1))
    raise NotFound(f'no job, lease, machine or pool "{quote(subject)}"{hint}')


def full_ids(view: View, name: str) -> list[str]:
    """Return the ids that a name may stand for, since it may lack the installation's prefix."""
    return [name, f"{view.queries.prefix}-{name}"]


async def _of_url(view: View, url: str) -> Answer:
    link = links.parse(url)
    if link is None:
        raise NotFound("that URL is not the page of a job, a run or a pipeline")
    found = await search.by_link(view, link)
    if found.jobs:
        job = found.jobs[0]
        if link.host != links.host_of(job.url) and not search.forges_named(view, link):
            found.caveat += f" This takes {quote(link.host)} for another name of forge {job.forge}."
        return await _of_jobs(view, found)
    finding = None if found.siblings else search.out_of_sight(view, link)
    finding = finding or search.unseen(view, search.forges_at(view, link), found.siblings)
    answer = await answered(view, "job", "", "unknown", finding)
    answer.name, answer.others = link.repo, [job.id for job in found.siblings[:MAX_OTHERS]]
    return answer


async def _of_jobs(view: View, found: search.Found) -> Answer:
    first, *others = found.jobs
    answer = await jobs.explain(view, first)
    answer.others = [job.id for job in others[:MAX_OTHERS]]
    answer.summary = f"{answer.summary} {found.caveat.strip()}".rstrip()
    return answer


async def _of_machine(view: View, name: str) -> Answer | None:
    """Answer for a machine or a runner. A runner leads to its job, or else to its machine."""
    ids = full_ids(view, name)
    for runner in (await view.records(Runner, ids)).values():
        job = await view.record(Job, runner.job)
        if job is not None and job.runner == runner.id:
            return await jobs.explain(view, job)
        ids = [runner.machine]
    for machine in (await view.records(Machine, ids)).values():
        return await machines.explain(view, machine)
    return None


async def _of_lease(view: View, name: str) -> Answer | None:
    """Answer for a lease, by its id, its key, or POOL/KEY."""
    pool, _, key = name.partition("/")
    found = [
        *(await view.records(Lease, [name])).values(),
        *reversed(await view.having(Lease, "key", filter(None, [name, key]))),
    ]
    meant = [lease for lease in found if name in (lease.id, lease.key) or lease.pool == pool]
    for lease in sorted(meant, key=lambda lease: not lease.live):
        return await leases.explain(view, view.queries.leases.get(lease.id, lease))
    return None
