import errno
import os
import tracemalloc

import pytest

from hostler.runtime.logs import buffer as log_buffer
from hostler.runtime.logs.buffer import LogBuffer


def notice(lines):
    return b"dropped %d\n" % lines


@pytest.mark.parametrize("blocking", [True, False])
def test_an_unread_pipe_costs_bounded_memory_and_every_line_is_written_or_counted(
    monkeypatch, blocking
):
    monkeypatch.setattr(log_buffer, "MAX_BYTES", 2**18)
    reader, control_loop = os.pipe()
    os.set_blocking(control_loop, blocking)
    buffer, lines = LogBuffer(control_loop, notice), 2000
    tracemalloc.start()
    for number in range(lines):
        buffer.write(b"%10000d\n" % number)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21
    with os.fdopen(reader, "rb") as log:
        written = 0
        while not (line := log.readline()).startswith(b"dropped"):
            assert int(line) == written
            written += 1
        assert line == notice(lines - written)
        buffer.write(b"again\n")
        assert log.readline() == b"again\n"
    os.close(control_loop)


def test_lines_that_a_full_disk_refused_are_counted_once_it_has_room(tmp_path, monkeypatch):
    write, room = os.write, [6]

    def on_a_small_disk(descriptor, data):
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")
        room[0] -= (count := write(descriptor, data[: room[0]]))
        return count

    with (tmp_path / "log").open("wb") as file, monkeypatch.context() as patch:
        patch.setattr(os, "write", on_a_small_disk)
        buffer = LogBuffer(file.fileno(), notice)
        for line in (b"one\n", b"two\n", b"three\n"):
            buffer.write(line)
        room[0] = 100
        buffer.write(b"four\n")
    assert (tmp_path / "log").read_text() == "one\ntw\ndropped 2\nfour\n"
