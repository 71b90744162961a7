"""The real Gitea's own deliveries, mistreated. Most other tests lose them all."""

import pytest

from tests.e2e.relay import relay

pytestmark = pytest.mark.slow


async def test_a_webhook_alone_starts_a_machine(project):
    async with project.hostler(forge={"poll": "1h"}) as hostler:
        await hostler.start()
        await hostler.until(lambda: hostler.metric("hostler_calls_total", call="demand"))
        await project.hook(f"{hostler.url}/hooks/main")
        await project.push()
        await project.passed(hostler, 1)


@pytest.mark.parametrize("copies", [0, 2], ids=["lost", "doubled"])
async def test_lost_or_doubled_webhooks_give_one_machine_a_job(project, copies):
    async with project.hostler() as hostler, relay(f"{hostler.url}/hooks/main", copies) as between:
        await hostler.start()
        await project.hook(between.url)
        await project.push(3)
        await project.passed(hostler, 3)
        assert len(between.deliveries) >= 3
        assert set(between.answers) == ({202} if copies else set())
        assert await hostler.metric("hostler_machines_created_total") == 3


async def test_webhooks_that_come_late_and_backwards_make_no_machine(project):
    async with project.hostler() as hostler, relay(f"{hostler.url}/hooks/main", 0) as between:
        await hostler.start()
        await project.hook(between.url)
        await project.push(3, held=True)
        await project.running(hostler, 3)
        await hostler.until(lambda: len(between.deliveries) >= 6, "queued and in_progress")
        for delivery in between.deliveries[::-1]:
            await between.send(delivery)
        project.let_go()
        await project.passed(hostler, 3)
        await hostler.until(lambda: len(between.deliveries) >= 9, "completed")
        for delivery in between.deliveries[::-1]:
            await between.send(delivery)
        await project.cleaned(hostler)
        assert set(between.answers) == {202}
        assert await hostler.metric("hostler_machines_created_total") == 3
