"""What hostler tells systemd, and asks of it, when it runs as a service."""

import os
import socket
from contextlib import suppress


def announce_ready() -> None:
    """Let `systemctl start` return. Until then, a failed start makes that command fail."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)


def is_journal(descriptor: int) -> bool:
    """Whether the journal reads this stream, and so takes a priority at the start of each line."""
    stream = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
