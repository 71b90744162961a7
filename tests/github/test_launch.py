"""The start script and the probe, run by a real shell around the stand-in runner."""

import hashlib
import os
import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from hostler.guest.scripts import part
from hostler.testing.standins.github import install_runner
from tests.support import until

pytestmark = pytest.mark.slow


class Started:
    def __init__(self, launch, home):
        home.mkdir()
        self.launch, self.home, self.log = launch, home, home.with_suffix(".log")
        script = home.with_suffix(".sh")
        script.write_text(part("fetch") + launch.script)
        self.options = {"cwd": home, "env": {"PATH": os.defpath, "HOSTLER_LOG": str(self.log)}}
        with self.log.open("ab") as log:
            command = ["env", "--default-signal", "sh", script]
            self.process = psutil.Popen(command, stdout=log, stderr=log, **self.options)

    def probe(self):
        return subprocess.run(["sh", "-c", self.launch.probe], **self.options).returncode == 0

    async def exit(self):
        await until(lambda: self.process.poll() is not None, "the runner to exit")
        return self.process.returncode, self.log.read_text().splitlines()[-1]


@pytest.fixture
def image(tmp_path):
    return install_runner(tmp_path / "an image's runner")


@pytest.fixture
async def start(stage, tmp_path):
    started = []

    async def start(**keys):
        forge = stage.forge(**keys)
        launch = forge.launch(await stage.register(forge))
        if not keys.get("runner"):  # whatever this host has in those places is not ours to run
            script = launch.script.replace('"$place/run.sh"', "/dev/null/run.sh")
            launch = replace(launch, script=script)
        started.append(Started(launch, tmp_path / f"slot{len(started)}"))
        return started[-1]

    yield start
    for runner in started:
        with suppress(psutil.NoSuchProcess):
            for process in (*runner.process.children(recursive=True), runner.process):
                process.kill()
        runner.process.wait()


async def test_the_probe_sees_a_job_before_the_users_own_hooks_which_still_run(
    stage, start, image, tmp_path
):
    marks, go = tmp_path / "marks", tmp_path / "go"
    (tmp_path / "a.sh").write_text(
        f"until [ -e {go} ]; do sleep 0.05; done; echo started >>{marks}"
    )
    (tmp_path / "z.sh").write_text(f"echo completed >>{marks}")
    hook = f"ACTIONS_RUNNER_HOOK_JOB_{{}}={tmp_path}/{{}}.sh\n".format
    (image / ".env").write_text(hook("STARTED", "a") + hook("COMPLETED", "z"))
    job = stage.world.queue(["linux"], f"echo job >>{marks}")
    runner = await start(runner=str(image / "run.sh"))
    await until(runner.probe, "the probe")
    assert not marks.exists()
    go.touch()
    assert (await runner.exit())[0] == 0
    assert (marks.read_text().split(), job.conclusion) == (
        ["started", "job", "completed"],
        "success",
    )


async def test_either_witness_is_enough_for_the_probe(stage, start, image):
    stage.world.queue(["linux"])
    runner = await start(runner=str(image))
    await runner.exit()
    output = runner.log.read_text()
    runner.log.write_text("")
    assert runner.probe()
    next(runner.home.glob("runner/_diag/Worker_*")).unlink()
    assert not runner.probe()
    runner.log.write_text(output)
    assert runner.probe()


async def test_the_jit_config_is_in_no_argument_and_not_in_the_jobs_environment(
    stage, start, image, tmp_path
):
    seen = tmp_path / "seen"
    # The shell itself makes the mark, so no child of it is about to exit while they are read.
    stage.world.queue(["linux"], f"env >{seen}; : >{seen}.done; exec sleep 90")
    runner = await start(runner=str(image))
    await until(seen.with_suffix(".done").exists, "the job")
    arguments = [p.cmdline() for p in (runner.process, *runner.process.children(recursive=True))]
    assert "Runner.Worker" in str(arguments)
    assert runner.launch.secrets[0] not in f"{arguments} {seen.read_text()}"


async def test_runners_from_one_image_each_write_only_to_their_own_directory(stage, start, image):
    before = sorted(image.rglob("*"))
    jobs = [stage.world.queue(["linux"]) for _ in range(2)]
    for runner in [await start(runner=str(image)) for _ in jobs]:
        await runner.exit()
    assert [job.conclusion for job in jobs] == ["success"] * 2
    assert sorted(image.rglob("*")) == before


async def test_githubs_current_runner_is_fetched_when_the_image_has_none(stage, start):
    stage.github.release_runner("2.400.0")
    job = stage.world.queue(["linux"])
    runner = await start(runner=None)
    await runner.exit()
    assert job.conclusion == "success" and "2.400.0" in runner.log.read_text()


@pytest.mark.parametrize("sound", [True, False])
async def test_a_pinned_runner_from_a_mirror_runs_only_if_its_digest_matches(stage, start, sound):
    digest = hashlib.sha256(stage.github.release_runner("2.340.0") if sound else b"").hexdigest()
    stage.github.rest.releases.setdefault("2.340.0", b"something else")
    stage.github.release_runner("2.400.0")
    job = stage.world.queue(["linux"])
    runner = await start(
        runner=None,
        runner_version="v2.340.0",
        runner_mirror=f"{stage.github.url}/releases",
        runner_sha256=dict.fromkeys(("linux-x64", "linux-arm64"), digest.upper()),
    )
    code, _ = await runner.exit()
    assert (code, job.conclusion) == ((0, "success") if sound else (1, None))
    assert ("'2.340.0'" if sound else f"not {digest}") in runner.log.read_text()


@pytest.mark.parametrize(
    ("runner", "cause"), [(None, "no digest is known"), ("/no/runner", "no /no/runner/run.sh")]
)
async def test_a_missing_runner_is_named(start, runner, cause):
    code, last_line = await (await start(runner=runner)).exit()
    assert code == 1 and cause in last_line


@pytest.mark.parametrize("code", [7, 0])
async def test_an_expired_version_is_the_last_line(stage, start, image, code):
    stage.switches.oldest_version = "3.0.0"
    if code == 0:  # as with a runner that is too old to know the switch
        (image / ".env").write_text("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=\n")
    runner = await start(runner=str(image))
    ended, last_line = await runner.exit()
    assert ended == code and "runner has expired" in last_line and not runner.probe()


async def test_the_stop_signal_ends_the_listener_too(stage, start, image):
    runner = await start(runner=str(image))
    await until(lambda: "Listening for Jobs" in runner.log.read_text(), "the listener")
    # Until run.sh waits, its trap may not know whom to signal.
    await until(lambda: runner.process.status() == psutil.STATUS_SLEEPING, "run.sh to wait")
    family = runner.process.children(recursive=True)
    runner.process.terminate()
    await runner.exit()
    assert family and not any(process.is_running() for process in family)
