"""Measuring a job. Real cgroups are in tests/e2e/machines/test_usage.py."""

import subprocess

import pytest

from hostler.core.reports import Usage
from hostler.guest import protocol, scripts, usage
from hostler.guest.machine_profile import MachineProfile
from tests.guest.world import waits_for

MB = 2**20
OWN = "time=1000 cpu=200 memory=102400 disk=1024 kills=0 memory_limit=524288 cpu_limit=150"
BESIDE = "relay=1 relay_cpu=500 relay_memory=307200 relay_disk=2048 relay_kills=1"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", (2.0, 100 * MB, MB, 0)),
        ("shared=1", (None, None, None, None)),
        (BESIDE, (7.0, 300 * MB, 3 * MB, 1)),
        (BESIDE.replace("relay_disk=2048", ""), (7.0, 300 * MB, None, 1)),
        (f"shared=1 {BESIDE}", (None, None, None, 1)),
        (f"shared=1 relay_only=1 {BESIDE}", (5.0, 300 * MB, 2 * MB, 1)),
        ("engine_kills=2", (2.0, 100 * MB, MB, 2)),
        ("engine_kills=1 partial=1", (None, None, None, 1)),
    ],
)
def test_a_figure_is_given_only_if_it_covers_the_whole_job_and_no_other(words, expected):
    assert usage.parse(f"{OWN} {words}") == Usage(10.0, *expected, 512 * MB, 1.5)


@pytest.mark.parametrize("value", ["", "-1", "nan", "inf", "1e9", "1.5", "٣", "9" * 15, "9" * 5000])
def test_a_figure_beyond_belief_is_left_out_and_the_exit_still_counts(value):
    for name in ("cpu", "memory", "disk", "kills", "memory_limit", "cpu_limit"):
        body = f"done - 0\ntask r.a 1 0 \nusage r.a time=5 {name}={value}\nusage r.b time=1\n"
        (task,) = protocol.parse_report(body.encode(), 64).tasks.values()
        assert (task.exit_code, task.usage) == (0, Usage(0.05))
    assert usage.parse(f"time={value} cpu=1") is None


@pytest.mark.slow
async def test_a_host_is_not_taken_for_the_job_of_a_process_on_it(box, server, home):
    await box.ready(server, profile=MachineProfile(shares_host=True))
    server.start_runner("touch job")
    await home.hears_exit()
    assert home.usages["r1"][1:] == (None,) * 6


@pytest.mark.slow
async def test_jobs_that_overlap_are_not_given_each_others_figures(guest, server, home):
    server.start_runner(f'touch job; echo 1 >"$OUT/began"; {waits_for("go")}')
    await guest.file("began")
    server.start_runner("touch job", "r2", slot=1)
    await home.hears_exit("r2")
    guest.touch("go")
    await home.hears_exit()
    server.start_runner("touch job", "r3")
    await home.hears_exit("r3")
    measured = [home.usages[name].peak_memory is not None for name in ("r1", "r2", "r3")]
    assert measured == [False, False, True]


# The files of a container under cgroup v2, with as many lines as matter.
V2 = """
put() { printf '%b\\n' "$2" >"cgroup/$1"; }
use() { # MB of processes, MB of page cache, the high-water mark in MB, and seconds of CPU
  put memory.stat "anon $((($1 - 8) << 20))\\nfile $((($2 + 8) << 20))\\nshmem $((8 << 20))"
  put memory.current "$((($1 + $2) << 20))"
  put memory.peak "$(($3 << 20))"
  put cpu.stat "usage_usec ${4}000000\\nuser_usec 1"
}
look() { use "$@"; (load_meter; sample; save_meter); }
readlink() { echo 'pid:[4026532999]'; }
nproc() { echo 16; }
mkdir cgroup; t=. workspace=cgroup
put cgroup.type domain; put memory.max 536870912; put cpu.max '150000 100000'
put memory.events 'oom 9\\noom_kill 2\\noom_group_kill 0'
use 20 0 $EARLIER_MARK 40
find_meter; kills=$(oom_kills); reset_meter
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("earlier_mark", "steps", "peak", "kills"),
    [
        (20, "look 100 400 500 41", 100, 0),  # page cache is not need
        (20, "look 30 50 80 41; look 30 50 350 42", 300, 0),  # a peak between two samples
        (480, "look 100 10 480 41", 100, 0),  # an earlier job's peak
        (20, "look 60 0 60 41; put memory.events 'oom_kill 3'", 60, 1),
    ],
)
def test_under_cgroup_v2_a_job_gets_what_it_needed_itself(box, earlier_mark, steps, peak, kills):
    guest = scripts.guest(calls_home=True).replace("/sys/fs/cgroup", "cgroup")
    (box.out / "settings").touch()
    (box.out / "guest.sh").write_text(guest)
    script = f"{V2}{steps}; use 20 0 0 43; stop_meter; complete_usage; cat usage"
    command = [box.sh, box.out / "guest.sh", "eval", script]
    env = box.env | {"EARLIER_MARK": str(earlier_mark)}
    said = subprocess.run(command, cwd=box.out, env=env, capture_output=True, text=True).stdout
    used = usage.parse(said.strip())
    assert used._replace(seconds=0, disk=0) == Usage(0, 3.0, peak * MB, 0, kills, 512 * MB, 1.5)
