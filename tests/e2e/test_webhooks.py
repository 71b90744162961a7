"""The real Gitea's own deliveries, mistreated."""

import pytest

from hostler.server.webhooks import MAX_BODY
from tests.e2e.project import PATIENT
from tests.e2e.relay import relay

pytestmark = pytest.mark.slow


async def test_doubled_webhooks_alone_give_one_machine_a_job_and_bad_ones_are_refused(project):
    hostler = project.hostler(forge={"poll": "1h"}, pool=PATIENT)
    async with hostler, relay(f"{hostler.url}/hooks/main", copies=2) as between:
        await hostler.start()
        await hostler.until(lambda: hostler.metric("hostler_calls_total", call="demand"))
        await project.hook(between.url)
        await project.push(3)
        await project.passed(hostler, 3)
        assert set(between.answers) == {202}
        assert await hostler.metric("hostler_machines_created_total") == 3
        real = between.deliveries[0]
        for body, status in ((real.body + b" ", 401), (b" " * (MAX_BODY + 1), 413)):
            async with hostler.http.post("/hooks/main", data=body, headers=real.headers) as reply:
                assert reply.status == status


async def test_webhooks_that_are_lost_and_then_come_backwards_change_nothing(project):
    hostler = project.hostler(pool=PATIENT)
    async with hostler, relay(f"{hostler.url}/hooks/main", 0) as between:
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
