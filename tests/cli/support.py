"""Commands run in this process, which is quicker, and programs run on a real terminal."""

import asyncio
import fcntl
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

from click.testing import CliRunner

from hostler.cli import main
from tests.support import until


async def cli(hostler, *arguments):
    """For a command that only asks the running hostler."""
    words = ["-c", str(hostler.path), *arguments]
    return await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)


class Terminal:
    def __init__(self, *command, env=None, **options):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (40, 160))
        os.set_blocking(self._master, False)
        self.process = subprocess.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(slave)
        self._seen, self._mark = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            print(self.text)
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self):
        with suppress(OSError):
            while piece := os.read(self._master, 65536):
                self._seen += piece
        return self._seen.decode(errors="replace")

    async def shows(self, pattern):
        """Wait for output that is newer than the last match."""
        found = await until(lambda: re.compile(pattern).search(self.text, self._mark), pattern)
        self._mark = found.end()

    def type(self, keys):
        os.write(self._master, keys.encode())

    async def answer(self, question, line):
        await self.shows(f"{question}[^\n]*: ")
        self.type(f"{line}\n")

    async def exit_code(self):
        await until(lambda: self.text and self.process.poll() is not None, "it to exit")
        return self.process.returncode
