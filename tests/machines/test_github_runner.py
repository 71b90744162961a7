"""A baked runner that ages, through the real process against the stand-in for GitHub."""

import time
from datetime import UTC, datetime

import pytest
from aiohttp import web

from hostler.testing.standins.github import GitHubStandin, install_runner
from tests.e2e.project import MODES
from tests.e2e.stage import QUICK

pytestmark = pytest.mark.slow

DAY = 86400
# The stand-in's own route knows no day that is still to come, and every version.
DAYS_LEFT = {"2.336.0": None, "2.335.1": 12, "2.335.0": -3}


def day(days):
    return datetime.fromtimestamp(time.time() + days * DAY, UTC)


@pytest.fixture
async def github():
    async def deprecation(request):
        version = request.match_info["version"]
        if version not in standin.days_left:
            return web.json_response({"message": "Not Found"}, status=404)
        end = (days := standin.days_left[version]) and day(days).isoformat()
        return web.json_response({"runner_version": version, "runtime_deprecates_at": end})

    standin = GitHubStandin()
    standin.days_left, standin.rest.deprecation = DAYS_LEFT, deprecation
    standin.switches.oldest_version = "2.335.1"
    async with standin:
        standin.release_runner("2.336.0")
        yield standin


async def version_that_ran(github, stage, baked, mode="calling home"):
    """And hostler's warnings."""
    image = install_runner(stage.directory / "image", baked)
    deps = f'{{\n "targets": {{\n  "Runner.Listener/{baked}": {{}}\n }}\n}}\n'
    (image / "bin/Runner.Listener.deps.json").write_text(deps)
    main = {"kind": "github", "url": github.url, "scope": "org:acme", "token": github.token}
    main |= {"runner": image, **QUICK}
    async with stage.hostler({"main": main}, server=MODES[mode]) as hostler:
        await hostler.start()
        last = "2.335.0" if github.days_left else "2.336.0"
        await hostler.until(lambda: any(e.path.endswith(last) for e in github.gate.log))
        job = github.world.queue(["linux"], f"cat ../externals/version >{stage.directory}/ran")
        await hostler.until(lambda: job.conclusion, "the job")
        await hostler.drained()
        return (stage.directory / "ran").read_text(), hostler.warnings()


@pytest.mark.parametrize(("baked", "mode"), [("2.335.0", "calling home"), ("2.300.2", "one job")])
async def test_a_baked_runner_that_github_would_refuse_is_replaced(github, stage, baked, mode):
    version, (warning,) = await version_that_ran(github, stage, baked, mode)
    assert version == "2.336.0" and f"the image's runner {baked} ends by" in warning


async def test_a_baked_runner_is_used_with_a_warning_ahead_of_its_day(github, stage):
    version, (warning,) = await version_that_ran(github, stage, "2.335.1")
    assert version == "2.335.1" and "runner 2.335.1 no jobs after 20" in warning


async def test_where_the_server_names_no_day_an_older_runner_is_only_warned_of(github, stage):
    github.days_left = {}
    version, (warning,) = await version_that_ran(github, stage, "2.335.1")
    assert version == "2.335.1" and "is not the current one" in warning


async def test_a_current_baked_runner_is_left_in_peace(github, stage):
    assert await version_that_ran(github, stage, "2.336.0") == ("2.336.0", [])
