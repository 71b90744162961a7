"""Jobs that harm nobody else, from the one line with a real Gitea and its runner."""

from tests.onboarding.support import sets
from tests.real import act, programs
from tests.real.act import GiteaRepo, job
from tests.real.test_act_workflows import LABEL, start
from tests.real.workflow import ordinary_jobs

# Bounded, so that an engine that ignores the limit fails this test and spares the host.
HOG = "dd if=/dev/zero of=/dev/null bs=900M count=1"


async def test_with_a_forge_on_loopback_jobs_pass_and_one_over_its_memory_fails_alone(
    host, mirror, monkeypatch, tmp_path
):
    binary, runner = programs.gitea("1.25"), programs.program("gitea-runner")
    monkeypatch.setattr(act, "GATEWAY", None)  # so that Gitea listens on loopback alone
    with act.gitea_with_actions(binary, on_postgres=False) as gitea:
        repo = GiteaRepo(gitea, runner, host, mirror)
        ordinary = ordinary_jobs(LABEL, "web")
        jobs = {name: ordinary[name] for name in ("build", "service")} | {"hog": job(HOG, LABEL)}
        async with start(repo, tmp_path, *sets(provider={"memory": "600m"})) as hostler:
            await repo.push(jobs)
            assert await repo.ended(3) == dict.fromkeys(jobs, "success") | {"hog": "failure"}
            assert "ran out of memory" in await repo.log("hog")
            assert "hostler relays its port" in hostler.log_text
            await hostler.drained()
