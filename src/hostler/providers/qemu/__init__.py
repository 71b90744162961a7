"""The QEMU provider: virtual machines on hostler's own host, with no daemon and no root.

A machine is a directory and two processes: QEMU, and a firewall that sees every packet that the
machine sends. Nothing is kept in hostler's memory, so machines outlive it.

- `provider.py`: the provider port. Start here.
- `config.py`: its keys.
- `machine.py`: one machine's files and processes.
- `command.py`: QEMU's command line.
- `firewall.py`: the program that keeps a machine from this host's other services.
- `images.py`, `download.py`: the disk images that machines are overlays of.
- `host.py`: what this host can run.
"""

from hostler.providers.qemu.provider import Qemu

__all__ = ["Qemu"]
