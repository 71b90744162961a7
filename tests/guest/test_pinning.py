"""Real guests that call over TLS: whom they obey, and whom they refuse."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

import pytest

from hostler.config.certificates import server_context
from hostler.config.own_certificate import OwnCertificate
from hostler.core.events import GuestSeen
from hostler.guest import boot
from hostler.guest.machine_profile import MachineProfile, Network
from tests.guest.world import SECRET
from tests.server.ports import PrivateCa
from tests.support import until

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("box", ["dash"], indirect=True)]

OWN, ANOTHERS = OwnCertificate(SECRET), OwnCertificate(b"another installation's secret")


class Front:
    """Ends TLS with `context`, which a test may change, and passes all on to the hub."""

    def __init__(self, server, context):
        self.server, self.context, self.heard, self.writers = server, context, b"", []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with suppress(OSError):
            if not self.context:
                writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                self.heard += await reader.read()
                raise ConnectionError
            await writer.start_tls(self.context)
            back, forth = await asyncio.open_connection("127.0.0.1", self.server.port)
            await asyncio.gather(self._pump(reader, forth), self._pump(back, writer))
        writer.close()

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                self.heard += data
                writer.write(data)
        writer.close()

    def hang_up(self):
        for writer in self.writers:
            writer.close()


@asynccontextmanager
async def booted(box, server, context, **options):
    front = Front(server, context)
    async with await asyncio.start_server(front.serve, "127.0.0.1", 0) as listener:
        front.url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        token = server.hub.boot_token("m1")
        front.script = boot.calling_home("m1", front.url, token, "", pin=OWN.pin, **options)
        box.boot(front.script)
        try:
            yield front
        finally:
            await box.power_off()
            front.hang_up()


@pytest.fixture
def ca(tmp_path):
    return PrivateCa(tmp_path)


def signed_by(ca, name="127.0.0.1"):
    return server_context(*map(type(ca.file), ca.issue(name).values()))


def trusting(ca):
    return MachineProfile(network=Network(ca_bundle=ca.file.read_text()))


def shows(box, words):
    return until(lambda: words in box.console.read_text(), words)


@pytest.mark.parametrize("impostor", ["another hostler", "another name", "no TLS"])
async def test_a_machine_takes_no_guest_from_an_impostor(box, server, ca, impostor):
    context = {"another hostler": ANOTHERS.context, "another name": signed_by(ca, "x.invalid")}
    async with booted(box, server, context.get(impostor), profile=trusting(ca)) as front:
        cause = f"refusing {front.url}/guest/v1: its certificate is not hostler's"
        await shows(box, cause if impostor in context else "curl: (35)")
        assert b"guest.sh" not in front.heard
        assert (box.dir / "state/guest.sh").read_text() == ""
        front.context = OWN.context
        await server.home.hears(GuestSeen)


async def test_a_guest_that_met_the_pinned_key_talks_to_no_other(box, server, ca):
    async with booted(box, server, OWN.context, profile=trusting(ca)) as front:
        await server.home.hears(GuestSeen)
        front.context = signed_by(ca)
        front.hang_up()
        await until(lambda: not server.polls_held)
        front.heard = b""
        server.start_runner("exit 3")
        await shows(box, "public key does not match pinned public key")
        assert front.heard == b""
        front.context = OWN.context
        assert (await server.home.hears_exit()).exit_code == 3


async def test_behind_a_proxy_that_a_ca_vouches_for_it_goes_on_checking(box, server, ca):
    """Also after a reboot, which runs the boot script again."""
    async with booted(box, server, signed_by(ca), profile=trusting(ca)) as front:
        await server.home.hears(GuestSeen)
        assert box.console.read_text() == ""
        await box.power_off()
        front.context = ANOTHERS.context
        box.boot(front.script)
        await shows(box, "curl: (60)")
        front.context = signed_by(ca)  # renewed
        server.start_runner("exit 3")
        assert (await server.home.hears_exit()).exit_code == 3


async def test_tls_1_2_is_enough_for_the_pinned_key(box, server):
    context = OwnCertificate(SECRET).context
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    async with booted(box, server, context):
        await server.home.hears(GuestSeen)
