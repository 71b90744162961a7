"""Virtual machines, played by unprivileged containers in which the real cloud-init boots.

    vm = await vms.boot(user_data, project.shared)   # the fixture; directories are shared with it
    await vm.shows("text"); await vm.stop(); await vm.start(); await vm.halted(); await vm.remove()

`poweroff` stops the container. cloud-init reads the user data from a directory and has no other
data source, so it asks no metadata service. The network is the host's, so its loopback is in reach,
and `ip rule` only takes notes, in /run/rules.
"""

import asyncio
import io
import secrets
import sys
import tarfile
from contextlib import suppress

import pytest
import yaml

from tests.services.engines import PATH
from tests.support import TOOLS, need, until

CLOUD_INIT = TOOLS / "cloud-init"
BOOTED = "cloud-init has finished"
# A pool's keys for these machines, which can install nothing: their /usr is the host's, read-only.
AS_IT_IS = {"recipe": False, "user": "root", "docker": "none"}
LOGGING = """\
[loggers]
keys=root
[handlers]
keys=console
[formatters]
keys=
[logger_root]
level=WARNING
handlers=console
[handler_console]
class=StreamHandler
"""
# The modules that run users' commands, in Debian's order.
SETTINGS = {
    "datasource_list": ["NoCloud", "None"],
    "datasource": {"NoCloud": {"fs_label": None}},
    "network": {"config": "disabled"},
    "cloud_init_modules": ["bootcmd", "write-files"],
    "cloud_config_modules": ["runcmd"],
    "cloud_final_modules": ["scripts-per-boot", "scripts-per-instance", "scripts-user"],
    "log_cfgs": [LOGGING],
    "system_info": {"distro": "debian"},
}
# A process for each stage, as on a real machine, but one import for them all.
STAGES = """\
import os, sys
sys.path.insert(0, sys.argv[1])
from cloudinit.cmd.main import main
for stage in ("init --local", "init", "modules --mode=config", "modules --mode=final"):
    if not os.fork():
        sys.exit(main(["cloud-init", *stage.split()]))
    os.wait()
"""
IP = """\
#!/usr/bin/dash
[ "$2" = rule ] || PATH=${PATH#*:} exec ip "$@"
[ ! -e /etc/no-rules ] && echo "$*" >>/run/rules
"""
# busybox's poweroff sends USR2 to process 1, whose exit ends every process in the container.
INIT = f"""\
trap 'exit 0' TERM USR2
rm -rf /run/*
env -u HOME {sys.executable} /etc/stages.py {CLOUD_INIT} && echo {BOOTED} &
while :; do sleep 3600 & wait $!; done
"""


class Vm:
    def __init__(self, engine, container):
        self.engine = engine
        self.container = container

    async def _call(self, method, path, body=None):
        path = f"/containers/{self.container}{path}"
        return await asyncio.to_thread(self.engine.call, method, path, body)

    async def seed(self, user_data):
        """Make it a new instance at its next start, as if from an image of its disk."""
        files = {
            "etc/cloud/cloud.cfg": yaml.safe_dump(SETTINGS).encode(),
            "etc/stages.py": STAGES.encode(),
            "opt/vm/ip": IP.encode(),
            "var/log/cloud-init.log": b"",
            "var/lib/cloud/seed/nocloud/meta-data": f"instance-id: {secrets.token_hex(4)}".encode(),
            "var/lib/cloud/seed/nocloud/user-data": user_data,
        }
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(data), 0o755
                archive.addfile(entry, io.BytesIO(data))
        await self._call("PUT", "/archive?path=/", buffer.getvalue())

    async def start(self):
        await self._call("POST", "/start")

    async def stop(self):
        await self._call("POST", "/stop?t=30")

    async def running(self):
        return (await self._call("GET", "/json"))["State"]["Running"]

    async def console(self):
        """Of every boot so far."""
        return str(await self._call("GET", "/logs?stdout=1&stderr=1")).replace("\r", "")

    async def shows(self, text, times=1):
        """Wait for it on the console, and return that."""

        async def look():
            console = await self.console()
            return console.count(text) >= times and console

        return await self._until(look, f"{text!r} on the console")

    async def halted(self):
        async def off():
            return not await self.running()

        await self._until(off, "the machine to power off")

    async def _until(self, look, what):
        try:
            return await until(look, what, timeout=240, every=0.3)
        except AssertionError:
            print(await self.console())
            raise

    async def remove(self):
        with suppress(RuntimeError):  # it is gone already
            await self._call("DELETE", "?force=1&v=1")


class Vms:
    def __init__(self, engine):
        self.engine = engine
        self.made = []

    async def boot(self, user_data, *shared):
        """Start a machine on these bytes. It does not wait for cloud-init."""
        container = {
            "Image": self.engine.image,
            "Cmd": ["/bin/sh", "-c", INIT],
            "Env": [f"PATH=/opt/vm:{PATH}"],
            "Tty": True,  # which gives it a /dev/console
            "HostConfig": {
                "NetworkMode": "host",
                "CapDrop": ["NET_RAW", "MKNOD"],
                "Binds": [*self.engine.volumes, *(f"{path}:{path}" for path in shared)],
            },
        }
        made = await asyncio.to_thread(self.engine.call, "POST", "/containers/create", container)
        vm = Vm(self.engine, made["Id"])
        self.made.append(vm)
        await vm.seed(user_data)
        await vm.start()
        return vm


@pytest.fixture
async def vms(docker_engine):
    need(CLOUD_INIT.is_dir(), "cloud-init (scripts/services/cloud-init.sh)")
    machines = Vms(docker_engine)
    yield machines
    await asyncio.gather(*(vm.remove() for vm in machines.made))
