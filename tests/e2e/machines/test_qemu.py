"""A job of the real Gitea on a real, emulated machine, on a host with no way out."""

import asyncio
import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from aiohttp import web

from tests import own_host
from tests.e2e.harness import Hostler, processes_in
from tests.providers.bridged import serving
from tests.services import qemu
from tests.services.gitea import running_gitea
from tests.support import until

pytestmark = pytest.mark.slow

OWN, OTHER_HOST, CONTAINER = "192.0.2.7", "192.0.2.8", "172.30.0.2"
NETWORK = f"""
ip link add lan type veth peer name lan0 netns $1 && ip addr add {OWN}/24 dev lan
ip link add port type veth peer name port0 netns $1 && ip link add docker0 type bridge
ip link set port master docker0 && ip addr add 172.30.0.1/24 dev docker0
for link in lan port docker0; do ip link set $link up; done
nsenter -t $1 -n sh -ec 'ip addr add {OTHER_HOST}/24 dev lan0; ip addr add {CONTAINER}/24 dev port0
  ip link set lan0 up; ip link set port0 up'
"""
JOB = f"""\
set -ex
mirror=http://{qemu.HOST}:$MIRROR
test "$(id -un) $(sudo id -un) $(nproc)" = "runner root 1"
lag=$(($(curl -fsS $mirror/time) - $(date +%s))) && test "${{lag#-}}" -lt 20
curl -fsS http://{qemu.HOST}:$CACHE/healthz
curl -fsS $mirror/started
until curl -fsS $mirror/go; do sleep 1; done
mkdir root && curl -fsSo root/busybox $mirror/busybox && chmod +x root/busybox
tar -C root -c . | docker import - small
test "$(docker run --rm small /busybox wget -qO- http://{OTHER_HOST}:8000/)" = served
for closed in {qemu.HOST}:$SERVICE {OWN}:$SERVICE {CONTAINER}:8000; do
  sudo curl -sS -m 60 http://$closed/ || test $? = 7
done >reached.txt
test ! -s reached.txt
# The kernel kills a container's process at a limit that costs the emulator little to reach.
docker run --rm -m 16m --memory-swap 16m small \\
  /busybox dd if=/dev/zero of=/dev/null bs=40M count=1 || test $? = 137
"""


@contextmanager
def neighbours(directory):
    """A web server that is both another host, and a container on a bridge of this one."""
    (directory / "index.html").write_text("served")
    words = ["unshare", "--net", "busybox", "httpd", "-f", "-p", "8000", "-h", directory]
    with subprocess.Popen(words) as server:
        try:
            while Path(f"/proc/{server.pid}/comm").read_text() != "busybox\n":
                assert server.poll() is None
            subprocess.run(["sh", "-ec", NETWORK, "-", str(server.pid)], check=True)
            for address in (OTHER_HOST, CONTAINER):
                url = f"http://{address}:8000/"
                subprocess.run(
                    ["curl", "-fs", "--retry", "9", "--retry-all-errors", url], check=True
                )
            yield
        finally:
            server.kill()


@pytest.mark.timeout(1800)
def test_a_job_has_sudo_and_docker_but_not_the_host_and_its_machine_goes(tmp_path):
    """One machine, since a boot is dear: it is also suspended, and outlives hostler."""
    box, asked, restarted, service_calls = qemu.provider_config(), [], [], []

    async def mirror(request):
        asked.append(name := request.path.rpartition("/")[2])
        if name == "go" and not restarted:
            raise web.HTTPNotFound
        if name == "busybox":
            return web.FileResponse(shutil.which("busybox"))
        if name == "time":
            return web.Response(text=f"{time.time():.0f}")
        return await qemu.fake_release(request)

    async def service(request):
        service_calls.append(request.path)
        return web.Response(text="the host's own")

    async def story():
        with running_gitea() as gitea, neighbours(tmp_path):
            async with serving(mirror, "127.0.0.1") as port, serving(service, "0.0.0.0") as closed:
                await with_gitea(gitea, port, closed)

    async def with_gitea(gitea, port, closed):
        repo = gitea.new_repo()
        main = {"kind": "gitea", "url": gitea.url, "scope": f"repo:{repo}", "token": gitea.token}
        main |= {"runner_mirror": f"http://{qemu.HOST}:{port}", "poll": "1s"}
        small = {"labels": ["linux"], "forges": ["main"], "max_machines": 1}
        small |= {"boot_timeout": qemu.BOOT_TIMEOUT, "warm": {"min_suspended": 1}}
        small["env"] = {"MIRROR": str(port), "SERVICE": str(closed)}
        tables = {"forges": {"main": main}, "providers": {"vm": box}, "pools": {"small": small}}
        small["cache"], tables["caches"] = "near", {"near": {}}
        async with Hostler(tmp_path / "hostler", server={"url": None}, **tables) as hostler:
            small["env"]["CACHE"] = str(hostler.port + 1)

            async def reached(condition, what):
                async def sound():
                    jobs = await asyncio.to_thread(gitea.jobs, f"repo:{repo}", "completed")
                    failed = [
                        gitea.log(repo, j["id"]) for j in jobs if j["conclusion"] != "success"
                    ]
                    assert not failed, failed[0]
                    assert len(hostler.logged("machine.creating")) < 2, "a machine has failed"
                    return condition(jobs)

                await hostler.until(sound, what, timeout=qemu.BOOT_TIMEOUT, every=1)

            await hostler.start()
            await reached(lambda _: hostler.logged("machine.suspended"), "a suspended machine")
            await until(lambda: not processes_in(hostler.directory), "its processes to end")
            await asyncio.sleep(30)  # its clock falls behind
            await asyncio.to_thread(gitea.push_jobs, repo, 1, ["linux"], JOB)
            await reached(lambda _: "started" in asked, "the job to start")
            await hostler.kill()
            small["warm"] = {}
            await hostler.start()
            restarted.append(True)
            await reached(bool, "the job to pass")
            await hostler.drained()
            (job,) = await asyncio.to_thread(gitea.jobs, f"repo:{repo}", "completed")
            answer = await hostler.command("why", str(job["id"]), "--json")
            used = json.loads(answer.stdout)["usage"]
            assert 2**26 < used["peak_memory"] < used["memory_limit"] and used["disk"] is not None
            assert 1 < used["cpu_seconds"] <= used["seconds"] + 1 and used["cpu_limit"] == 1
            assert used["oom_kills"] >= 1 and hostler.logged("runner.out_of_memory")
            await until(lambda: not processes_in(hostler.directory), "its processes to end")
            assert not list(hostler.directory.glob("*-data/qemu/machines/*/*/*"))
            assert service_calls == [] and gitea.runners("instance") == []

    own_host.run_there(story)
