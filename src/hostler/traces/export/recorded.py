"""The jobs that hostler has seen itself."""

from hostler.core.model.records import Job
from hostler.store import History
from hostler.traces.export.result import Harvest
from hostler.traces.trace_file import TraceJob


def export(location: str, harvest: Harvest) -> None:
    for job in History.read_only(location).each_ended("job", harvest.since):
        if not isinstance(job, Job) or job.duplicate_of:
            continue
        if job.started_at is None:
            harvest.left_out["not seen running"] += 1
            continue
        queued_at = job.started_at if job.queued_at is None else min(job.queued_at, job.started_at)
        # Those in brackets stand for a forge's own rules.
        labels = tuple(sorted(label for label in job.labels if not label.startswith("(")))
        run = job.run and f"{job.forge}/{job.run}"
        workflow = "/".join(filter(None, (job.repo, job.workflow)))
        row = TraceJob(queued_at, job.since - job.started_at, labels, run, workflow, job.name)
        harvest.add((job.id, job.created_at), row)
