"""Fenced pools and their secrets, with the real runners."""

import asyncio
import json

import pytest

from tests.forges.gitlab.support import with_the_runners_token
from tests.real.act import job
from tests.real.github_site import site_on
from tests.real.gitlab_site import Site, ended, gitlab_site, printed, provide_images, publish
from tests.real.host import JOB_IMAGE
from tests.real.programs import github_runner, program

KEY = "-----BEGIN KEY-----\nc2VjcmV0 $HOME 'a' \"b\"\n-----END KEY-----"
COUNT = 'echo "lines: $(printf %s "${DEPLOY_KEY-}" | grep -cF -e KEY- -e \'$HOME\' || true)"'


@pytest.fixture
def secrets(tmp_path):
    (tmp_path / "deploy.key").write_text(f"{KEY}\n")
    return {"DEPLOY_KEY": f"file:{tmp_path}/deploy.key"}


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite", "forgejo"])
async def test_only_the_named_repository_gets_the_pool_and_its_secret(
    new_repo, secrets, host, tmp_path
):
    deploy, web = new_repo(), new_repo()
    fence = {"repos": [deploy.name], "secrets": secrets}
    async with deploy.hostler(
        tmp_path / "hostler", forge={"scope": "instance"}, **fence
    ) as hostler:
        small = hostler.config["pools"]["small"] | {"labels": [f"on-{deploy.owner}"]}
        boxed = small | {"labels": [f"in-{deploy.owner}"], "docker": "runner"}
        open_ = {"labels": [f"open-{deploy.owner}"], "forges": ["main"], "warm": small["warm"]}
        hostler.config["pools"] = {"small": small, "boxed": boxed, "open": open_}
        await hostler.start()
        jobs = {name: job(COUNT, f"{name}-{deploy.owner}") for name in ("on", "in", "open")}
        await web.push(jobs)  # the older jobs, which any wider runner would take first
        assert await web.ended(1) == {"open": "success"}
        await deploy.push(jobs)
        assert set((await deploy.ended(3)).values()) == {"success"}
        for name, lines in (("on", 3), ("in", 3), ("open", 0)):
            log = await deploy.log(name)
            assert f"lines: {lines}" in log and "c2VjcmV0" not in log
        await hostler.drained()
        assert await web.ended(1) == {"open": "success"}
        waiting = [j["job"] for j in hostler.logged("job.queued") if web.name in j["message"]]
        answer = json.loads((await hostler.command("why", waiting[0], "--json")).stdout)
        assert answer["cause"] == "denied" and f"not {web.name} in `repos`" in answer["summary"]
        assert "c2VjcmV0" not in hostler.log_text and hostler.warnings() == []
        await web.cancel()
    assert host.leftovers() == []


async def test_gitlab_keeps_a_denied_project_out_and_a_job_finds_its_runners_token_revoked(
    secrets, host, mirror, tmp_path
):
    runner = program("gitlab-runner")
    await asyncio.to_thread(provide_images, host, runner, program("gitlab-runner-helper"))
    async with gitlab_site() as gitlab, Site(gitlab, host, tmp_path) as hostler:
        gitlab.project("acme/web")
        keys = {"scope": "group:acme", "deny": ["acme/web"], **publish(mirror, runner)}
        hostler.add_forge("main", "acme/app", **keys)
        fence = {"repos": ["acme"], "secrets": secrets}
        hostler.add_pool("shell", "main", "box", **fence)
        hostler.add_pool("boxed", "main", "box", docker="runner", image=JOB_IMAGE, **fence)
        await hostler.start()
        denied = gitlab.add_job("acme/web", ["shell"], COUNT)
        asks = with_the_runners_token(gitlab, "${HOSTLER_JOB_TOKEN_FILE%/*}")
        shell = gitlab.add_job("acme/app", ["shell"], f"{asks}\n{COUNT}")
        boxed = gitlab.add_job("acme/app", ["boxed"], COUNT)
        assert await ended(shell, boxed) == ["success", "success"]
        assert printed(shell, "with glrt-: 403")
        assert printed(shell, "lines: 3") and printed(boxed, "lines: 3")
        await hostler.drained()
        assert denied.status == "pending" and gitlab.runners == {}


async def test_githubs_reused_machine_serves_one_repository(secrets, host, tmp_path):
    async with site_on(host, github_runner(), tmp_path) as site:
        site.world.add_repo("acme/web")
        pool = {"max_uses": 0, "repos": ["acme"], "secrets": secrets}
        keys = {"mode": "webhook", "poll": "1s"}
        async with site.hostler({"small": pool}, **keys) as hostler:
            await hostler.start()
            logs = []
            for repo in ("acme/app", "acme/app", "acme/web"):
                script = f'echo "left: $(cat ~/left)"; echo {repo} >~/left; {COUNT}'
                queued = site.world.queue(["small"], script, repo=repo)
                assert await site.ended(queued) == ["success"] and "lines: 3" in queued.log
                logs.append("left: acme/app" in queued.log)
            assert logs == [False, True, False]
