"""Export the jobs in hostler's own history."""

from hostler.core.model.records import Job, Runner
from hostler.core.reports import Usage
from hostler.forges.history import JobHistory, PastJob
from hostler.store import History


def export(location: str, history: JobHistory) -> None:
    """Add the finished jobs of the state at `location` to `history`. hostler may be running."""
    stored = History.read_only(location)
    runners = stored.each_ended("runner", history.since)
    used = {runner.id: _usage(runner) for runner in runners if isinstance(runner, Runner)}
    for job in stored.each_ended("job", history.since):
        if not isinstance(job, Job) or job.duplicate_of:
            continue
        if job.started_at is None:
            history.left_out["not seen running"] += 1
            continue
        queued_at = job.started_at if job.queued_at is None else min(job.queued_at, job.started_at)
        # Those in brackets stand for a forge's own rules.
        labels = tuple(sorted(label for label in job.labels if not label.startswith("(")))
        run = job.run and f"{job.forge}/{job.run}"
        workflow = "/".join(filter(None, (job.repo, job.workflow)))
        row = PastJob(queued_at, job.since - job.started_at, labels, run, workflow, job.name)
        history.add((job.id, job.created_at), row._replace(usage=used.get(job.runner)))


def _usage(runner: Runner) -> Usage | None:
    """Return its job's figures. A machine that the kernel killed has sent none, but has a kill."""
    if not runner.out_of_memory:
        return runner.usage
    usage = runner.usage or Usage()
    return usage._replace(oom_kills=usage.oom_kills or 1, memory_limit=runner.memory_limit)
