"""An operator's shell, with real guests."""

import asyncio
import sys
from contextlib import closing, suppress

import psutil
import pytest

from hostler.core.events import GuestFailed
from hostler.errors import Refused
from hostler.guest.shells import MAX_SHELLS, Window
from tests.guest.world import waits_for
from tests.support import until

pytestmark = pytest.mark.slow


class Screen:
    def __init__(self, execution):
        self.execution, self.text = execution, ""
        self.reading = asyncio.create_task(self._read())

    async def _read(self):
        async for _, data in self.execution.output():
            self.text += data.decode(errors="replace")

    async def type(self, keys, then):
        start = len(self.text)
        await self.execution.write(keys.encode())
        await until(lambda: then in self.text[start:], f"{then!r} on the screen", 60)


async def test_a_shell_has_a_real_terminal_and_leaves_the_job_beside_it_alone(guest, server):
    server.start_runner(f'echo up >"$OUT/up"; {waits_for("end")}; exit 7')
    await guest.file("up")
    with closing(server.hub.open_shell("m1")) as shell:
        assert await shell.can_have_terminal()
        screen = Screen(shell.run([], Window("vt100", 31, 97), prompts=True))
        await screen.type("echo $TERM $(stty size)\r", "vt100 31 97")
        assert "echo $TERM" in screen.text and "\ufffd" not in screen.text
        await shell.resize(40, 120)
        await screen.type("stty size\r", "40 120")
        await screen.type("sh -c 'echo as$0; exec sleep 600' leep\r", "asleep")
        await screen.type("\x03", "^C")
        await screen.type("echo code $?\r", "code 130")
        await screen.execution.write(b"sleep 601 & exit 5\r")
        assert await screen.execution.wait() == 5
        await screen.reading
    await until(lambda: not list(guest.dir.glob("work/s.*")), "its directory to go")
    for process in guest.processes():
        with suppress(psutil.NoSuchProcess):  # the guest's own come and go
            assert process.cmdline() != ["sleep", "601"]
    guest.touch("end")
    assert (await server.home.hears_exit()).exit_code == 7


@pytest.mark.parametrize("box", ["busybox"], indirect=True)
@pytest.mark.parametrize("has_python", [True, False])
async def test_python_can_make_the_terminal_and_with_nothing_a_shell_still_reads_lines(
    guest, server, has_python
):
    (guest.sh.parent / "telnetd").unlink()
    if has_python:
        (guest.sh.parent / "python3").symlink_to(sys.executable)
    with closing(server.hub.open_shell("m1")) as shell:
        window = Window("xterm", 24, 80) if has_python else None
        screen = Screen(shell.run([], window, prompts=True))
        await screen.type("tty; echo o''ver\n", "over")
        assert ("/dev/pts/" in screen.text) == has_python
        await screen.execution.write(b"exit 4\n")
        assert await screen.execution.wait() == 4
        await screen.reading


@pytest.mark.parametrize("box", ["dash"], indirect=True)
async def test_a_machine_that_could_not_be_made_ready_can_be_entered_but_starts_no_runner(
    box, server
):
    server.home.script = "exit 100"
    box.call_home(server)
    await server.home.hears(GuestFailed)
    shells = [server.hub.open_shell("m1") for _ in range(MAX_SHELLS)]
    screens = [Screen(shell.run(["cat"], None, prompts=False)) for shell in shells]
    server.start_runner('touch "$OUT/started"')
    await screens[-1].type("inside", "inside")
    assert not (box.out / "started").exists()
    with pytest.raises(Refused, match="limited to 4 shells"):
        server.hub.open_shell("m1")
    for screen in screens:
        screen.reading.cancel()
