"""The relay between a machine and a real Docker engine."""

import json
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.e2e.machines.relay import clean, relay_of
from tests.support import need

pytestmark = pytest.mark.slow

MEMORY = 64 * 2**20
LIMITS = {"Memory": MEMORY, "MemorySwap": MEMORY, "NanoCpus": 10**9, "PidsLimit": 99}
LIMITS |= {"OomScoreAdj": 500}


def create(engine, name="", **host):
    body = {"Image": engine.image, "Cmd": ["sleep", "300"], "HostConfig": host}
    return engine.call("POST", f"/containers/create?name={name}", body)["Id"]


@contextmanager
def relayed(engine, mode, **host):
    """Yields the engine as slot 0 of a new machine sees it, and a function that cleans the slot."""
    machine, binds = f"m{secrets.token_hex(4)}", ["/usr:/given:ro"]
    create(engine, machine, **LIMITS, **host, Binds=[*binds, f"{machine}-own:/hostler"])
    try:
        with relay_of(engine, machine, mode) as seen:
            yield seen, lambda: clean(engine, machine)
    finally:
        engine.call("DELETE", f"/containers/{machine}?force=1")
        engine.call("DELETE", f"/volumes/{machine}-own")


@pytest.fixture(scope="module")
def guarded(docker_engine):
    docker_engine.call("POST", "/volumes/create", {"Name": "theirs"})
    create(docker_engine, "neighbour")
    with relayed(docker_engine, "runner") as (engine, _):
        yield engine
    docker_engine.call("DELETE", "/containers/neighbour")
    docker_engine.call("DELETE", "/volumes/theirs")


BIND = {"DriverConfig": {"Options": {"o": "bind", "type": "none", "device": "/"}}}


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ({"Privileged": True}, "Privileged"),
        ({"CapAdd": ["SYS_ADMIN"]}, "CapAdd"),
        ({"OomKillDisable": True}, "OomKillDisable"),
        ({"PidMode": "host"}, "PidMode"),
        ({"IpcMode": "host"}, "IpcMode"),
        ({"Devices": [{"PathOnHost": "/dev/zero"}]}, "Devices"),
        ({"SecurityOpt": ["seccomp=unconfined"]}, "SecurityOpt"),
        ({"MaskedPaths": []}, "MaskedPaths"),
        ({"NetworkMode": "host"}, "the network host"),
        ({"NetworkMode": "container:neighbour"}, "the container neighbour"),
        ({"VolumesFrom": ["neighbour:ro"]}, "the container neighbour"),
        ({"Binds": ["/:/host"]}, "the host's /"),
        ({"Binds": ["/var/run/docker.sock:/var/run/docker.sock"]}, "the host's /var/run"),
        ({"Binds": ["/hostler:/machine"]}, "the host's /hostler"),
        ({"Binds": ["/given:/writable"]}, "the host's /given"),
        ({"Binds": ["/given/../etc:/etc2:ro"]}, "the host's /given/"),
        ({"Binds": ["theirs:/theirs"]}, "the volume theirs"),
        ({"Binds": ["hostler-runners-next:/runners"]}, "the volume hostler-runners-next"),
        ({"Mounts": [{"Type": "bind", "Source": "/etc", "Target": "/x"}]}, "the host's /etc"),
        ({"Mounts": [{"Type": "volume", "Target": "/x", "VolumeOptions": BIND}]}, "driver options"),
    ],
)
def test_in_runner_mode_a_container_that_reaches_beyond_its_job_is_refused(guarded, host, words):
    with pytest.raises(RuntimeError, match=f"400 .*a job may not have .*{words}"):
        create(guarded, **host)


def test_in_runner_mode_a_job_has_its_own_things_and_the_machines_limits(guarded):
    first = create(guarded, Binds=["/given:/tools:ro", "ours:/ours"], Memory=2 * MEMORY)
    second = create(guarded, VolumesFrom=[first], Binds=["ours:/again"])
    shown = [guarded.call("GET", f"/containers/{made}/json") for made in (first, second)]
    assert [each["HostConfig"]["Memory"] for each in shown] == [MEMORY, MEMORY]
    assert "/usr:/tools:ro" in shown[0]["HostConfig"]["Binds"]


