"""The GARM provider's keys."""

from typing import Any, Literal

from pydantic import Field, field_validator

from hostler.providers.port import ProviderConfig
from hostler.settings import Duration, FilePath, Settings

_ROLES = ("iam_instance_profile", "service_accounts")  # of the AWS and GCP executables


class InstanceOptions(Settings):
    """What the provider sets for all its instances, and a pool may set for its own."""

    arch: Literal["amd64", "arm64", "arm"] = "amd64"
    """`"amd64"`, `"arm64"` or `"arm"`."""
    extra_specs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """GARM's extra specs, passed on unchanged, except that hostler sets `runner_install_template`.
    A pool's are merged over the provider's by key."""
    ssh_keys: tuple[str, ...] = ()
    """Public SSH keys for the user `runner`."""
    metadata_for_jobs: bool | None = None
    """Let jobs use the cloud's metadata service. If the provider's `extra_specs` have
    `iam_instance_profile` or `service_accounts`, each pool must set this, and `false` leaves them
    out. Default: `true` if the pool's own `extra_specs` name a role, else not set."""

    @property
    def roles(self) -> list[str]:
        """Return the keys of `extra_specs` that give an instance a cloud role."""
        return [key for key in _ROLES if self.extra_specs.get(key)]

    @field_validator("arch", mode="before")
    @classmethod
    def _any_spelling(cls, arch: object) -> object:
        spellings = {"x64": "amd64", "x86_64": "amd64", "aarch64": "arm64"}
        return spellings.get(str(arch).strip().lower(), arch)

    @field_validator("extra_specs")
    @classmethod
    def _leaves_ours_alone(cls, specs: dict[str, Any]) -> dict[str, Any]:
        if any(key.lower() == "runner_install_template" for key in specs):
            raise ValueError(
                "cannot set runner_install_template, which starts hostler's guest; "
                "use pre_install_scripts"
            )
        return specs


class GarmConfig(ProviderConfig, InstanceOptions):
    executable: FilePath
    """The path of the GARM provider executable."""
    config_file: FilePath
    """The path of the executable's own config file, which hostler passes to it."""
    image: str | None = None
    """The image for pools that set no `image`, as the executable names it. Every pool needs one."""
    flavor: str | None = None
    """The flavor for pools that set no `size`. Every pool needs one."""
    environment_variables: tuple[str, ...] = ()
    """Prefixes of the variables in hostler's environment that the executable gets, such as
    `["AWS_"]`. Besides those it gets only `PATH` and the proxy variables."""
    timeout: Duration = Field(default=600.0, gt=0)
    """The time limit of one create or delete. A list gets at most two minutes."""
