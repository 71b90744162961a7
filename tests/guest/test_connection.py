"""The real guest keeps one connection for its polls, whatever stands between it and hostler."""

import shutil
import signal
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from hostler.core.actions import PingGuest
from hostler.core.events import GuestLost, GuestSeen
from hostler.guest.machine_profile import MachineProfile, Network
from tests.guest.world import PATIENT, Server
from tests.server.ports import PrivateCa
from tests.services.nginx import running_nginx
from tests.support import free_port, runs, until

pytestmark = pytest.mark.slow


@pytest.fixture
def box(box):
    box.sh.with_name("curl").symlink_to(shutil.which("curl"))
    return box


@pytest.fixture
async def server():
    server = Server(tls=True)
    await server.start(replace(PATIENT, hold=0.1))
    yield server
    await server.stop()


def callers_of(port):
    connections = (c for c in psutil.net_connections() if c.status == psutil.CONN_ESTABLISHED)
    return {c.laddr.port for c in connections if c.raddr == ("127.0.0.1", port)}


def is_curl(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() == "curl"
    return False


async def obeys(server, times=3):
    for _ in range(times):
        server.home.events.clear()
        server.hub.ping(PingGuest("", "m1"))
        await server.home.hears(GuestSeen)


async def keeps_its_connection(server, port):
    await obeys(server)
    first, polls = callers_of(port), len(server.polls)
    await until(lambda: len(server.polls) > polls + 5, "polls that end with no order")
    await obeys(server)
    assert callers_of(port) == first and len(first) == 1


async def test_polls_and_orders_need_no_new_handshake(box, server):
    await box.ready(server)
    await keeps_its_connection(server, server.port)


async def test_nor_do_they_behind_nginx(box, server, tmp_path):
    ca, port = PrivateCa(tmp_path), free_port()
    profile = MachineProfile(network=Network(ca_bundle=ca.file.read_text()))
    server.url = f"https://127.0.0.1:{port}"
    with running_nginx(port, server.port, **ca.issue()):
        await box.ready(server, profile=profile)
        await keeps_its_connection(server, port)
        server.start_runner("exit 3")
        assert (await server.home.hears_exit()).exit_code == 3


async def test_a_job_cannot_read_the_results_of_the_polls(box, server):
    await box.ready(server)
    server.start_runner("ls -l /proc/$$/fd/; exit 3")
    said = (await server.home.hears_exit()).detail
    assert "/dev/null" in said and "results" not in said


async def test_a_guest_whose_curl_is_killed_starts_another_and_leaves_none_behind(box, server):
    await box.ready(server)
    for _ in range(3):
        await obeys(server, 1)
        for process in filter(is_curl, box.processes()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    await obeys(server)
    box.process.send_signal(signal.SIGINT)
    await box.exits()
    await until(lambda: not box.processes(), "the end of the guest's processes")


async def test_a_guest_ends_the_curl_that_a_killed_guest_left_behind(box, server):
    await box.ready(server)
    (left,) = (each for each in psutil.Process(box.process.pid).children() if is_curl(each))
    box.process.kill()
    await box.exits()
    await until(lambda: not server.polls_held, "the end of its poll")
    await box.ready(server)
    await obeys(server)
    await until(lambda: not runs(left.pid), "the end of the first curl")


async def test_a_proxy_that_refuses_chunked_requests_only_costs_a_retry(box, server):
    server.refuses_chunked = True
    await box.ready(server)
    await obeys(server)
    assert box.console.read_text() == "" and not server.home.all(GuestLost)


async def test_an_old_curl_is_started_for_each_poll(box, server):
    """Before 7.75, curl complains of the variables in which it is asked for its result."""
    curl = box.sh.with_name("curl")
    curl.unlink()
    curl.write_text(
        "#!/bin/sh\n"
        'for word; do shift; set -- "$@" "$(echo "$word" | sed s/exitcode/unheard_of/)"; done\n'
        f'exec {shutil.which("curl")} "$@"\n'
    )
    curl.chmod(0o755)
    await box.ready(server)
    await obeys(server)
    server.polls.clear()
    await obeys(server)
    assert set(server.polls) == {"sized"}
