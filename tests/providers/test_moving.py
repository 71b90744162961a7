"""A start or a reload that points a provider away from its machines."""

import json
import shutil
from contextlib import AsyncExitStack

import pytest
from aiohttp.test_utils import TestServer

from hostler.errors import ConfigError
from hostler.providers import local_host
from hostler.runtime.service import Runtime
from tests.providers.hetzner import fake
from tests.providers.moving import config, is_refused, leave_a_machine, starts, with_a_machine
from tests.providers.support import program
from tests.support import until

# Its config file names the directory that is its cloud.
GARM = """
cd "$(head -n 1 "$GARM_PROVIDER_CONFIG_FILE")" || exit 1
case $GARM_COMMAND in
CreateInstance) sed 's/^{"name": \\("[^"]*"\\).*/{"name": \\1, "status": "running"}/' | tee vm ;;
ListInstances) cat vm 2>/dev/null || echo null ;;
GetInstance) exit 30 ;;
esac
"""


@pytest.fixture
async def hetzner():
    """Two projects."""
    async with AsyncExitStack() as stack:
        projects = [fake.Project(), fake.Project()]
        for project in projects:
            server = await stack.enter_async_context(TestServer(project.app))
            project.keys = {"kind": "hetzner", "image": "debian-13", "server_types": "cx23"}
            project.keys |= {"token": fake.TOKEN, "endpoint": str(server.make_url("/v1"))}
        yield projects


async def test_another_server_name_is_refused_at_a_reload_and_at_a_start(hetzner, tmp_path):
    keys, words = hetzner[0].keys, 'server.name: it was "hostler" and is now "other"'
    async with with_a_machine(tmp_path, keys) as runtime:
        with pytest.raises(ConfigError, match=words):
            await runtime.reload(config(tmp_path, keys, name="other"))
    await is_refused(tmp_path, keys, words, name="other")
    await is_refused(tmp_path, {"kind": "local"}, 'kind was "hetzner" and is now "local"')


async def test_another_project_is_refused_until_the_old_one_is_given_up(hetzner, tmp_path):
    ours, other = hetzner
    async with with_a_machine(tmp_path, ours.keys) as runtime:
        with pytest.raises(ConfigError, match="show none of its machines"):
            await runtime.reload(config(tmp_path, other.keys))
    said = await is_refused(tmp_path, other.keys, "show none of its machines")
    await starts(tmp_path, other.keys | {"moved_from": said.split('"')[-2]})


async def test_a_new_token_for_the_same_project_is_taken(hetzner, tmp_path, monkeypatch):
    keys = hetzner[0].keys
    async with with_a_machine(tmp_path, keys) as runtime:
        monkeypatch.setattr(fake, "TOKEN", "the-second-token")
        await runtime.reload(config(tmp_path, keys | {"token": "the-second-token"}))
        assert "token" not in json.dumps([memo.value for memo in runtime.core.state.memos.values()])
    monkeypatch.setattr(fake, "TOKEN", "the-third-token")
    await starts(tmp_path, keys | {"token": "the-third-token"})


async def test_a_move_that_an_outage_hid_at_the_start_loses_no_machine(hetzner, tmp_path):
    ours, other = hetzner
    machine = await leave_a_machine(tmp_path, ours.keys)
    other.refusals["GET"].append("unavailable")
    async with Runtime.open(config(tmp_path, other.keys)) as runtime, runtime.running():
        state = runtime.core.state
        problem = await until(lambda: state.problems.get("machines/box"), "the refusal")
        assert "show none of its machines" in problem.message
        await runtime.reload(config(tmp_path, ours.keys))
        assert list(state.machines) == [machine.id]


@pytest.mark.slow
async def test_a_garm_config_file_that_points_elsewhere_is_caught_without_a_reload(tmp_path):
    for cloud in "ab":
        (tmp_path / cloud).mkdir()
    (file := tmp_path / "garm.toml").write_text(f"{tmp_path}/a\n")
    keys = {"kind": "garm", "image": "debian", "flavor": "small", "config_file": file}
    keys |= {"executable": str(program(tmp_path / "provider", GARM)), "poll": "50ms"}
    async with with_a_machine(tmp_path, keys) as runtime:
        file.write_text(f"{tmp_path}/b\n")
        problems = runtime.core.state.problems
        await until(lambda: "show none of" in repr(problems.get("machines/box")), "the refusal")
    await is_refused(tmp_path, keys, "show none of its machines")
    file.write_text(f"{tmp_path}/a\nanother key\n")
    await starts(tmp_path, keys)


@pytest.mark.slow
async def test_another_directory_is_refused_even_if_it_is_a_copy(tmp_path):
    keys = {"kind": "local", "directory": "first", "boot_delay": "10m"}
    machine = await leave_a_machine(tmp_path, keys)
    try:
        shutil.copytree(tmp_path / "first", tmp_path / "copy", symlinks=True)
        await is_refused(tmp_path, keys | {"directory": "copy"}, 'directory was ".*first"')
        (tmp_path / "link").symlink_to("first")
        await starts(tmp_path, keys | {"directory": "link"})
    finally:
        local_host.kill(tmp_path / "first/hostler/box" / machine.id)


@pytest.mark.slow
async def test_another_engine_is_refused_and_another_path_to_the_same_one_is_not(
    docker_engine, podman_engine, tmp_path
):
    for ours, other in ((docker_engine, podman_engine), (podman_engine, docker_engine)):
        (directory := tmp_path / ours.socket.stem).mkdir()
        machine = await leave_a_machine(directory, ours.provider_config())
        try:
            await is_refused(directory, other.provider_config(), "its engine was")
            (directory / "s").symlink_to(ours.socket)
            await starts(directory, ours.provider_config(host=f"unix://{directory}/s"))
        finally:
            ours.call("DELETE", f"/containers/{machine.id}?force=1")
