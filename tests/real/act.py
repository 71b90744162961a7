"""A repository on a real Gitea or on the fake Forgejo, with that forge's real runner."""

import asyncio
import base64
import json
import secrets
from contextlib import ExitStack, contextmanager

from hostler.forges.forgejo import Forgejo
from hostler.forges.gitea import Gitea
from tests.e2e.harness import Hostler
from tests.real.host import GATEWAY, JOB_IMAGE
from tests.real.workflow import actions, project
from tests.services.gitea import SQLITE, running_gitea
from tests.services.postgres import PASSWORD, running_postgres
from tests.support import until

_ON_POSTGRES = (
    "DB_TYPE = postgres\nHOST = 127.0.0.1:{}\nNAME = postgres\nUSER = hostler\nPASSWD = `{}`"
)


@contextmanager
def gitea_with_actions(binary, on_postgres):
    with ExitStack() as stack:
        db = SQLITE
        if on_postgres:
            db = _ON_POSTGRES.format(stack.enter_context(running_postgres()).port, PASSWORD)
        server = stack.enter_context(running_gitea(binary=binary, host=GATEWAY, db=db))
        server.api("POST", "/orgs", {"username": "actions"})
        for repo, files in actions().items():
            server.api("POST", "/orgs/actions/repos", {"name": repo.partition("/")[2]})
            commit(server, repo, files)
        yield server


def job(run, label="linux", **keys):
    return {"runs-on": label, "steps": [{"run": run, "shell": "sh"}], **keys}


def _workflow(jobs, on="push"):
    newest_only = {"group": "ci", "cancel-in-progress": True}  # as Gitea 1.25 does unasked
    workflow = {"name": "CI", "on": on, "concurrency": newest_only, "jobs": jobs}
    return json.dumps(workflow, indent=2)


def commit(gitea, repo, files):
    """Add new files."""
    contents = {path: c.encode() if isinstance(c, str) else c for path, c in files.items()}
    changes = [
        {"operation": "create", "path": path, "content": base64.b64encode(content).decode()}
        for path, content in contents.items()
    ]
    gitea.api("POST", f"/repos/{repo}/contents", {"files": changes})


class Repo:
    """In an organisation of its own. Its `results` and `log` go by a job's id in the workflow."""

    def __init__(self, server, runner, host, mirror):
        self.server, self.host, self.mirror = server, host, mirror
        self.owner = f"org{secrets.token_hex(3)}"
        self.name = f"{self.owner}/app"
        version = self.adapter.Config.model_fields["runner_version"].default
        self.release = self.release_path.format(version=version)
        if self.release not in mirror.files:
            mirror.publish(self.release, runner)
        host.docker("tag", JOB_IMAGE, self.adapter.usual.image)

    def hostler(self, directory, *, calls_home=True, forge=None, provider=None, **pool):
        """With a config file, and short waits."""
        main = {
            "kind": self.adapter.product.lower(),
            "url": self.server.url,
            "plain_http": True,
            "scope": f"org:{self.owner}",
            "token": self.server.token,
            "runner_mirror": self.mirror.url,
            "poll": "1s",
            "settle": "3s",
        }
        box = {"kind": "docker", "host": self.host.engine.host}
        small = {"labels": ["linux"], "forges": ["main"], "warm": {"idle_time": "0s"}}
        hostler = Hostler(
            directory,
            forges={"main": main | (forge or {})},
            providers={
                "box": provider if provider and "kind" in provider else box | (provider or {})
            },
            pools={"small": small | pool},
        )
        url = f"https://{GATEWAY}:{hostler.port}" if calls_home else None
        hostler.config["server"] |= {"listen": f"0.0.0.0:{hostler.port}", "url": url}
        return hostler

    async def ended(self, count, timeout=300):
        """Each job's result, once so many have one. The logs of those that failed are printed."""

        async def enough():
            results = {job: result for job, result in (await self.results()).items() if result}
            return len(results) >= count and results

        results = await until(enough, f"{count} jobs to end", timeout=timeout, every=0.5)
        for job in (job for job, result in results.items() if result == "failure"):
            print(f"--- {job}\n{(await self.log(job))[-3000:]}")
        return results

    async def run_matrix(self, directory, size):
        """With a cap of that size. Every job must pass. Returns the hostler, for its log."""
        async with self.hostler(directory, max_machines=size) as hostler:
            await hostler.start()
            await self.push({"leg": job("sleep 3", strategy={"matrix": {"n": list(range(size))}})})
            assert set((await self.ended(size)).values()) == {"success"}
            await hostler.drained()
        return hostler

    async def printed(self, job, text):
        async def shown():
            return job in await self.results() and text in await self.log(job)

        await until(shown, f"{job} to print {text}", timeout=200, every=0.5)


