"""Build QEMU's command line. Its relative paths are files in the machine's directory."""

from hostler.providers.qemu import host
from hostler.providers.qemu.config import MIB, QemuConfig

DISK, SEED, CONSOLE = "disk.qcow2", "seed.iso", "console.log"
MONITOR, CLOCK = "monitor", "clock"  # QEMU reads NAME.in, and writes NAME.out
CLOCK_PORT = "/dev/virtio-ports/hostler.clock"  # where the machine reads CLOCK


def for_machine(config: QemuConfig) -> list[str]:
    """Return the part that stays the same when a suspended machine is started again."""
    own = host.architecture()
    options = [
        ("-accel", config.accelerator),
        ("-cpu", "host" if config.accelerator == "kvm" else own.emulated_cpu),
        ("-smp", str(config.cpus)),
        ("-m", f"{config.memory // MIB}M"),
        ("-display", "none"),
        ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"),
        ("-smbios", "type=1,serial=ds=nocloud"),  # so that cloud-init asks no metadata service
        # A machine does not outlive a crash of the host, so its writes need not reach the disk.
        # If the host's disk is full, a write fails. By default QEMU would pause for good.
        ("-drive", f"file={DISK},format=qcow2,if=virtio,cache=unsafe,discard=unmap,werror=report"),
        ("-drive", f"file={SEED},format=raw,if=virtio,readonly=on"),
        ("-netdev", "user,id=net,ipv6=off"),
        ("-device", "virtio-net-pci,netdev=net,romfile="),
        ("-device", "virtio-rng-pci"),
        ("-chardev", f"file,id=console,path={CONSOLE},append=on"),
        ("-serial", "chardev:console"),
        ("-chardev", f"pipe,id=monitor,path={MONITOR}"),
        ("-mon", "monitor"),
        ("-chardev", f"pipe,id=clock,path={CLOCK}"),
        ("-device", "virtio-serial-pci"),
        ("-device", f"virtserialport,chardev=clock,name={CLOCK_PORT.rpartition('/')[2]}"),
    ]
    if config.kernel:
        options += [("-kernel", str(config.kernel)), ("-append", _kernel_line(config, own))]
        options += [("-initrd", str(config.initrd))] if config.initrd else []
    elif firmware := config.firmware or own.firmware:
        options += [("-bios", str(firmware))]
    fixed = [own.program, "-nodefaults", "-no-user-config", "-no-reboot", *own.board]
    return fixed + [word for option in options for word in option]


def through_firewall(sent: int, passed: int, refusals: int) -> list[str]:
    """Return the part that diverts the machine's packets. The arguments are sockets' descriptors.

    A packet goes on only if it comes back, so a machine whose firewall has died has no network.
    """
    sockets = {"sent": sent, "passed": passed, "refusals": refusals}
    words = [w for name, fd in sockets.items() for w in ("-chardev", f"socket,id={name},fd={fd}")]
    return [
        *words,
        *("-object", "filter-redirector,id=out,netdev=net,queue=rx,outdev=sent,indev=passed"),
        *("-object", "filter-redirector,id=back,netdev=net,queue=tx,indev=refusals"),
    ]


def _kernel_line(config: QemuConfig, own: host.Architecture) -> str:
    line = f"root=/dev/vda rw console={own.console} panic=-1"
    # An emulated processor does not speculate, so the defences against that only cost time.
    return line if config.accelerator == "kvm" else f"{line} mitigations=off"
