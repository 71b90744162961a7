"""Measuring jobs in real containers, with busybox for a shell."""

import re
import shutil
import subprocess
import time

import pytest

from hostler.guest import boot, usage
from hostler.guest.launch import Launch
from tests.e2e.machines.test_relay import MEMORY, create, relayed
from tests.support import need

pytestmark = pytest.mark.slow

MB = 2**20
LIMITS = {"Memory": 128 * MB, "MemorySwap": 128 * MB, "NanoCpus": 500_000_000}


def take(megabytes):
    return f"dd if=/dev/zero of=/dev/null bs={megabytes}M count=1"


def start_job(engine, job):
    """Start an agentless machine whose runner is this script, and return its container."""
    script = boot.one_job(Launch(f'cd "$HOSTLER_WORK"; {job}', "true"), "")
    body = {"Image": engine.image, "Cmd": ["sh", "-c", script], "Tty": True}
    body["HostConfig"] = LIMITS | {"NetworkMode": "none"}
    made = engine.call("POST", "/containers/create", body)["Id"]
    engine.call("POST", f"/containers/{made}/start")
    return made


def used_by(engine, job):
    made = start_job(engine, job)
    try:
        engine.call("POST", f"/containers/{made}/wait")
        console = engine.call("GET", f"/containers/{made}/logs?stdout=1")
    finally:
        engine.call("DELETE", f"/containers/{made}?force=1")
    return usage.parse(re.search("hostler: usage (.*)", console)[1].strip())


def test_files_count_as_disk_and_not_as_memory(container_engine):
    used = used_by(container_engine, "dd if=/dev/zero of=file bs=1M count=60 conv=fsync")
    assert used.peak_memory < 30 * MB < 60 * MB <= used.disk < 61 * MB
    assert (used.oom_kills, used.memory_limit, used.cpu_limit) == (0, 128 * MB, 0.5)


def test_a_peak_between_two_samples_is_seen(docker_engine):
    used = used_by(docker_engine, take(100))
    # Files that are first read after the peak are taken off it, so it may come out lower.
    assert 50 * MB <= used.peak_memory < 125 * MB and used.cpu_seconds > 0


def test_a_step_that_the_kernel_kills_is_counted_and_one_that_a_job_kills_is_not(container_engine):
    assert used_by(container_engine, f"{take(200)}; sh -c 'kill -9 $$'; true").oom_kills == 1


def test_the_relay_counts_a_jobs_containers_and_starts_afresh_for_the_next(docker_engine):
    need(shutil.which("docker"), "Docker's client")
    with relayed(docker_engine, "runner") as (engine, _):
        count = engine.socket.with_name("usage.0")

        def job(step):
            count.unlink(missing_ok=True)  # as the guest does
            made = create(engine, NetworkMode="none", Binds=[f"work{time.time_ns()}:/work"])
            for words in (("start", made), ("exec", made, "sh", "-c", step), ("rm", "-f", made)):
                subprocess.run(["docker", "--host", engine.host, *words])
            return usage.parse(" ".join(["time=100 shared=1", *count.read_text().split()]))

        greedy = job(take(2 * MEMORY // MB))
        modest = job("dd if=/dev/zero bs=1M count=8 | tee /work/file >/file; sh -c 'kill -9 $$'")
    assert (greedy.oom_kills, modest.oom_kills) == (1, 0) and greedy.cpu_seconds > 0
    assert modest.peak_memory < 20 * MB and 16 * MB <= modest.disk < 17 * MB
