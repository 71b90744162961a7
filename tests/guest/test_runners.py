"""Real guests start, watch and stop runners."""

import hashlib
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hostler.core.actions import PingGuest
from hostler.core.events import GuestSeen, RunnerReported
from tests.guest.world import waits_for
from tests.support import runs, until

pytestmark = pytest.mark.slow
UP = 'echo $$ >"$OUT/up"'


@pytest.mark.parametrize("box", ["dash", "bash", "busybox"], indirect=True)
async def test_a_runner_is_reported_as_it_starts_takes_a_job_and_exits(guest, server, home):
    server.start_runner(
        f'pwd >"$OUT/cwd"; {waits_for("a")}; echo got a job\n'
        f"{waits_for('b')}; echo bye >&2; exit 3",
        probe='grep -q "got a job" "$HOSTLER_LOG" && kill -0 "$HOSTLER_PID"',
    )
    await home.hears(RunnerReported, had_job=False)
    directory = Path((await guest.file("cwd")).strip())
    assert directory.stat().st_mode & 0o777 == 0o700
    guest.touch("a")
    await home.hears(RunnerReported, had_job=True)
    guest.touch("b")
    assert await home.hears_exit() == RunnerReported("m1", "r1", True, 3, "got a job\nbye")
    assert len(home.all(RunnerReported)) == 3
    assert not directory.exists()
    assert guest.console.read_text() == ""


async def test_a_job_too_short_to_be_seen_is_found_after_the_exit(guest, server, home):
    server.start_runner("touch job", probe='! kill -0 "$HOSTLER_PID" && test -e job')
    assert (await home.hears_exit()).had_job


async def test_the_exit_comes_only_when_all_it_started_has_ended(guest, server, home):
    def straggler(name, how, redirect=">/dev/null 2>&1"):
        body = 'trap "" TERM; echo $$ >"$0"; exec sleep 300'
        return f"{how} sh -c '{body}' \"$OUT/{name}\" {redirect}"

    bare = 'env -i PATH="$PATH" OUT="$OUT"'
    stragglers = {
        "session": f"{straggler('session', bare)} &",
        "marker": f"({straggler('marker', 'setsid')} &)",
        "output": f"({straggler('output', f'{bare} setsid', '')} &)",
        "child": f"({straggler('child', f'{bare} setsid')}; :) &",
    }
    server.start_runner("\n".join([*stragglers.values(), waits_for("end")]))
    server.start_runner(f"{UP}; exec sleep 300", name="r2", slot=1)
    pids = {name: await guest.file(name) for name in [*stragglers, "up"]}
    guest.touch("end")
    await home.hears_exit()
    assert [name for name, pid in pids.items() if runs(pid)] == ["up"]


async def test_last_output_is_bounded_and_holds_no_secret_or_control(guest, server, home):
    server.start_runner(
        "seq 20000\n"
        "printf 'a \\033[31ms3*[c]r\\\\et\\033[0m b\\007\\000 s3*[c]r\\\\et-long é\\r\\n'\n"
        "printf 'line one\\nline two'",
        secrets=("s3*[c]r\\et", "s3*[c]r\\et-long", "line one\nline two", ""),
    )
    detail = (await home.hears_exit()).detail
    assert detail.endswith("20000\na *** b *** é\n***\n***")
    assert 4000 < len(detail) <= 4096


async def test_a_secret_that_the_cut_runs_through_is_not_shown_in_part(guest, server, home):
    secret = "x" * 2999 + "y"
    server.start_runner(f"for i in $(seq 30); do echo {secret}; done", secrets=(secret,))
    assert set((await home.hears_exit()).detail) == {"*", "\n"}


async def test_no_secret_is_in_any_argument_or_environment(guest, server, home):
    server.start_runner(f"token=hush-hush; {UP}; sleep 300", secrets=("hush-hush",))
    await guest.file("up")
    _, key, token = (guest.dir / "state/identity").read_text().split()

    def visible():
        seen = []
        for process in guest.processes():
            with suppress(psutil.NoSuchProcess):
                seen.append(process.as_dict(["cmdline", "environ"]))
        return "/poll" in str(seen) and str(seen)

    seen = await until(visible, "a poll in flight")
    assert not [secret for secret in (key, token, "hush-hush") if secret in seen]
    assert (guest.dir / "state").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["INT", "QUIT"])
