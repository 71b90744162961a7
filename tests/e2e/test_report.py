"""`hostler report` against the times that the real Gitea shows."""

import json
from datetime import datetime

import pytest

from tests.e2e.harness import WITH_PATIENT_POLLS
from tests.e2e.project import PATIENT

pytestmark = pytest.mark.slow


async def test_each_job_is_charged_giteas_time_once_though_hostler_was_killed_meanwhile(project):
    async def report():
        result = await hostler.command("report", "--from", "2020-01-01", "--by", "job", "--json")
        rows = json.loads(result.stdout)["rows"]
        return {r["name"]: (r["jobs"], r["seconds"]) for r in rows if r["kind"] == "jobs"}

    def seconds(job):
        start, end = (datetime.fromisoformat(job[key]) for key in ("started_at", "completed_at"))
        return (end - start).total_seconds()

    pool = PATIENT | {"max_machines": 2, "price": 3600}
    hostler = project.hostler(pool=pool, server={"history": "1s"}, program=WITH_PATIENT_POLLS)
    async with hostler:
        await hostler.start()
        await project.push(4, held=True)
        await project.running(hostler, 2)
        await hostler.kill()
        project.let_go()
        await project.conclusions(hostler, 2)
        await hostler.start()
        await project.passed(hostler, 4)
        shown = {
            f"{project.repo} / ci.yml / {job['name']}": (1, seconds(job))
            for job in await project.jobs("completed")
        }

        async def is_as_shown():
            return await report() == shown

        await hostler.until(is_as_shown, f"a report of {shown}")
        await hostler.kill()
        assert await report() == shown