class GiteaRepo(Repo):
    adapter = Gitea
    release_path = "gitea-runner/{version}/gitea-runner-{version}-linux-amd64"

    def __init__(self, *given):
        super().__init__(*given)
        self.server.api("POST", "/orgs", {"username": self.owner})
        self.server.new_repo(self.owner)

    async def push(self, jobs, **more_files):
        files = {**project(), ".gitea/workflows/ci.yml": _workflow(jobs), **more_files}
        await asyncio.to_thread(commit, self.server, self.name, files)

    async def push_again(self):
        await asyncio.to_thread(commit, self.server, self.name, {secrets.token_hex(4): "again"})

    async def push_other(self, jobs):
        """A later push, whose workflow has these jobs in place of the earlier ones."""
        await asyncio.to_thread(self.server.push, self.name, _workflow(jobs))

    async def pull_request(self, jobs):
        text, pull = _workflow(jobs, "pull_request"), {"head": "new", "base": "main", "title": "x"}
        await asyncio.to_thread(self.server.push, self.name, text, new_branch="new")
        await asyncio.to_thread(self.server.api, "POST", f"/repos/{self.name}/pulls", pull)

    async def cancel(self):
        """By a newer push, in a workflow that cancels the run before it."""
        await asyncio.to_thread(
            self.server.push, self.name, _workflow({"x": job("true", "nobody")})
        )

    async def jobs(self):
        jobs = await asyncio.to_thread(self.server.jobs, f"org:{self.owner}")
        return {job["name"]: job for job in jobs if job["labels"] != ["nobody"]}

    async def results(self):
        return {name: job.get("conclusion") for name, job in (await self.jobs()).items()}

    async def log(self, job):
        return await asyncio.to_thread(self.server.log, self.name, (await self.jobs())[job]["id"])

    async def registrations(self):
        return await asyncio.to_thread(self.server.runners, f"org:{self.owner}")


class ForgejoRepo(Repo):
    adapter = Forgejo
    release_path = "v{version}/forgejo-runner-{version}-linux-amd64"

    def __init__(self, *given):
        super().__init__(*given)
        self.server.repos.append(self.name)
        self._jobs = {}

    async def push(self, jobs):
        self.server.git.commit(self.name, project())
        await self.push_other(jobs)

    async def push_other(self, jobs, **trigger):
        run = self.server.run_workflow(jobs, self.name, **trigger)
        self._jobs |= {job.name: job for job in run}

    async def pull_request(self, jobs):
        payload = {"action": "opened", "pull_request": {"number": 1, "base": {"ref": "main"}}}
        await self.push_other(jobs, event="pull_request", ref="refs/pull/1/head", payload=payload)

    async def cancel(self):
        for job in self._jobs.values():
            self.server.cancel(job)

    async def results(self):
        return {name: job.done and job.status for name, job in self._jobs.items()}

    async def log(self, job):
        return "\n".join(self._jobs[job].log)

    async def registrations(self):
        return [r for r in self.server.runners.values() if r.scope == f"orgs/{self.owner}"]
