"""Find the blocked jobs of new runs, at the end of Gitea's list of all blocked jobs.

That list may be long, since it has those of every run that waits for an approval.
"""

from math import ceil

from hostler.forges.act.paging import USUAL_PAGE
from hostler.forges.gitea import wire
from hostler.forges.gitea.endings import ReadPage

MAX_PAGES = 10  # beside the first


async def of_runs(read_page: ReadPage, runs: set[int]) -> list[wire.Job]:
    """Return these runs' blocked jobs in order. One with no labels may only call a workflow."""
    first = await read_page("waiting", 1, USUAL_PAGE)
    found = {job.id: job for job in first.jobs or ()}
    last = ceil(first.total_count / len(found)) if found else 1
    for page in range(last, max(1, last - MAX_PAGES), -1):
        jobs = (await read_page("waiting", page, USUAL_PAGE)).jobs or ()
        found.update((job.id, job) for job in jobs)
        if jobs and jobs[0].run_id < min(runs):
            break
    return [job for _, job in sorted(found.items()) if job.run_id in runs and job.labels]
