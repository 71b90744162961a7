"""The start script and the probe, run by a real shell around the fake runner."""

import hashlib
import json
import os
import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from hostler.guest.launch import Launch
from hostler.guest.scripts import part
from hostler.testing.fakes.github import install_runner
from tests.forges.github.stage import SMALL
from tests.providers.support import program
from tests.support import free_port, until, words_of

pytestmark = pytest.mark.slow


class Started:
    def __init__(self, launch, home, env):
        home.mkdir()
        self.launch, self.home, self.log = launch, home, home.with_suffix(".log")
        script = home.with_suffix(".sh")
        script.write_text(part("fetch") + launch.script)
        self.notice, self.work = home.with_suffix(".notice"), home.with_suffix(".work")
        (target := home.with_suffix(".real")).mkdir()
        self.work.symlink_to(target)
        given = {"HOSTLER_LOG": self.log, "HOSTLER_NOTICE": self.notice, "HOSTLER_WORK": self.work}
        self.options = {"cwd": home, "env": {"PATH": os.defpath, **given, **env}}
        with self.log.open("ab") as log:
            command = ["env", "--default-signal", "sh", script]
            self.process = psutil.Popen(command, stdout=log, stderr=log, **self.options)

    async def listening(self):
        await until(lambda: "Listening for Jobs" in self.log.read_text(), "the listener")

    def child(self, name):
        for each in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # the script's own come and go
                if each.name() == name:
                    return each
        raise LookupError(name)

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

    async def start(env=(), trial=False, **keys):
        forge = stage.forge(**keys)
        if trial:
            launch = Launch(await forge.trial(SMALL), "")
        else:
            launch = forge.launch(await stage.register(forge))
        if not keys.get("runner"):  # whatever this host has in those places is not ours to run
            script = launch.script.replace('"$place/run.sh"', "/dev/null/run.sh")
            launch = replace(launch, script=script)
        started.append(Started(launch, tmp_path / f"slot{len(started)}", dict(env)))
        return started[-1]

    yield start
    for runner in started:
        children = runner.process.children(recursive=True) if runner.process.poll() is None else ()
        for process in (*children, runner.process):
            with suppress(psutil.NoSuchProcess):  # one that has just ended must not spare the rest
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
    stage.world.queue(["linux"], f"env >{seen}; : >{seen}.done; exec sleep 90")
    runner = await start(runner=str(image))
    await until(seen.with_suffix(".done").exists, "the job")
    arguments = [words_of(p) for p in (runner.process, *runner.process.children(recursive=True))]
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
    assert ended == 7 and "runner has expired" in last_line and not runner.probe()


async def test_the_stop_signal_ends_the_listener_too(stage, start, image):
    runner = await start(runner=str(image))
    await runner.listening()
    listener = runner.child("Runner.Listener")
    runner.process.terminate()
    assert (await runner.exit())[0] == 0
    assert not listener.is_running()


async def at_work(stage, start, image, script="sleep 90", **keys):
    began = image.with_name("began")
    job = stage.world.queue(["linux"], f": >'{began}'; {script}")
    runner = await start(runner=str(image), **keys)
    await until(began.exists, "the job")
    return job, runner


@pytest.mark.parametrize(
    ("victim", "said"), [("Listener", "runner died during"), ("Worker", "worker died during")]
)
async def test_a_death_in_a_job_is_no_orderly_exit(stage, start, image, victim, said):
    _, runner = await at_work(stage, start, image, "sleep 5")
    runner.child(f"Runner.{victim}").kill()
    code, last_line = await runner.exit()
    assert code == 1 and said in last_line


async def test_a_death_before_any_job_is_none_either(start, image):
    runner = await start(runner=str(image))
    await runner.listening()
    runner.child("Runner.Listener").kill()
    assert await runner.exit() == (1, "hostler: the runner died while it waited for a job")


async def test_a_job_that_fails_is_an_orderly_exit(stage, start, image):
    job, runner = await at_work(stage, start, image, "false")
    assert ((await runner.exit())[0], job.conclusion) == (0, "failure")


async def test_so_is_a_job_that_is_cancelled_before_its_pick_up(stage, start, image):
    stage.switches.cancels_at_pickup = 1
    job = stage.world.queue(["linux"])
    runner = await start(runner=str(image))
    assert ((await runner.exit())[0], job.conclusion, runner.probe()) == (0, "cancelled", False)


