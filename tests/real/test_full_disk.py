"""A job that fills the disk under hostler's own state and the engine's data."""

import shutil
import subprocess

import pytest

from tests.real.act import job

ROOM = 600 * 2**20
# It takes all the room that there is, again and again, as a job that only logs its errors does.
FILL = "for n in 1 2 3 4 5; do dd if=/dev/zero of=/big$n bs=1M count=700 || sleep 1; done; false"
QUIET = "echo begun-$((1 + 1)); until curl -fs {}/go; do sleep 1; done"


@pytest.fixture
def small_disk(host):
    """The engine's data is in memory, in the tests' own mount namespace."""
    data = host.engine.socket.parent / "data"

    def resize(size):
        subprocess.run(["busybox", "mount", "-o", f"remount,size={size}", data], check=True)

    total, used, _ = shutil.disk_usage(data)
    resize(used + ROOM)
    yield data
    resize(total)
    shutil.rmtree(data / "state", ignore_errors=True)


@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite"])
@pytest.mark.parametrize(
    "provider", [{}, {"min_free_disk": 0}], ids=["default", "to the last byte"]
)
async def test_a_job_that_fills_the_disk_fails_alone_and_ci_goes_on(
    new_repo, small_disk, mirror, tmp_path, provider
):
    quiet, hog, later = new_repo(), new_repo(), new_repo()
    label = quiet.owner
    keys = {"forge": {"scope": "instance"}, "provider": provider, "labels": [label]}
    async with quiet.hostler(tmp_path, **keys) as hostler:
        hostler.config["server"]["state"] = small_disk / "state/hostler.db"
        await hostler.start()
        await quiet.push({"quiet": job(QUIET.format(mirror.url), label)})
        await quiet.printed("quiet", "begun-2")
        await hog.push({"hog": job(FILL, label)})
        assert await hog.ended(1) == {"hog": "failure"}
        await later.push({"later": job("dd if=/dev/zero of=/big bs=1M count=50", label)})
        assert await later.ended(1) == {"later": "success"}
        mirror.files["go"] = b""
        assert await quiet.ended(1) == {"quiet": "success"}
        await hostler.drained()
        assert hostler.logged("state.stalled") == []
        assert "disk" in await hog.log("hog") or "No space left" in await hog.log("hog")
