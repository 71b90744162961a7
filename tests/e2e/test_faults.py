"""What a person must mend is said once, is retried with backoff, and harms no other pool."""

import asyncio

import pytest

from tests.e2e.project import Project
from tests.support import free_port

pytestmark = pytest.mark.slow


def complaints(hostler, word):
    """The warnings that name it, apart from that of the check at the start."""
    warnings = hostler.logged(level="warning")
    return [w for w in warnings if word in w["message"] and w["kind"] != "check.failed"]


@pytest.mark.parametrize("fault", ["wrong token", "unreachable"])
async def test_a_broken_forge_is_named_once_and_the_others_are_served(project, fault):
    address = f"127.0.0.1:{free_port()}"
    keys, word = {
        "wrong token": ({"token": "not-the-right-token"}, "token"),
        "unreachable": ({"url": f"http://{address}"}, address),
    }[fault]
    async with project.hostler() as hostler:
        hostler.config["forges"]["broken"] = project.forge(**keys, poll="200ms")
        hostler.config["forges"]["main"]["poll"] = "200ms"
        hostler.config["pools"]["small"]["forges"].append("broken")
        await asyncio.gather(hostler.start(), project.push(2))
        await project.passed(hostler, 2)

        def polls(forge):
            return hostler.metric("hostler_calls_total", adapter=f"forges.{forge}", call="demand")

        async def retried():
            return await polls("broken") >= 2 and await polls("main") >= 2 * await polls("broken")

        await hostler.until(retried, "retries, at less than half the rate of polling")
        (complaint,) = complaints(hostler, word)
        assert "broken" in complaint["message"]
        assert "not-the-right-token" not in hostler.log_text
        assert any(word in problem["message"] for problem in (await hostler.status())["problems"])


async def test_a_missing_image_is_named_once_and_other_pools_are_served(project, docker_engine):
    doomed = Project(project.gitea, project.directory / "doomed")
    image = "localhost/no-such-image:1"
    async with project.hostler() as hostler:
        hostler.config["forges"]["other"] = doomed.forge()
        hostler.config["providers"]["engine"] = docker_engine.provider_config()
        hostler.config["pools"]["big"] = doomed.pool(
            forges=["other"], providers=["engine"], image=image
        )
        await asyncio.gather(hostler.start(), doomed.push(), project.push(2))
        assert await project.conclusions(hostler, 2) == ["success"] * 2

        async def retried():
            return await hostler.metric("hostler_calls_total", outcome="misconfigured") >= 2

        await hostler.until(retried, "another try")
        assert await hostler.metric("hostler_calls_total", outcome="misconfigured") < 10
        assert len(complaints(hostler, image)) == 1

        hostler.config["pools"]["big"]["image"] = docker_engine.image
        hostler.config["providers"]["engine"]["volumes"].append(f"{doomed.shared}:{doomed.shared}")
        assert await hostler.reload()
        await doomed.passed(hostler, 1)
