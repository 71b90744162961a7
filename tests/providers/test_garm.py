"""Against a fake executable whose instances are containers."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from hostler.core.reports import Power
from hostler.guest import boot
from hostler.guest.launch import Launch
from hostler.providers.garm import Garm, wire
from hostler.providers.garm.config import InstanceOptions
from hostler.testing.provider_conformance import Harness, ProviderConformance
from hostler.testing.provider_harness import AWKWARD
from tests.e2e.project import Project
from tests.providers.support import from_docs, program
from tests.services.vm import BOOTED
from tests.support import need, until

pytestmark = pytest.mark.slow

FAKE = Path(__file__).with_name("garm_fake.py")


class GarmHarness(Harness):
    def __init__(self, engine, directory, faults):
        need(shutil.which("docker"), "docker")
        self.engine, self.directory, self.faults = engine, directory, faults
        executable = program(directory / "provider", f'exec "{sys.executable}" -IS "{FAKE}"')
        keys = {"executable": executable, "image": engine.image, "flavor": "default"}
        super().__init__(Garm, {"kind": "garm", **keys, **self._file(engine.host)}, directory)

    def _file(self, host):
        pod = yaml.safe_load(from_docs("providers/garm.md", "yaml")[0])["podTemplate"]["spec"]
        shared = self.directory / "shared"  # with jobs
        settings = {
            "host": host,
            "habits": self.faults,
            "volumes": [*self.engine.volumes, f"{shared}:{shared}"],
            "pod_command": pod["containers"][0]["command"],
        }
        file = self.directory / f"{Path(host).stem}.json"
        file.write_text(json.dumps(settings))
        return {"config_file": file}

    def unreachable(self):
        return self._file(f"unix://{self.directory}/none.sock")

    def request(self, provider, *args, **keys):
        """The script ends as the guest does: with the provider's halt command."""
        request = super().request(provider, *args, **keys)
        script = request.boot_script.replace("exit 0", provider.traits.halt_command)
        return replace(request, boot_script=script)

    def boot_log(self, machine):
        command = ["docker", "-H", self.engine.host, "exec", machine.ref, "cat"]
        done = subprocess.run([*command, "/tmp/.hostler/boot.log"], capture_output=True, text=True)
        return done.stdout


class TestConformance(ProviderConformance):
    # GARM's interface has no console and no watch.
    test_the_boot_script_runs_unchanged = test_watch_names_a_machine_that_stops = None

    @pytest.fixture
    def harness(self, docker_engine, tmp_path):
        return GarmHarness(docker_engine, tmp_path, "aws")  # the least helpful


@pytest.fixture
async def harness(request, docker_engine, tmp_path):
    harness = GarmHarness(docker_engine, tmp_path, request.param)
    yield harness
    await harness.close()


@pytest.mark.parametrize("harness", ["lxd"], indirect=True)
async def test_the_script_survives_the_go_template_and_runs_as_runner(harness):
    script = f"cat <<'END'\n{AWKWARD}\nEND\nid -un\nexec sleep 600\n"
    machine = await harness.create(harness.provider(), script)
    await until(lambda: harness.boot_log(machine) == f"{AWKWARD}\nrunner\n", "the script's output")


@pytest.mark.parametrize("harness", ["lxd", "k8s"], indirect=True)
async def test_the_real_guest_runs_its_one_job_and_the_machine_stops(harness, witness):
    provider = harness.provider()
    launch = Launch(f"exec curl -s {witness.url}/the-job", "true")
    machine = await harness.create(provider, boot.one_job(launch, provider.traits.halt_command))
    await harness.reaches(provider, machine, Power.STOPPED)
    assert witness.paths == ["/the-job"]


@pytest.mark.parametrize("harness", ["lxd"], indirect=True)
async def test_a_gitea_job_goes_green_and_nothing_is_left(harness, gitea, tmp_path):
    project = Project(gitea, tmp_path)
    (project.shared / "ran").chmod(0o666)  # the job runs as `runner`
    async with project.hostler(provider=harness.config) as hostler:
        await hostler.start()
        await project.push(then='[ "$(id -un)" = runner ]')
        await project.passed(hostler, 1)


async def test_a_virtual_machine_closes_its_metadata_service_and_halts_after_a_reboot(vms):
    script = "cat /run/rules >/dev/console; exec sleep 600\n"
    sent = wire.bootstrap("m", "pool", "image", "flavor", InstanceOptions(), script)
    vm = await vms.boot(
        f"""#!/bin/sh
        printf '#!/bin/sh\\nshift; exec "$@"\\n' >/opt/vm/sudo
        echo {sent["extra_specs"]["runner_install_template"]} | base64 -d >/install_runner.sh
        chmod +x /opt/vm/sudo /install_runner.sh && /install_runner.sh
        """.encode()
    )
    await vm.shows("-4 rule add priority 1 to 169.254.169.254 ")
    await vm.shows(BOOTED)
    await vm.stop()
    await vm.start()
    await vm.halted()
