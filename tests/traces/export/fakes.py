"""The fakes, with the routes and fields about the past that an autoscaler never reads."""

from datetime import datetime, timedelta, timezone

from hostler.testing.fakes.act_records import covers
from hostler.testing.fakes.act_server import REPO, SCOPE
from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.fakes.gitlab import FakeGitLab

SERVERS_ZONE = timezone(timedelta(hours=2))  # Forgejo writes its local time


def stamp(at):
    return datetime.fromtimestamp(int(at or 0), SERVERS_ZONE).isoformat()


class Forgejo(FakeForgejo):
    """After its OpenAPI spec. A task is made when a runner takes a job, and has no labels."""

    def __init__(self, version):
        super().__init__(version)
        self.tidied = set()  # jobs whose log was moved an hour after their end
        self.route("repos", "GET", f"{SCOPE}/repos", self._list_repos)
        self.route("runs", "GET", f"{REPO}/actions/runs", self._list_runs)
        self.route("tasks", "GET", f"{REPO}/actions/tasks", self._list_tasks)

    def _list_repos(self, request):
        scope = request.match_info["scope"]
        repos = [{"id": n, "full_name": r} for n, r in enumerate(self.repos, 1) if covers(scope, r)]
        return self.page_of(request, repos, True)

    def _numbers(self, request):
        """A run's number in its repository is not its id."""
        ids = dict.fromkeys(job.run_id for job in self.jobs_in(request))
        return {run: number for number, run in enumerate(ids, 1)}

    def _listing(self, request, items):
        page = self.page_of(request, sorted(items, key=lambda item: -item["id"]), True)
        return {"workflow_runs": page or None, "total_count": len(items)}

    def _list_runs(self, request):
        def show(run, number):
            jobs = [job for job in self.jobs if job.run_id == run]
            stopped = all(job.done for job in jobs) and max(job.finished_at for job in jobs)
            times = {"created": stamp(min(j.queued_at for j in jobs)), "stopped": stamp(stopped)}
            return {"id": run, "index_in_repo": number, "workflow_id": jobs[0].workflow, **times}

        return self._listing(request, [show(*pair) for pair in self._numbers(request).items()])

    def _list_tasks(self, request):
        numbers = self._numbers(request)
        tasks = [
            {
                "id": job.task,
                "name": job.name,
                "status": job.status,
                "run_number": numbers[job.run_id],
                "workflow_id": job.workflow,
                **dict.fromkeys(("created_at", "run_started_at"), stamp(job.started_at)),
                "updated_at": stamp(
                    (job.finished_at or job.started_at) + 3600 * (job in self.tidied)
                ),
            }
            for job in self.jobs_in(request)
            if job.task
        ]
        return self._listing(request, tasks)


class GitLab(FakeGitLab):
    """Every job of a pipeline is created with it. `queued_duration` counts from "pending"."""

    def __init__(self):
        super().__init__()
        self.pending_at = {}

    def _job_json(self, job):
        queued = job.started_at and job.started_at - self.pending_at.get(job, job.created_at)
        return super()._job_json(job) | {"queued_duration": queued}
