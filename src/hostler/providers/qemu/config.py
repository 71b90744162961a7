"""The QEMU provider's keys."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from hostler.providers.cloud_init import UserData
from hostler.providers.port import ProviderConfig
from hostler.settings import FilePath, Settings, Size, resolve_path

MIB, GIB = 1024**2, 1024**3
MIN_SIZE, MAX_CPUS = 128 * MIB, 255


def is_url(image: str) -> bool:
    return image.lower().startswith(("https://", "http://"))


def _image(text: str, info: ValidationInfo) -> str:
    return text if is_url(text := text.strip()) else str(resolve_path(text, info))


def _enough(size: int) -> int:
    if size < MIN_SIZE:
        raise ValueError('must be at least 128MiB; write a unit, as in "4g"')
    return size


class MachineOptions(Settings):
    """What the provider sets for all its machines, and a pool may set for its own."""

    cpus: int = Field(default=2, ge=1, le=MAX_CPUS)
    """How many virtual CPUs a machine has."""
    memory: Annotated[Size, AfterValidator(_enough)] = Field(default="4g", validate_default=True)
    """A machine's memory."""
    disk: Annotated[Size, AfterValidator(_enough)] = Field(default="40g", validate_default=True)
    """The size of a machine's disk, or its image's if that is larger. Only what a machine writes
    takes space on the host."""
    kernel: FilePath | None = None
    """The path of a Linux kernel to boot directly, with `root=/dev/vda`, for an image that is one
    file system. Default: the image's own boot loader."""
    initrd: FilePath | None = None
    """The path of the initial RAM disk for `kernel`."""
    host_ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
    """TCP ports of this host that machines may connect to, besides hostler's own and those of the
    pool's forges, proxy and mirrors."""
    user_data: UserData = Field(default="", repr=False)
    """Your own cloud-init data, or `"file:PATH"`. It runs before hostler's boot script."""


class QemuConfig(ProviderConfig, MachineOptions):
    accelerator: Literal["kvm", "tcg"] = "kvm"
    """`"kvm"` runs machines on the host's processor. `"tcg"` emulates one, which needs no
    `/dev/kvm` and is about ten times slower."""
    image: Annotated[str, AfterValidator(_image)] | None = None
    """The path or URL of a disk image with cloud-init, for pools that set no `image`. Default:
    Debian 13's cloud image."""
    directory: FilePath | None = None
    """Where images and machines' disks are kept. Default: `qemu` in `server.data_dir`."""
    firmware: FilePath | None = None
    """The path of a UEFI firmware image. Default: a BIOS on x86-64, and Debian's
    `qemu-efi-aarch64` on arm64."""

    @model_validator(mode="after")
    def _initrd_has_a_kernel(self) -> Self:
        if self.initrd and not self.kernel:
            raise ValueError("`initrd` needs `kernel`")
        return self
