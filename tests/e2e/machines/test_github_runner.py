"""A baked runner that ages, through the real process against the fake for GitHub."""

import os
import re
import subprocess
import time
from datetime import UTC, datetime

import pytest
from aiohttp import web

from hostler.adapters import Installation, PoolView
from hostler.forges.github import GitHub
from hostler.testing.fakes.github import FakeGitHub, install_runner
from tests.e2e.project import MODES
from tests.e2e.stage import QUICK

pytestmark = pytest.mark.slow

DAY = 86400
# The fake's own route knows no day that is still to come, and every version.
DAYS_LEFT = {"2.336.0": None, "2.335.1": 12, "2.335.0": -3}


def day(days):
    return datetime.fromtimestamp(time.time() + days * DAY, UTC)


@pytest.fixture
async def github():
    async def deprecation(request):
        version = request.match_info["version"]
        if version not in fake.days_left:
            return web.json_response({"message": "Not Found"}, status=404)
        end = (days := fake.days_left[version]) and day(days).isoformat()
        return web.json_response({"runner_version": version, "runtime_deprecates_at": end})

    fake = FakeGitHub()
    fake.days_left, fake.rest.deprecation = DAYS_LEFT, deprecation
    fake.switches.oldest_version = "2.335.1"
    async with fake:
        fake.release_runner("2.336.0")
        yield fake


def forge_with(github, directory, baked):
    image = install_runner(directory / "image", baked)
    main = {"kind": "github", "url": github.url, "scope": "org:acme", "token": github.token}
    return main | {"runner": str(image)}


@pytest.mark.parametrize(("baked", "mode"), [("2.335.0", "calling home"), ("2.300.2", "one job")])
async def test_a_baked_runner_that_github_would_refuse_is_replaced(github, stage, baked, mode):
    main = forge_with(github, stage.directory, baked) | QUICK
    async with stage.hostler({"main": main}, server=MODES[mode]) as hostler:
        await hostler.start()
        await hostler.until(lambda: any(e.path.endswith("2.335.0") for e in github.gateway.log))
        job = github.world.queue(["linux"], "cat $HOSTLER_RUNNER/externals/version")
        await hostler.until(lambda: job.conclusion, "the job")
        await hostler.drained()
        (warning,) = hostler.warnings()
    assert job.log.splitlines()[-1] == "2.336.0"
    assert f"the image's runner {baked} ends by" in warning


@pytest.mark.parametrize(
    ("baked", "days_left", "said"),
    [
        ("2.335.1", DAYS_LEFT, "hostler: warning: GitHub gives runner 2.335.1 no jobs after 20.*"),
        ("2.335.1", {}, "hostler: warning: runner 2.335.1 is not the current one.*"),
        ("2.336.0", DAYS_LEFT, ""),
    ],
)
async def test_any_other_is_used_with_a_warning_if_it_is_ageing(
    github, tmp_path, baked, days_left, said
):
    github.days_left = days_left
    config = GitHub.Config(**forge_with(github, tmp_path, baked))
    pool = PoolView("small", ("linux",))
    forge = GitHub("main", config, Installation("hostler", "abc123", tmp_path), {"small": pool})
    await forge.check()
    script = forge.needs(pool).script + 'echo "$installed"'
    await forge.close()
    env = {"PATH": os.defpath, "HOSTLER_RUNNERS": tmp_path / "runners"}
    output = subprocess.check_output(["sh", "-c", script], env=env, text=True)
    warning, _, used = output.strip().rpartition("\n")
    assert re.fullmatch(said, warning) and used == config.runner
