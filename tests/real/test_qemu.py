"""The one line with `--provider qemu`, on emulated machines. It takes about half an hour."""

import pytest

from hostler.forges.gitea import Gitea
from tests.onboarding.support import sets
from tests.real.host import BUSYBOX_IMAGE, JOB_IMAGE, SERVICE_IMAGE
from tests.real.one_line import one_line
from tests.real.workflow import ordinary_jobs
from tests.services import qemu
from tests.support import until

# In place of a registry. It runs on baked machines too, which have the images.
LOAD = """#!/bin/sh
docker image inspect {image} >/dev/null || curl -fsS {url} | docker load
"""


@pytest.mark.timeout(7200)
@pytest.mark.parametrize("forge", ["gitea-1.25-sqlite"])
async def test_on_qemu_the_whole_ordinary_workflow_passes_with_no_other_flag(new_repo, tmp_path):
    repo, jobs = new_repo(), ordinary_jobs("ubuntu-latest", "web")
    images = (JOB_IMAGE, Gitea.usual.image, BUSYBOX_IMAGE, SERVICE_IMAGE)
    repo.host.docker("save", "--output", tmp_path / "images.tar", *images)
    repo.mirror.files["images.tar"] = tmp_path / "images.tar"
    # These only stand in for KVM and the internet.
    load = LOAD.format(image=SERVICE_IMAGE, url=f"{repo.mirror.url}/images.tar")
    box = qemu.provider_config(user_data=load, memory="2g")
    del box["kind"]
    pool = {"warm.idle_time": "0s", "boot_timeout": 2 * qemu.BOOT_TIMEOUT}
    flags = sets(forge={"runner_mirror": repo.mirror.url}, provider=box, pool=pool)
    flags += ["--provider=qemu", "--max-machines=2", f"--scope=org:{repo.owner}"]
    url = f"{repo.server.url}/{repo.owner}"
    async with one_line(repo.host, tmp_path, url, repo.server.token, *flags) as hostler:
        ends = ("image.baked", "image.failed")
        (end,) = await until(lambda: hostler.logged(*ends), "an image", timeout=3600, every=2)
        assert end["kind"] == "image.baked", end
        await repo.push(jobs)
        assert await repo.ended(len(jobs), timeout=3600) == dict.fromkeys(jobs, "success")
        await hostler.drained()
        assert len(hostler.logged("machine.ready")) == len(jobs)
        assert [each for each in hostler.warnings() if "could not install" not in each] == []
    assert repo.mirror.downloads[repo.release] == repo.mirror.downloads["images.tar"] == 1