async def test_an_idle_runner_is_stopped_by_its_own_signal(guest, server, home, name):
    script = f"trap 'exit 7' {name}; {UP}; while :; do sleep 0.05; done"
    server.start_runner(script, stop_signal=name, stop_drains=True)
    await guest.file("up")
    server.stop_runner()
    assert await home.hears_exit() == RunnerReported("m1", "r1", False, 7)


async def test_an_idle_stop_probes_afresh_and_spares_a_job(guest, server, home):
    # The watching probe hangs in its first run, so only the stop's own can see the job.
    probe = 'mkdir "$OUT/first" && { echo >"$OUT/hung"; sleep 300; }; test -e "$OUT/job"'
    server.start_runner(waits_for("end"), probe=probe)
    await guest.file("hung")
    guest.touch("job")
    server.stop_runner()
    await home.hears(RunnerReported, had_job=True)
    home.events.clear()
    server.stop_runner()
    await home.hears(RunnerReported, had_job=True, exit_code=None)
    guest.touch("end")
    assert (await home.hears_exit()).exit_code == 0


async def test_a_kill_follows_the_signal_unless_that_drains_or_a_job_came(guest, server, home):
    # The watching probe hangs. The stop's first finds no job, and its second finds one.
    late = (
        'mkdir "$OUT/first" && { echo >"$OUT/hung"; sleep 300; }\n'
        'mkdir "$OUT/second" && exit 1; echo >"$OUT/found"'
    )
    for name, probe in {"drains": "false", "late": late, "deaf": "false"}.items():
        script = f'trap \'echo >"$OUT/{name}.hit"\' TERM; echo >"$OUT/{name}"; {waits_for("end")}'
        server.start_runner(script, name, probe, stop_drains=name == "drains")
        await guest.file(name)
        if name == "late":
            await guest.file("hung")
        server.stop_runner(name)
        if name != "deaf":  # which may be killed before its trap has run
            await guest.file(f"{name}.hit")
    await guest.file("found")
    assert (await home.hears_exit("deaf")).exit_code == 137
    guest.touch("end")
    assert (await home.hears_exit("drains")).exit_code == 0
    assert (await home.hears_exit("late")).exit_code == 0


async def test_a_forced_stop_ends_a_job_that_ignores_signals(guest, server, home):
    server.start_runner(f"trap '' TERM QUIT; touch job; {UP}; sleep 300", stop_drains=True)
    await guest.file("up")
    server.stop_runner(only_if_idle=False)
    assert await home.hears_exit() == RunnerReported("m1", "r1", True, 137)


async def test_a_runner_never_starts_twice_nor_after_its_stop(guest, server, home):
    script = 'echo ran >>"$OUT/ran"'
    server.start_runner(script)
    server.stop_runner("r2")
    for restart in (False, True):
        await home.hears_exit("r1")
        await home.hears_exit("r2")
        home.events.clear()
        server.hub.ping(PingGuest("", "m1"))
        await home.hears(GuestSeen)
        if restart:
            await server.start()
        server.start_runner(script)
        server.start_runner(script, "r2")
    assert (await home.hears_exit("r1")).exit_code == 0
    assert (await home.hears_exit("r2")).exit_code == 143
    assert await guest.file("ran") == "ran\n"


async def test_fetch_keeps_a_file_only_if_its_digest_matches(guest, server, home):
    digest = hashlib.sha256(b"a runner").hexdigest()
    server.start_runner(
        f"hostler_fetch {server.url}/file {digest.upper()} good && cat good && echo\n"
        f"hostler_fetch {server.url}/file {'0' * 64} bad || ls"
    )
    lines = (await home.hears_exit()).detail.splitlines()
    assert (lines[0], lines[-1]) == ("a runner", "good")
    assert digest in lines[1]
    assert len(lines) == 4
