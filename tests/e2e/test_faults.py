"""What a person must fix is logged once, is retried with backoff, and harms no other pool."""

import asyncio

import pytest

from tests.e2e.project import Project
from tests.support import free_port

pytestmark = pytest.mark.slow


async def test_a_wrong_token_and_an_unreachable_forge_are_each_named_once(project):
    address = f"127.0.0.1:{free_port()}"
    async with project.hostler(forge={"poll": "200ms"}) as hostler:
        hostler.config["forges"] |= {
            "refusing": project.forge(token="not-the-right-token", poll="200ms"),
            "absent": project.forge(url=f"http://{address}", poll="200ms"),
        }
        hostler.config["pools"]["small"]["forges"] += ["refusing", "absent"]
        await asyncio.gather(hostler.start(), project.push(2))
        await project.passed(hostler, 2)

        def polls(forge):
            return hostler.metric("hostler_calls_total", adapter=f"forges.{forge}", call="demand")

        async def retried():
            tries = [await polls("refusing"), await polls("absent")]
            return min(tries) >= 4 and await polls("main") >= 2 * max(tries)

        await hostler.until(retried, "retries, at less than half the rate of polling")
        absent, refusing = sorted(hostler.warnings())
        assert "absent" in absent and address in absent
        assert "refusing" in refusing and "does not accept the token" in refusing
        assert "not-the-right-token" not in hostler.log_text
        assert {p["message"] for p in (await hostler.status())["problems"]} == {absent, refusing}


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
        assert sum(image in entry["message"] for entry in hostler.logged("problem")) == 1

        hostler.config["pools"]["big"]["image"] = docker_engine.image
        hostler.config["providers"]["engine"]["volumes"].append(f"{doomed.shared}:{doomed.shared}")
        assert await hostler.reload()
        await doomed.passed(hostler, 1)
