"""What a healthy cloud never shows: its proxy's errors, odd states, and files that are wrong."""

import json
import random
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from pydantic import ValidationError

from hostler.core.reports import MachineRef, Power
from hostler.errors import Misconfigured, OutcomeUnknown, Throttled, Unavailable
from hostler.providers.openstack.login import versioned
from hostler.providers.openstack.names import Ids
from hostler.providers.openstack.servers import sighting
from tests.providers.openstack.support import QUIET_SDK, OpenStackHarness

pytestmark = QUIET_SDK

SERVER = MachineRef("m", "small", "an-id")
CLOUDS = """\
clouds:
  test:
    auth_type: admin_token
    auth: {{token: the-secret-token, endpoint: "{url}"}}
    compute_endpoint_override: {url}
"""


@pytest.fixture
async def proxy(tmp_path):
    """In Nova's place. It gives every request its `answer`, or that in `by_method`."""

    async def handle(request):
        made.paths.append(request.path_qs)
        return web.Response(**made.by_method.get(request.method, made.answer))

    async with RawTestServer(handle) as server:
        harness = OpenStackHarness(tmp_path, {})
        made = SimpleNamespace(harness=harness, paths=[], answer={"text": '{"servers": []}'})
        made.by_method = {}
        made.file, made.text = harness.config["clouds_file"], CLOUDS.format(url=server.make_url(""))
        made.file.write_text(made.text)
        made.provider = harness.provider()
        yield made
        await harness.close()


@pytest.mark.parametrize(
    ("status", "headers", "of_a_read", "of_a_write"),
    [
        (429, {"Retry-After": "7"}, Throttled, Throttled),
        (413, {"Retry-After": "7"}, Throttled, Throttled),
        (504, {}, Unavailable, OutcomeUnknown),
        (200, {}, Unavailable, OutcomeUnknown),
        (404, {}, Unavailable, Misconfigured),
        (302, {"Location": "/elsewhere"}, Misconfigured, Misconfigured),
    ],
)
async def test_a_proxys_page_is_never_an_absence_and_nothing_is_sent_twice(
    proxy, status, headers, of_a_read, of_a_write
):
    proxy.answer = {"status": status, "headers": headers, "text": "<html>"}
    with pytest.raises(of_a_read) as raised:
        await proxy.provider.get(SERVER)
    assert getattr(raised.value, "retry_after", 7) == 7
    with pytest.raises(of_a_write):
        await proxy.provider._servers.create({})
    assert proxy.paths == ["/v2.1/servers/an-id", "/v2.1/servers"]


async def test_a_nova_that_ignores_tags_does_not_make_every_server_ours(proxy):
    proxy.answer = {"text": '{"servers": [{"id": "1", "name": "m", "metadata": {}}]}'}
    assert await proxy.provider.list() == ()
    assert await proxy.provider.delete(MachineRef("m"))
    assert not [path for path in proxy.paths if "/detail" not in path]


async def test_a_colon_in_an_images_name_is_not_read_as_an_operator_of_glance(proxy):
    image = {"id": "1", "name": "debian:13", "status": "active", "created_at": ""}
    proxy.answer = {"text": json.dumps({"images": [image]})}
    proxy.file.write_text(proxy.text.replace("compute_endpoint", "image_endpoint"))
    assert await proxy.provider._names.image("debian:13") == image
    assert unquote(proxy.paths[0]).startswith("/v2/images?name=eq:debian:13&")


async def test_a_refusal_to_make_our_group_names_the_permission_and_the_way_round(proxy):
    """As Neutron answers when its policy lets a member list groups, and make none."""
    refusal = {"type": "PolicyNotAuthorized", "message": "rule:create_security_group is disallowed"}
    proxy.answer = {"text": '{"security_groups": []}'}
    proxy.by_method["POST"] = {"status": 403, "text": json.dumps({"NeutronError": refusal})}
    proxy.file.write_text(proxy.text.replace("compute_endpoint", "network_endpoint"))
    with pytest.raises(Misconfigured, match=r'permission create_security_group .*\["default"\]'):
        await proxy.provider._groups.ensure(())


