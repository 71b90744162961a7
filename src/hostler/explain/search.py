"""Find the jobs that a URL or an id stands for, and say what it means when there is none."""

import asyncio
from dataclasses import dataclass, field

from hostler.core.model.records import Job
from hostler.core.reports import JobState
from hostler.explain import pool_blockers, problem_advice, shapes
from hostler.explain.answer import Cause, Finding
from hostler.explain.links import Link, host_of
from hostler.explain.view import View
from hostler.explain.words import listed, quote

_PUBLIC_FORGES = ("github.com", "gitlab.com", "codeberg.org", "gitea.com")  # aliases of no other
_URGENCY = (JobState.QUEUED, JobState.BLOCKED, JobState.RUNNING, JobState.DONE)


@dataclass(slots=True)
class Found:
    jobs: list[Job] = field(default_factory=list)  # the one most likely asked about comes first
    siblings: list[Job] = field(default_factory=list)  # of its run, if it is itself unknown
    caveat: str = ""


async def by_id(view: View, text: str) -> Found:
    ids = [text, *(f"{forge}/{text}" for forge in view.queries.spec.forges)]
    return Found(_ranked(view, list((await view.records(Job, ids)).values())))


async def by_link(view: View, link: Link) -> Found:
    if link.job:
        named = (await by_id(view, link.job)).jobs
        if matching := [job for job in named if _is_at(view, link, job)]:
            return Found(matching)
    run = _ranked(view, await _run(view, link))
    if link.index:
        page = f"{link.page}/jobs/{link.index}/"
        exact = [job for job in run if page in f"{job.url}/"]
    else:
        exact = [] if link.job else run
    if exact:
        return Found(exact)
    # A scale set names a job's run, and older Forgejos its repository, and neither its page.
    if vague := [job for job in run if job.url.endswith(link.page)]:
        return Found(vague, caveat="The forge does not tell this run's jobs apart.")
    if link.page and not run:
        live = (
            j
            for name in forges_at(view, link)
            for j in view.queries.jobs.values()
            if j.forge == name
        )
        if vague := [job for job in live if not job.url and job.repo and link.is_of(job.repo)]:
            caveat = "The forge gives no URLs, so this is about a current job of that repository."
            return Found(_ranked(view, vague[:100]), caveat=caveat)
    return Found(siblings=run)


async def _run(view: View, link: Link) -> list[Job]:
    """Return the jobs of the link's run.

    History is a commit behind, so live jobs are searched too.
    """
    live = view.queries.jobs.values()
    if not link.page:
        of_run = await view.having(Job, "run", [link.run]) if link.run else []
        of_run += [job for job in live if link.run and job.run == link.run]
        return [job for job in of_run if _is_at(view, link, job)]
    # A forge may go by another name for us than for its users.
    origins = [link.origin, *(f"{scheme}://{link.host}" for scheme in ("https", "http"))]
    for forge in map(view.runtime.setup.config.forges.__getitem__, forges_at(view, link)):
        origins.append(f"{forge.url.partition('://')[0]}://{host_of(forge.url)}")
    for origin in dict.fromkeys(origins if not forges_named(view, link) else origins[:3]):
        page = origin + link.page
        found = await asyncio.to_thread(view.history.jobs_under, page)
        found += [job for job in live if f"{job.url}/".startswith(f"{page}/")]
        if found:
            return [job for job in found if isinstance(job, Job)]
    return []


def _is_at(view: View, link: Link, job: Job) -> bool:
    """Whether the job is on the link's forge and repository.

    Ids repeat from one forge to the next.
    """
    if link.repo and job.repo and not link.is_of(job.repo):
        return False
    return host_of(job.url) == link.host or job.forge in forges_at(view, link)


def forges_named(view: View, link: Link) -> list[str]:
    hosts = {link.host, link.host.removeprefix("api.")}
    forges = view.runtime.setup.config.forges
    return [name for name, forge in forges.items() if host_of(forge.url) in hosts]


def forges_at(view: View, link: Link) -> list[str]:
    """Return the forges with the link's host or else those of which that may be an alias."""
    forges = view.runtime.setup.config.forges
    is_public = link.host.removeprefix("api.").removeprefix("www.") in _PUBLIC_FORGES
    alike = [name for name, forge in forges.items() if link.may_be_of(forge.kind)]
    return forges_named(view, link) or ([] if is_public else alike)


def is_in_scope(scope: str, repo: str) -> bool:
    """Whether a forge's scope may have this repository. One that goes by a number may."""
    kind, _, name = scope.lower().partition(":")
    if kind not in ("org", "user", "group", "repo", "project") or not repo or not name:
        return True
    return name.isdecimal() or f"/{name}/" in f"/{repo.lower()}/"


def _ranked(view: View, found: list[Job]) -> list[Job]:
    """Sort jobs, each as it is now: the longest waiting first, and then the last to end."""
    latest = {job.id: view.queries.jobs.get(job.id, job) for job in found}
    return sorted(
        (job for job in latest.values() if job.duplicate_of not in latest),
        key=lambda job: (_URGENCY.index(job.state), job.sequence if job.live else -job.since),
    )


def out_of_sight(view: View, link: Link) -> Finding | None:
    """Explain a link to a forge or a repository that hostler does not watch, if it is one."""
    forges, named = view.runtime.setup.config.forges, forges_named(view, link)
    if not named:
        watched = listed(f"{forge.scope} on {forge.url}" for forge in forges.values())
        summary = (
            f"No forge in the config is at {quote(link.host)}; it watches {watched or 'none'}."
        )
        return Finding(Cause.UNSEEN, summary, "To serve its jobs, add a forge for that server.")
    if any(is_in_scope(forges[name].scope, link.repo) for name in named):
        return None
    scopes = listed(forges[name].scope for name in named)
    summary = f"{quote(link.repo)} is outside hostler's scope: it watches {scopes} there."
    advice = f"To serve it, widen forges.{named[0]}.scope, or add a forge with its scope."
    return Finding(Cause.UNSEEN, summary, advice)


def unseen(view: View, forges: list[str], siblings: list[Job]) -> Finding:
    """Explain a job that hostler has not seen, though it may be in a scope."""
    config = view.runtime.setup.config
    failing = (
        problem_advice.of_state(view),
        *(problem_advice.of_reading(view, name) for name in forges),
    )
    if unread := [found for found in failing if found]:
        finding = pool_blockers.combined(unread)
        return Finding(finding.cause, f"hostler has not seen it. {finding.summary}", finding.advice)
    complete = {forge.name for forge in view.queries.forges() if forge.lists_all_queued}
    ahead = [job for job in siblings if job.live and job.forge in complete]
    if ahead:
        names = listed(f"{quote(job.name) or job.id} is {job.state}" for job in ahead)
        summary = (
            f"Forge {ahead[0].forge} has never listed it as queued, so it is held back, most "
            f"likely by `needs`. In its run, {names}."
        )
        return Finding(Cause.BLOCKED, summary, f"See `hostler why {ahead[0].id}`.")
    scopes = listed(f"{config.forges[name].scope} on {config.forges[name].url}" for name in forges)
    summary = f"hostler has not seen it; it watches {scopes or 'no forge'}."
    advice = (
        "If the job is in that scope, it waits for `needs` or an approval, was queued within the "
        "last poll, or is older than server.history."
    )
    if any(config.forges[name].kind == "github" for name in forges):
        advice += (
            " On GitHub, also check that the runner group admits its repository: by default a"
            " group refuses public ones, and their jobs wait unseen."
        )
    advice += shapes.on_menus(view, forges)
    return Finding(Cause.UNSEEN, summary, advice)
