"""A job that a guest of the last release runs, while hostler moves its machines to TLS."""

import sys
from pathlib import Path

import pytest

from tests.e2e.harness import HOSTLER
from tests.e2e.project import PATIENT
from tests.leasing.support import finished, spawn

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parent.parent / "guest/guest_v1.txt"
WITH_THE_RELEASED_GUEST = f"""
from hostler.cli import main
from hostler.guest import scripts
scripts.guest = lambda calls_home: open({str(RELEASED)!r}).read()
main()
"""


async def test_a_job_that_began_over_plain_http_finishes_beside_pinned_machines(project):
    program = sys.executable, "-c", WITH_THE_RELEASED_GUEST
    async with project.hostler(pool=PATIENT | {"max_machines": 1}, program=program) as hostler:
        server, machines = hostler.config["server"], hostler.directory / "hostler.db-data/machines"
        over_tls, server["url"] = server["url"], hostler.url
        await hostler.start()
        await project.push(2, held=True)
        await project.running(hostler, 1)
        await hostler.stop()

        hostler.program, server["url"] = HOSTLER, over_tls
        hostler.config["pools"]["small"]["max_machines"] = 2
        await hostler.start()
        await project.running(hostler, 2)
        guests = {
            (state / "guest.sh").read_text() == RELEASED.read_text(): (
                state / "settings"
            ).read_text()
            for state in machines.glob("*/box/*/guest/state")
        }
        assert "url=http://" in guests[True]
        assert "url=https://" in guests[False] and "pinned_key=sha256//" in guests[False]
        for machine in (entry["machine"] for entry in hostler.logged("machine.ready")):
            shell = spawn("shell", machine, "--", "sh", "-c", "exit 6", cwd=hostler.directory)
            assert await finished(shell) == (6, "", "")
        project.let_go()
        await project.passed(hostler, 2)
        assert hostler.warnings() == []
        # A job ends on the forge's word alone only if its guest is cut off.
        ends = [entry["message"] for entry in hostler.logged("runner.finished")]
        assert len(ends) == 2 and "the forge has ended its job" not in ends