async def test_a_network_with_no_port_security_is_refused_until_the_config_accepts_it(proxy):
    image = {"id": "1", "name": "debian", "status": "active", "created_at": ""}
    flavor = {"id": "2", "name": "small", "vcpus": 1, "ram": 128, "disk": 1}
    network = {"id": "3", "name": "builds", "port_security_enabled": False}
    found = {"images": [image], "flavors": [flavor], "networks": [network]}
    proxy.answer = {"text": json.dumps(found)}
    override = proxy.text.splitlines(keepends=True)[-1]
    others = (override.replace("compute", service) for service in ("image", "network"))
    proxy.file.write_text(proxy.text + "".join(others))
    with pytest.raises(Misconfigured, match=r'"builds" has no port security.*\["default"\]'):
        await proxy.provider.catalog("small")
    accepting = proxy.harness.with_keys(security_groups=["default"])
    assert (await accepting.catalog("small")).default.name == "small"


def test_a_further_volume_that_nova_makes_goes_with_its_server(tmp_path):
    made = {"source_type": "blank", "destination_type": "volume", "volume_size": 9}
    lent = {"source_type": "volume", "destination_type": "volume", "uuid": "a"}
    disks = [made, made | {"delete_on_termination": False}, lent]
    harness = OpenStackHarness(tmp_path, {})
    provider = harness.with_keys(create_options={"block_device_mapping_v2": disks})
    body = provider._blueprint("small").server(harness.request(provider), Ids("a", (), ()), "b", "")
    sent = body["server"]["block_device_mapping_v2"]
    assert [disk.get("delete_on_termination") for disk in sent] == [True, False, None]


async def test_a_clouds_file_reads_the_same_however_it_was_saved(proxy):
    proxy.file.write_bytes(f"\n{proxy.text}\n".replace("\n", "\r\n").encode("utf-8-sig"))
    assert await proxy.provider.list() == ()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("clouds:\n  test:\n    password: hunter2: b\n", "not valid YAML at line 3"),
        ("clouds: [hunter2]\n", "not laid out as a clouds.yaml"),
        ("clouds: \xff", "not UTF-8 text"),
        ("", "has no clouds"),
        ("clouds: {a: {}, b: {}}", "set `cloud` to one of those in .*: a, b"),
        ("clouds: {a: {auth: {password: hunter2}}}", "cannot log in"),
    ],
)
async def test_a_clouds_file_that_is_wrong_is_named_without_its_secrets(proxy, text, problem):
    proxy.file.write_text(text, "latin-1")
    with pytest.raises(Misconfigured, match=problem) as raised:
        await proxy.provider.list()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "power"),
    [
        ({"status": "MIGRATING"}, Power.RUNNING),
        ({"status": "UNKNOWN"}, Power.RUNNING),
        ({"status": "ERROR", "OS-EXT-STS:power_state": 1}, Power.RUNNING),
        ({"status": "ERROR", "OS-SRV-USG:launched_at": "2024-01-01"}, Power.STOPPED),
        ({"status": "ACTIVE", "OS-EXT-STS:task_state": "deleting"}, Power.DELETING),
    ],
)
def test_a_server_that_may_have_a_job_is_running(server, power):
    assert sighting({"id": "1", **server}).power is power


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("https://v2.example.org/compute/", "https://v2.example.org/compute/v2.1"),
        ("https://example.org:8774/v2/abc", "https://example.org:8774/v2.1/abc"),
    ],
)
def test_an_endpoint_of_the_catalog_is_given_the_version_that_we_speak(given, used):
    assert versioned(given, "v2.1") == used


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"volume_size": 40}, "whole GiB"),
        ({"microversion": 2.9}, "in quotes"),
        ({"create_options": {"max_count": 2}}, "a machine is one server"),
        ({"create_options": {"metadata": {"hostler-owner": "x"}}}, "are reserved"),
        ({"create_options": {"block_device_mapping_v2": ["a"]}}, "a list of tables"),
        ({"auth_url": "https://example.org"}, "but not both"),
        ({"volume_type": "ssd"}, "needs `volume_size`"),
        ({"flavor": None}, "set `flavor`"),
        ({"user_data": f"#!{random.Random(1).randbytes(50_000).hex()}"}, "and 49149 fit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_keys_that_cannot_work_are_refused_with_no_call(tmp_path, keys, problem):
    harness = OpenStackHarness(tmp_path, {})
    with pytest.raises((ValidationError, Misconfigured), match=problem):
        provider = harness.with_keys(**keys)
        provider.validate(harness.request(provider))


async def test_the_site_follows_the_clouds_file(proxy):
    before = await proxy.provider.locate()
    proxy.file.write_text(CLOUDS.format(url="http://127.0.0.1:1") + "    region_name: west\n")
    after = await proxy.harness.provider().locate()
    assert after.items() - before.items() == {
        ("region", "west"),
        ("compute endpoint", "http://127.0.0.1:1/v2.1"),
    }
