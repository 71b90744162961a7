"""What the adapter sends to an executable, and makes of each kind of reply."""

import asyncio
import base64
import json
import os
import re
import shlex
import subprocess
import time
from dataclasses import replace

import psutil
import pytest
from pydantic import ValidationError

from hostler.adapters import PoolView
from hostler.core.reports import MachineRef, Power
from hostler.errors import (
    AdapterError,
    Misconfigured,
    NoCapacity,
    OutcomeUnknown,
    Throttled,
    Unavailable,
)
from hostler.providers.garm import Garm, provider, wire
from hostler.testing.provider_conformance import Harness
from tests.providers.support import program
from tests.support import until

pytestmark = pytest.mark.slow

EXECUTABLE = """
cd "$(dirname "$0")"
echo "$GARM_COMMAND $GARM_INSTANCE_ID" >>calls
[ "$GARM_COMMAND" != CreateInstance ] || { cat >stdin; env >env; }
. "./$GARM_COMMAND"
"""


class Scripted(Harness):
    """Each command of the executable is a line of shell."""

    def __init__(self, directory, pool=None, **keys):
        self.directory = directory
        executable = program(directory / "provider", EXECUTABLE)
        paths = {"executable": executable, "config_file": executable}
        config = {"kind": "garm", "image": "debian", "flavor": "small", **paths, **keys}
        super().__init__(Garm, config, directory, pool)
        self.garm = self.provider()
        self.order = self.request(self.garm)
        self.machine = MachineRef(self.order.id, ref="i-1")
        self.answers(CreateInstance=self.prints(self.row()), ListInstances="echo null")
        self.answers(DeleteInstance=":", GetInstance="exit 30")

    def answers(self, **lines):
        for command, line in lines.items():
            (self.directory / command).write_text(line)

    def row(self, status="running", **more):
        return {"provider_id": "i-1", "name": self.order.id, "status": status, **more}

    def prints(self, data):
        return f"echo '{json.dumps(data)}'"

    def fails(self, text):
        return f"echo {shlex.quote(text)} >&2; exit 1"

    def shows(self, *rows):
        self.answers(ListInstances=self.prints(rows))

    def file(self, name):
        return (self.directory / name).read_text()


@pytest.fixture
def box(tmp_path):
    return Scripted(tmp_path)


@pytest.mark.parametrize(
    ("status", "power"),
    [
        ("running", Power.RUNNING),
        ("stopped", Power.STOPPED),
        ("error", Power.BROKEN),
        ("pending_delete", Power.DELETING),
        ("pending_create", Power.STARTING),
        ("unknown", Power.STARTING),
        (None, Power.STARTING),
        ("deleted", None),
    ],
)
async def test_any_status_is_accepted(box, status, power):
    box.shows(box.row(status), {"provider_id": "x", "name": "garm-abc", "status": "running"})
    assert [seen.power for seen in await box.garm.list()] == ([power] if power else [])


@pytest.mark.parametrize("line", [":", "echo hello", "echo '[1]'", "echo '[{}]'", "kill -9 $$"])
async def test_a_list_that_cannot_be_read_is_not_an_empty_one(box, line):
    box.answers(ListInstances=line)
    with pytest.raises(Unavailable, match="provider ListInstances"):
        await box.garm.get(box.machine)


@pytest.mark.parametrize(
    ("code", "text", "kind"),
    [
        (1, "api error InsufficientInstanceCapacity: none in this zone", NoCapacity),
        (1, "Forbidden: Quota exceeded for instances", NoCapacity),
        (1, "api error VcpuLimitExceeded", NoCapacity),
        (1, "api error RequestLimitExceeded", Throttled),
        (1, "api error InvalidAMIID.Malformed", Misconfigured),
        (1, "failed to find flavor with name or id huge", Misconfigured),
        (1, "server did not reach ACTIVE state: instance in ERROR state", NoCapacity),
        (1, "error during placement (resource_unavailable)", NoCapacity),
        (1, "server limit reached (resource_limit_exceeded)", NoCapacity),
        (1, "limit of 3600 requests per hour reached (rate_limit_exceeded)", Throttled),
        (1, "ERROR CODE: OverconstrainedZonalAllocationRequest", NoCapacity),
        (1, "api error MaxSpotInstanceCountExceeded", NoCapacity),
        (1, "Reached maximum number of instances in project ci", NoCapacity),
        (1, "fork: Resource temporarily unavailable", OutcomeUnknown),
        (1, "503 Service Unavailable", OutcomeUnknown),
        (30, "looking for profile huge", Misconfigured),
        (31, "instance found", OutcomeUnknown),
        (1, "context deadline exceeded", OutcomeUnknown),
        (2, "panic: runtime error", OutcomeUnknown),
    ],
)
async def test_a_failed_create_is_read_for_its_cause_and_cleared_up(box, code, text, kind):
    box.answers(CreateInstance=f"echo '{text}' >&2; exit {code}")
    with pytest.raises(kind, match=re.escape(text)):
        await box.garm.create(box.order)
    assert f"DeleteInstance {box.order.id}" in box.file("calls")