def test_a_runner_that_asks_about_the_engine_again_gets_the_last_answer(guarded, docker_engine):
    # Of two pairs, the answer may grow too old within one.
    first, second, third = (guarded.call("GET", "/info") for _ in range(3))
    assert second["SystemTime"] in (first["SystemTime"], third["SystemTime"])
    assert first["ID"] == docker_engine.call("GET", "/info")["ID"]


@pytest.mark.parametrize("mode", ["runner", "host"])
def test_a_container_cannot_ask_for_more_than_its_machine_has(docker_engine, mode):
    greedy = {"Memory": 2 * MEMORY, "MemorySwap": -1, "CpuQuota": 200_000, "PidsLimit": -1}
    with relayed(docker_engine, mode) as (engine, _):
        made = create(engine, **greedy, OomScoreAdj=-1000)
        shown = engine.call("GET", f"/containers/{made}/json")["HostConfig"]
    assert {key: shown[key] for key in LIMITS} == LIMITS
    assert shown["CapDrop"] == ["NET_RAW"]


def test_a_jobs_containers_together_have_no_more_memory_than_its_machine(docker_engine):
    need(shutil.which("docker"), "Docker's client")
    hold = "dd if=/dev/zero bs={}M count=1 | sleep 60"
    with relayed(docker_engine, "runner") as (engine, _):
        service, job = (create(engine, NetworkMode="none") for _ in range(2))
        docker = "docker", "--host", engine.host
        subprocess.run([*docker, "start", service, job], check=True)
        subprocess.run([*docker, "exec", "-d", service, "sh", "-c", hold.format(25)], check=True)
        step = subprocess.run(
            [*docker, "exec", job, "sh", "-c", hold.format(48)], stderr=subprocess.PIPE
        )
        assert step.returncode == 137 and b"together they ran out of memory" in step.stderr
        assert engine.call("GET", f"/containers/{service}/json")["State"]["Running"]


def test_a_volume_that_the_engine_makes_for_a_runner_goes_with_the_job(docker_engine):
    def volumes():
        return {row["Name"] for row in docker_engine.call("GET", "/volumes")["Volumes"]}

    with relayed(docker_engine, "host") as (engine, clean):
        mount = {"Type": "volume", "Source": "workspace", "Target": "/w"}
        create(engine, "GITEA-ACTIONS-TASK-1", Mounts=[mount])
        assert "workspace" in volumes()
        clean()
        assert "workspace" not in volumes()


def test_an_answer_that_comes_before_the_requests_end_is_not_lost(docker_engine):
    """Go's clients send the last, empty chunk on its own, and the engine does not wait for it."""
    body = json.dumps({"Cmd": ["true"]}).encode()
    with relayed(docker_engine, "host") as (engine, _):
        running = create(engine, NetworkMode="none")
        engine.call("POST", f"/containers/{running}/start")
        head = (
            f"POST /containers/{running}/exec HTTP/1.1\r\nHost: docker\r\n"
            f"Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n"
        )
        for pause in range(600):
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(str(engine.socket))
                client.sendall(head.encode() + body + b"\r\n")
                time.sleep(pause % 30 / 10_000)
                client.sendall(b"0\r\n\r\n")
                assert client.recv(12) == b"HTTP/1.1 201"


@pytest.mark.parametrize(("mode", "asked"), [("runner", []), ("host", [{"Count": -1}])])
def test_a_jobs_container_gets_its_machines_gpus_and_no_others(docker_engine, mode, asked):
    gpus = [{"DeviceIDs": ["1"], "Capabilities": [["gpu"]]}]
    with relayed(docker_engine, mode, DeviceRequests=gpus) as (seen, clean_up):
        made = create(seen, DeviceRequests=asked)
        shown = docker_engine.call("GET", f"/containers/{made}/json")["HostConfig"]
        clean_up()
    assert [each["DeviceIDs"] for each in shown["DeviceRequests"]] == [["1"]]
