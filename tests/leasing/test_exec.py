"""`hostler exec`, as a process."""

import signal
import subprocess

import pytest

from tests.e2e.harness import TOKEN, Hostler, processes_in
from tests.leasing.support import finished, site, spawn
from tests.support import until

pytestmark = pytest.mark.slow


@pytest.fixture
def scratch(tmp_path):
    """Where a hostler of the command's own keeps its state and its local machines."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def execute(scratch, *arguments, env=None, **options):
    env = {"TMPDIR": str(scratch), **(env or {})}
    return spawn("exec", *arguments, cwd=scratch.parent, env=env, **options)


def assert_nothing_is_left(scratch):
    assert list(scratch.iterdir()) == [] and processes_in(scratch) == []


@pytest.mark.parametrize("flags", [(), ("--pool", "small"), ("--local", "--pool", "small")])
async def test_with_no_config_nothing_runs_on_this_host_unasked(scratch, tmp_path, flags):
    code, _, said = await finished(execute(scratch, *flags, "--", "touch", f"{tmp_path}/ran"))
    assert code == 2 and "--local" in said and not (tmp_path / "ran").exists()


async def test_on_this_host_it_passes_streams_and_the_exit_code_and_no_secret(scratch):
    script = 'tr a-z A-Z; echo "$A $B ${SECRET-unset}" >&2; exit 3'
    process = execute(
        scratch, "--local", "-e", "A=a=1", "-e", "B", "--", "sh", "-c", script,
        env={"B": "b", "SECRET": "s"}, stdin=subprocess.PIPE,
    )  # fmt: skip
    assert await finished(process, b"hello\n") == (3, "HELLO\n", "a=1 b unset\n")
    assert_nothing_is_left(scratch)


async def test_with_n_it_leaves_its_input_for_the_loop_around_it(scratch, tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    with (tmp_path / "lines").open() as lines:
        process = execute(scratch, "--local", "-n", "--", "sh", "-c", "cat; echo end", stdin=lines)
        assert await finished(process) == (0, "end\n", "")
        assert lines.read() == "a\nb\n"


@pytest.mark.parametrize("moment", ["booting", "running"])
async def test_ctrl_c_leaves_nothing_behind(scratch, tmp_path, moment):
    place = site(tmp_path, provider={"boot_delay": 300 if moment == "booting" else 0})
    place.write()
    up = tmp_path / "up"
    process = execute(scratch, "--", "sh", "-c", f"sleep 300 & touch {up}; wait")
    await until(up.exists if moment == "running" else lambda: processes_in(scratch), moment)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGINT)
    assert await finished(process) == (130, "", "")
    assert_nothing_is_left(scratch)


async def test_a_reader_that_goes_away_ends_the_command(scratch):
    process = execute(scratch, "--local", "--", "yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    await until(lambda: process.poll() is not None)
    assert (process.returncode, process.stderr.read()) == (141, b"")
    assert_nothing_is_left(scratch)


async def test_it_uses_the_running_hostler_and_names_what_is_wrong(scratch, tmp_path):
    async with site(tmp_path, server={"token": None}, max_machines=1) as server:
        await server.start()
        assert await finished(execute(scratch, "echo", "-n", "hi")) == (0, "hi", "")
        assert len(await server.machines()) == 1
        remote = ("--url", server.url, "--pool", "small", "true")
        for arguments, env, code, cause in [
            (("--pool", "big", "true"), {}, 2, 'no pool "big"; there are: small'),
            (("--timeout", "soon", "true"), {}, 2, "must be a duration"),
            (("--timeout", "99d", "true"), {}, 2, "timeout must be"),
            (remote, {}, 125, "set HOSTLER_TOKEN"),
            (remote, {"HOSTLER_TOKEN": TOKEN}, 125, "API token"),
            (("--ssh", "true"), {}, 125, "offers no SSH"),
        ]:
            result = await finished(execute(scratch, *arguments, env=env))
            assert result[0] == code and cause in result[2] and "Traceback" not in result[2]
            assert "Warning" not in result[2]


async def test_it_runs_in_a_container(scratch, tmp_path, container_engine):
    providers = {"box": container_engine.provider_config()}
    Hostler(tmp_path, providers=providers, pools={"small": {}}).write()
    script = f"test -e {tmp_path} || echo apart"
    assert await finished(execute(scratch, "sh", "-c", script)) == (0, "apart\n", "")
    assert container_engine.containers() == []