async def test_an_instance_that_failed_for_lack_of_room_is_deleted_by_its_own_id(box):
    failed = box.row("error", provider_fault=base64.b64encode(b"No valid host was found").decode())
    box.answers(CreateInstance=box.prints(failed), DeleteInstance="echo 'echo []' >ListInstances")
    box.shows(failed)
    assert (await box.garm.get(box.machine)).power is Power.NO_CAPACITY
    with pytest.raises(NoCapacity, match="No valid host"):
        await box.garm.create(box.order)
    assert "DeleteInstance i-1" in box.file("calls")


async def test_a_machine_that_runs_although_its_create_failed_is_left_to_its_job(box):
    box.answers(CreateInstance="echo 'address not found' >&2; exit 1")
    box.shows(box.row())
    with pytest.raises(OutcomeUnknown):
        await box.garm.create(box.order)
    assert "DeleteInstance" not in box.file("calls")


async def test_boot_data_that_an_error_echoes_is_struck_out(box):
    box.answers(CreateInstance="sed 's/.*instance-token/Invalid input/' stdin >&2; exit 1")
    with pytest.raises(Misconfigured, match="Invalid input") as raised:
        await box.garm.create(box.order)
    assert wire.pack(box.order.boot_script)[20:60] not in str(raised.value)


async def test_an_instance_between_its_making_and_its_start_is_not_stopped(box):
    os.mkfifo(box.directory / "gate")
    box.answers(CreateInstance=f"cat gate; {box.prints(box.row())}")
    box.shows(box.row("stopped"))
    creating = asyncio.create_task(box.garm.create(box.order))
    await until((box.directory / "env").exists)
    during = await box.garm.get(box.machine)
    await asyncio.to_thread((box.directory / "gate").write_text, "")
    await creating
    after = await box.garm.get(box.machine)
    assert (during.power, after.power) == (Power.STARTING, Power.STOPPED)


@pytest.mark.parametrize("power", [Power.RUNNING, Power.STOPPED])
async def test_a_machine_that_a_list_misses_is_not_gone_until_it_is_deleted(box, power):
    box.answers(GetInstance=box.prints(box.row(power.name.lower())))
    assert (await box.garm.get(box.machine)).power is power
    assert await box.garm.delete(box.machine)
    assert await box.garm.get(box.machine) is None


OUTAGES = [
    "failed to get instance: googleapi: Error 503: The service is currently unavailable.",
    "googleapi: Error 403: Required 'compute.instances.get' permission, forbidden",
    "failed to get instance: dial tcp: lookup compute.googleapis.com: no such host",
    "failed to get instance: credentials: key file not found",
    "googleapi: Error 429: Rate Limit Exceeded",
]


@pytest.fixture
def later(monkeypatch):
    """Sets the adapter's clock, in seconds from now."""

    def set_to(seconds):
        monkeypatch.setattr(provider, "monotonic", lambda: began + seconds, raising=False)

    began = time.monotonic()
    return set_to


@pytest.mark.parametrize("text", OUTAGES)
@pytest.mark.parametrize("ref", ["i-1", ""])
async def test_an_outage_that_lists_nothing_is_no_absence_however_long(box, later, text, ref):
    """The GCP executable drops the error of its list, and exits 0."""
    machine = MachineRef(box.order.id, ref=ref)
    box.answers(GetInstance=box.fails(text), DeleteInstance=box.fails(text))
    for seconds in (0, 8, 143, 720, 7200):
        later(seconds)
        with pytest.raises(AdapterError, match=re.escape(text)):
            await box.garm.get(machine)
    for call in (lambda: box.garm.delete(machine), lambda: box.garm.connect_info(machine)):
        with pytest.raises(AdapterError):
            await call()