async def test_a_runner_that_cannot_connect_is_ended_and_its_error_is_among_the_last_lines(
    stage, start, image, monkeypatch
):
    monkeypatch.setattr("hostler.forges.github.launch.CONNECT_TIMEOUT", 3)
    stage.github.shapes.actions = f"http://127.0.0.1:{free_port()}"
    runner = await start({"ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT": "1"}, runner=str(image))
    code, last_line = await runner.exit()
    assert code == 1 and "could not connect" in last_line
    assert "Runner connect error" in runner.log.read_text().splitlines()[0]


async def test_one_that_has_connected_listens_beyond_that_time(
    stage, start, image, monkeypatch, tmp_path
):
    monkeypatch.setattr("hostler.forges.github.launch.CONNECT_TIMEOUT", 2)
    # The script's first pause lasts until the runner has connected, however slow that is.
    wait = 'until grep -q "Listening for Jobs" "$HOSTLER_LOG"; do /bin/sleep 0.1; done'
    (tools := tmp_path / "bin").mkdir()
    program(tools / "sleep", f'{wait}; exec /bin/sleep "$@"')
    env = {"PATH": f"{tools}:{os.defpath}"}
    job, runner = await at_work(stage, start, image, "/bin/sleep 4", env=env)
    assert ((await runner.exit())[0], job.conclusion) == (0, "success")


async def test_a_job_that_is_stopped_has_the_notice_in_its_log(stage, start, image):
    job, runner = await at_work(stage, start, image)
    runner.notice.write_text("Its time is up.\n")
    runner.process.terminate()
    await runner.exit()
    assert job.conclusion == "failure" and "::error::Its time is up.\n" in job.log


async def test_a_notice_alone_is_logged_once_and_ends_no_job(stage, start, image, tmp_path):
    job, runner = await at_work(
        stage, start, image, f"until [ -e {tmp_path}/go ]; do sleep .1; done"
    )
    runner.notice.write_text("A spot notice.\n")
    await until((runner.home / "runner/.hostler/told").exists, "the notice")
    (tmp_path / "go").touch()
    await runner.exit()
    assert (job.conclusion, job.log.count("A spot notice.")) == ("success", 1)


async def test_a_runner_that_is_deleted_in_a_job_cancels_it_and_says_so(stage, start, image):
    job, runner = await at_work(stage, start, image)
    stage.world.remove(job.runner)
    await runner.exit()
    assert job.conclusion == "cancelled" and "its runner was deleted at GitHub" in job.log


@pytest.mark.parametrize(("own", "conclusion"), [("true", "success"), ("false", "failure")])
async def test_a_hook_in_the_environment_still_decides_the_job(
    stage, start, image, tmp_path, own, conclusion
):
    (tmp_path / "own.sh").write_text(f"echo my own hook; {own}")
    env = {"ACTIONS_RUNNER_HOOK_JOB_COMPLETED": tmp_path / "own.sh"}
    job, runner = await at_work(stage, start, image, "true", env=env)
    await runner.exit()
    assert (job.conclusion, job.log) == (conclusion, "my own hook\n")


async def test_the_work_folder_is_the_guests_even_if_that_is_a_link(stage, start, image):
    _, runner = await at_work(stage, start, image, ": >made")
    await runner.exit()
    assert (runner.work / "app/app/made").exists()
    assert json.loads((runner.home / "runner/.runner").read_text())["WorkFolder"] == str(
        runner.work
    )


@pytest.mark.parametrize("mode", ["scale_set", "webhook"])
async def test_a_trial_starts_the_runner_and_registers_nothing(stage, start, image, mode):
    runner = await start(trial=True, runner=str(image), mode=mode)
    await until(lambda: runner.process.poll() is not None, "the trial")
    assert (runner.process.returncode, runner.log.read_text()) == (0, "")
    assert not (stage.world.by_secret or stage.github.scale_sets.sets)


async def test_a_trial_names_what_a_runner_would_lack(stage, start, image):
    async def failure(**keys):
        code, last_line = await (await start(trial=True, mode="scale_set", **keys)).exit()
        return code and last_line

    assert "no digest is known" in await failure(runner=None)
    stage.github.shapes.actions = closed = f"http://127.0.0.1:{free_port()}"
    assert f"needs {closed}/, which does not answer" in await failure(runner=str(image))
    (image / "bin/Runner.Listener").write_text("#!/bin/sh\necho no libssl; exit 134")
    assert "does not start: no libssl" in await failure(runner=str(image))
