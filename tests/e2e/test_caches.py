"""The real hostler process and its cache service, with jobs on the real Gitea."""

import asyncio
import json
import os
import re
import shlex
import subprocess

import pytest

from tests.caching.support import client_command
from tests.e2e.harness import HOSTLER
from tests.e2e.project import PATIENT, Project
from tests.services.gitea import workflow
from tests.services.minio import KEYS
from tests.support import free_port, listens, until

pytestmark = pytest.mark.slow

# As root on its machine, a job can read its runner's config, and claim what it likes.
AS_THE_RUNNER = """\
config=/proc/$PPID/cwd/config.yaml
value() {{ sed -n "s/^  $1: '\\(.*\\)'/\\1/p" "$config"; }}
export ACTIONS_CACHE_URL=$(value external_server) ACTIONS_RUNTIME_TOKEN=token-$RUNNER_NAME
export RUNNER_TEMP=$PWD/temp GITHUB_WORKSPACE=$PWD GITHUB_SERVER_URL=https://git.invalid
value external_secret >{shared}/credential
curl -fsS ${{ACTIONS_CACHE_URL}}_internal/register \\
    -H "Authorization: Bearer $(value external_secret)" \\
    -d '{{"token": "'$ACTIONS_RUNTIME_TOKEN'", "repo": "{claimed}"}}'
mkdir deps; echo {content} >deps/file
"""


class Jobs:
    """Runs jobs that try to restore one key and then save another, and returns what they found."""

    def __init__(self, project, hostler):
        self.project, self.hostler = project, hostler

    async def run(self, repo, branch, restores, saves, content):
        project, gitea = self.project, self.project.gitea
        found = project.shared / content
        script = AS_THE_RUNNER.format(shared=project.shared, claimed=project.repo, content=content)
        script += (
            f"{shlex.join(client_command('save', saves))} | tail -n 1 | grep true\nrm -r deps\n"
        )
        script += f"{shlex.join(client_command('restore', restores))}\n"
        script += f"(cat deps/file || echo miss) >{found}.new; mv {found}.new {found}"
        text = workflow(1, [project.label], script)
        await asyncio.to_thread(gitea.push, repo, text, new_branch=branch)

        async def ended():
            for job in await asyncio.to_thread(gitea.jobs, f"repo:{repo}", "failure"):
                assert job["conclusion"] != "failure", gitea.log(repo, job["id"])
            return found.exists()

        await self.hostler.until(ended, f"the job {content}", every=0.3)
        return found.read_text().strip()


async def test_jobs_hit_by_their_forges_word_and_a_hostile_one_gets_nowhere(gitea, tmp_path):
    project, port = Project(gitea, tmp_path), free_port()
    other = gitea.new_repo(project.owner, "other")
    near = {"listen": f"127.0.0.1:{port}"}
    forge = {"token": gitea.new_token("write:organization")}
    hostler = project.hostler(pool=PATIENT | {"cache": "near"}, forge=forge, caches={"near": near})
    async with hostler:
        await hostler.start()
        await hostler.until(lambda: hostler.logged("cache.started"))
        jobs = Jobs(project, hostler)
        assert await jobs.run(project.repo, "", "none", "deps", "trusted") == "miss"
        hostler.cache_service().kill()
        await hostler.until(lambda: len(hostler.logged("cache.started")) == 2)
        on_a_branch, elsewhere = await asyncio.gather(
            jobs.run(project.repo, "feature", "deps", "planted", "branch"),
            jobs.run(other, "", "deps", "planted", "stranger"),
        )
        assert (on_a_branch, elsewhere) == ("trusted", "miss")
        assert await jobs.run(project.repo, "", "planted", "more", "release") == "miss"
        await hostler.drained()

        credential = (project.shared / "credential").read_text().strip()
        url = f"http://127.0.0.1:{port}/runners/{credential}/_apis/artifactcache/cache"

        async def refused():
            async with hostler.http.get(url, params={"keys": "deps", "version": "v"}) as reply:
                return reply.status == 403

        await until(refused, "the credential to end")
        assert credential not in hostler.log_text

        listed = json.loads((await hostler.command("cache", "list", "--json")).stdout)["entries"]
        assert {(each["repo"], each["ref"], each["key"]) for each in listed} == {
            (project.repo, "refs/heads/main", "deps"),
            (project.repo, "refs/heads/main", "more"),
            (project.repo, "refs/heads/feature", "planted"),
            (other, "refs/heads/main", "planted"),
        }
        assert await hostler.metric("hostler_cache_hits_total", repo=project.repo) == 1
        removed = await hostler.command("cache", "remove", "--ref", "feature")
        assert removed.stdout.startswith("Removed 1 entry,")
        shown = (await hostler.command("cache")).stdout
        assert "of 20 GB, 3 entries" in shown and re.search(rf"{other} +1 +1 KB +0% +1 ", shown)
        await hostler.kill()
        await until(lambda: not listens(port), "the service to end with hostler")


async def test_a_service_elsewhere_takes_its_settings_and_its_bucket_from_hostler(
    gitea, minio, tmp_path
):
    project, port, bucket = Project(gitea, tmp_path), free_port(), minio.new_bucket()
    far = {
        "external": True,
        "listen": f"127.0.0.1:{port}",
        "url": f"http://127.0.0.1:{port}",
        "bucket": f"s3://{bucket.name}/ci",
        "endpoint": minio.url,
        **dict(zip(("access_key", "secret_key"), KEYS, strict=True)),
    }
    async with project.hostler(pool=PATIENT | {"cache": "far"}, caches={"far": far}) as hostler:
        await hostler.start()
        token = (await hostler.command("cache", "token")).stdout
        command = [*HOSTLER, "cache", "serve", "--url", hostler.config["server"]["url"]]
        env = os.environ | {"HOSTLER_CACHE_TOKEN": token}
        service = subprocess.Popen(command, cwd=tmp_path, env=env)
        try:
            await hostler.until(lambda: hostler.logged("cache.started"))
            assert hostler.cache_service() is None
            assert await Jobs(project, hostler).run(project.repo, "", "k", "k", "kept") == "kept"
            await until(lambda: len(minio.names(bucket)) == 2)
            far["secret_key"] = "a-wrong-secret-key"
            assert await hostler.reload()
            await hostler.until(lambda: hostler.logged("cache.failed"))
            (problem,) = (await hostler.status())["problems"]
            assert f"cache far: the bucket {bucket.name}" in problem["message"]
            assert await hostler.metric("hostler_cache_up") == 0
            service.terminate()
            assert await asyncio.to_thread(service.wait) == 0
        finally:
            service.kill()


async def test_a_service_that_no_machine_reaches_is_a_problem_and_fails_no_job(gitea, tmp_path):
    project, near = Project(gitea, tmp_path), {"url": f"http://127.0.0.1:{free_port()}"}
    async with project.hostler(pool=PATIENT | {"cache": "near"}, caches={"near": near}) as hostler:
        await hostler.start()
        await hostler.until(lambda: hostler.logged("cache.started"))
        await project.push(held=True)
        (failure,) = await hostler.until(lambda: hostler.logged("cache.failed"))
        assert f"machines cannot reach it at {near['url']}" in failure["message"]
        project.let_go()
        await project.passed(hostler, 1)