@pytest.mark.parametrize("text", OUTAGES)
async def test_check_does_not_trust_an_empty_list(box, text):
    box.answers(GetInstance=box.fails(text))
    with pytest.raises(AdapterError, match=re.escape(text)):
        await box.garm.check()


@pytest.mark.parametrize(
    "text",
    [
        "googleapi: Error 404: The resource 'projects/p/zones/z/instances/i-1' was not found",
        "failed to get instance i-1: no such instance i-1: not found",
        "StatusCode: 400, api error InvalidInstanceID.NotFound: The instance ID does not exist",
        "RESPONSE 404: 404 Not Found ERROR CODE: ResourceGroupNotFound",
        "Http Status Code: 404. Error Code: NotAuthorizedOrNotFound",
        "failed to get server: failed to find server with name or id i-1",
        'pods "i-1" not found',
    ],
)
async def test_a_machine_is_gone_when_the_executable_says_so(box, text):
    box.answers(GetInstance=box.fails(text))
    assert await box.garm.get(box.machine) is None
    await box.garm.check()


async def test_unknown_words_are_an_absence_only_after_lists_all_through_the_horizon(box, later):
    async def doubted(*times):
        for seconds in times:
            later(seconds)
            with pytest.raises(Unavailable, match="no luck"):
                await box.garm.get(box.machine)

    box.answers(GetInstance=box.fails("no luck"))
    await box.garm.check()
    await doubted(0, 8, 143, 719)
    box.shows(box.row())
    await box.garm.list()
    box.shows()
    await doubted(800, 1600)  # two are not several
    assert await box.garm.get(box.machine) is None


async def test_a_halted_machine_that_lists_show_as_running_is_found_out(box, later):
    async def powers():
        return [seen.power for seen in await box.garm.list()]

    box.shows(box.row())
    box.answers(GetInstance=box.fails("Service Unavailable"))
    for seconds in (0, 299, 301):
        later(seconds)
        assert await powers() == [Power.RUNNING]
    assert box.file("calls").count("GetInstance") == 1
    box.answers(GetInstance=box.prints(box.row("stopped")))
    later(602)
    assert await powers() == await powers() == [Power.STOPPED]
    assert (await box.garm.get(box.machine)).final


async def test_a_create_with_no_room_stays_definite_where_a_delete_by_name_fails(box):
    box.answers(CreateInstance=box.fails("sold out"), DeleteInstance="exit 1", GetInstance="exit 1")
    with pytest.raises(NoCapacity):
        await box.garm.create(box.order)


async def test_delete_is_done_only_when_no_instance_of_that_name_is_listed(box):
    box.shows(box.row(), box.row(provider_id="i-twin"))
    assert not await box.garm.delete(box.machine)
    assert "DeleteInstance i-twin" in box.file("calls")
    box.answers(DeleteInstance="echo busy >&2; exit 1")
    with pytest.raises(OutcomeUnknown, match="busy"):
        await box.garm.delete(box.machine)
    box.shows()
    assert await box.garm.delete(box.machine)


async def test_fifty_reads_at_once_share_their_lists(box):
    box.shows(box.row())
    assert all(await asyncio.gather(*(box.garm.get(box.machine) for _ in range(50))))
    assert box.file("calls").count("ListInstances") == 2


async def test_the_public_address_is_the_one_to_connect_to(box):
    private = {"address": "10.0.0.2", "type": "private"}
    box.shows(box.row(addresses=[private, {"address": "192.0.2.7", "type": "public"}]))
    assert (await box.garm.connect_info(box.machine)).address == "192.0.2.7"


async def test_a_cancelled_call_ends_the_executable(box):
    box.answers(ListInstances="echo $$ >p; mv p pid; exec sleep 600")
    listing = asyncio.create_task(box.garm.list())
    await until((box.directory / "pid").exists)
    process = psutil.Process(int(box.file("pid")))
    listing.cancel()
    await asyncio.gather(listing, return_exceptions=True)
    assert not process.is_running()


@pytest.mark.parametrize(
    ("line", "timeout", "words"),
    [("exec sleep 600", 0.05, "did not finish in 0.05 s"), ("exec yes", 600, "over 32 MiB")],
)
async def test_an_executable_that_never_ends_is_stopped(tmp_path, line, timeout, words):
    box = Scripted(tmp_path, timeout=timeout)
    box.answers(ListInstances=line)
    with pytest.raises(Unavailable, match=words):
        await box.garm.list()


