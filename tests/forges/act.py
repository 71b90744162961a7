"""Harnesses for Gitea and Forgejo, real or fake."""

import asyncio
import time

from hostler.forges.forgejo import Forgejo
from hostler.forges.gitea import Gitea
from hostler.testing.fakes.act_runner import RpcError, rpc, runner_program
from hostler.testing.forge_conformance import POOL, ForgeHarness

SECRET = "hook-secret"


class ActHarness(ForgeHarness):
    tells_origin = True

    def __init__(self, server, scope, directory):
        self.server = server
        self.settings = {
            "kind": self.adapter.product.lower(),
            "url": server.url,
            "scope": scope,
            "token": server.token,
            "webhook_secret": SECRET,
            "runner": str(runner_program(directory)),
        }
        self.reusable_secrets = [server.token]
        self.tasks = {}

    async def rpc(self, runner, method, body):
        headers = {f"x-runner-{key}": value for key, value in runner.credentials.items()}
        return await asyncio.to_thread(rpc, self.server.url, method, body, headers)

    async def take(self, runner, report=True, labels=POOL.labels):
        try:
            if runner.name not in self.tasks:
                self.tasks[runner.name] = None
                await self.rpc(runner, "Declare", {"labels": sorted(runner.labels) or labels})
            if runner.handle:
                reply = await self.rpc(runner, "FetchSingleTask", {"handle": runner.handle})
            else:
                reply = await self.rpc(runner, "FetchTask", {})
        except RpcError as error:
            assert "unregistered runner" in str(error)
            return False
        if "task" not in reply:
            return False
        self.tasks[runner.name] = task = reply["task"]["id"]
        if report:
            await self.rpc(runner, "UpdateTask", {"state": {"id": task}})
            rows = [{"time": "2026-01-01T00:00:00Z", "content": "received"}]
            await self.rpc(runner, "UpdateLog", {"taskId": task, "index": 0, "rows": rows})
        return True

    async def finish(self, runner, result="RESULT_SUCCESS"):
        stopped = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        state = {"id": self.tasks[runner.name], "result": result, "stoppedAt": stopped}
        await self.rpc(runner, "UpdateTask", {"state": state})


class FakeHarness(ActHarness):
    repo = "acme/app"

    async def queue(self, labels, count=1):
        self.server.queue(labels, count, repo=self.repo)

    async def cancel(self, job):
        self.server.cancel(self.server.jobs[int(job.id) - 1])


class FakeGiteaHarness(FakeHarness):
    adapter = Gitea

    def __init__(self, server, scope, directory):
        super().__init__(server, scope, directory)
        server.add_webhook(None, SECRET)
        server.registration_tokens["orgs/acme"] = "reusable-registration-token"
        self.reusable_secrets.append("reusable-registration-token")

    async def deliveries(self):
        return self.server.deliveries


class ForgejoHarness(FakeHarness):
    adapter = Forgejo
    names_runners = False


class RealGiteaHarness(ActHarness):
    adapter = Gitea

    def __init__(self, server, repo, directory):
        super().__init__(server, f"org:{repo.partition('/')[0]}", directory)
        self.repo = repo
        self.received = []
        path = f"/orgs/{repo.partition('/')[0]}/actions/runners/registration-token"
        self.reusable_secrets.append(server.api("POST", path)["token"])

    async def queue(self, labels, count=1):
        await asyncio.to_thread(self.server.push_jobs, self.repo, count, labels)

    async def cancel(self, job):
        await asyncio.to_thread(self.server.cancel, self.repo)

    async def deliveries(self):
        return self.received