async def test_a_child_that_the_executable_leaves_keeps_none_of_our_pipes_open(tmp_path):
    box = Scripted(tmp_path, timeout=0.5)
    box.answers(ListInstances="trap '' PIPE; (while echo; do sleep 0.02; done; touch cut) & exit")
    with pytest.raises(Unavailable, match="did not finish"):
        await box.garm.list()
    await until((box.directory / "cut").exists, timeout=10)


async def test_only_the_named_variables_reach_the_executable(tmp_path, monkeypatch):
    for name in ("CLOUD_KEY", "GITEA_TOKEN", "GARM_POOL_EXTRASPECS"):
        monkeypatch.setenv(name, "x")
    box = Scripted(tmp_path, environment_variables=["CLOUD_", "GARM"])
    await box.garm.create(box.order)
    names = {line.split("=")[0] for line in box.file("env").splitlines()}
    assert "CLOUD_KEY" in names
    assert not names & {"GITEA_TOKEN", "GARM_POOL_EXTRASPECS", "HOME"}


async def test_a_pool_overrides_the_provider(tmp_path):
    options = Garm.PoolOptions(arch="AArch64", extra_specs={"disable_updates": False})
    pool = PoolView("big", image="ubuntu", size="large", options=options)
    box = Scripted(tmp_path, pool, extra_specs={"volume_size": 80})
    await box.garm.create(box.order)
    sent = json.loads(box.file("stdin"))
    assert (sent["image"], sent["flavor"], sent["arch"]) == ("ubuntu", "large", "arm64")
    assert sent["extra_specs"].items() >= {"volume_size": 80, "disable_updates": False}.items()
    assert f"GARM_POOL_ID={sent['pool_id']}" in box.file("env")


@pytest.mark.parametrize("key", ["executable", "config_file"])
async def test_check_names_a_missing_file(tmp_path, key):
    with pytest.raises(Misconfigured, match="nowhere"):
        await Scripted(tmp_path, **{key: tmp_path / "nowhere"}).garm.check()


def test_a_request_that_cannot_work_is_refused_beforehand(box, tmp_path):
    with pytest.raises(Misconfigured, match="32768 fit"):
        box.garm.validate(box.request(box.garm, os.urandom(40_000).hex()))
    with pytest.raises(Misconfigured, match="`flavor`"):
        Scripted(tmp_path, flavor=None).garm.validate(box.order)
    with pytest.raises(ValidationError, match="pre_install_scripts"):
        Garm.PoolOptions(extra_specs={"runner_install_template": "eA=="})


@pytest.mark.parametrize("granted", [True, False])
async def test_a_role_and_the_metadata_service_reach_jobs_only_if_granted(tmp_path, granted):
    specs = {"iam_instance_profile": "ci"}
    unsure = Scripted(tmp_path, extra_specs=specs)
    with pytest.raises(Misconfigured, match="metadata_for_jobs = true to grant it"):
        unsure.garm.validate(unsure.order)
    box = Scripted(tmp_path, extra_specs=specs, metadata_for_jobs=granted)
    sent = box.garm._bootstrap(box.order)["extra_specs"]
    assert ("iam_instance_profile" in sent) == granted
    assert (b"rule add" in base64.b64decode(sent["runner_install_template"])) != granted


async def test_a_script_that_cloud_init_did_not_start_may_not_halt_its_host(box, tmp_path):
    harmless = box.garm.traits.halt_command.replace("sudo -n poweroff", "echo halted")
    assert "poweroff" not in harmless
    await box.garm.create(box.request(box.garm, f"{harmless}\necho over"))
    loader = json.loads(box.file("stdin"))["extra_specs"]["runner_install_template"]
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    subprocess.run(["sh"], input=base64.b64decode(loader), env=env, check=True)
    await until(lambda: (tmp_path / ".hostler/boot.log").exists())
    await until(lambda: "over" in box.file(".hostler/boot.log"))
    assert box.file(".hostler/boot.log") == "over\n"


async def test_a_shapes_image_replaces_the_pools(tmp_path):
    box = Scripted(tmp_path)
    await box.garm.create(replace(box.order, shape_image="tools"))
    assert json.loads((tmp_path / "stdin").read_text())["image"] == "tools"
