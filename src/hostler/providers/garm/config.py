"""The GARM provider's keys."""

from typing import Any, Literal

from pydantic import Field, field_validator

from hostler.providers.port import ProviderConfig
from hostler.settings import Duration, FilePath, Settings

_ROLES = ("iam_instance_profile", "service_accounts")  # of the AWS and GCP executables


class InstanceOptions(Settings):
    """What the provider sets for all its instances, and a pool may set for its own."""

    arch: Literal["amd64", "arm64", "arm"] = "amd64"
    extra_specs: dict[str, Any] = Field(default_factory=dict, repr=False)
    ssh_keys: tuple[str, ...] = ()
    metadata_for_jobs: bool | None = None

    @property
    def roles(self) -> list[str]:
        """The keys of `extra_specs` that give an instance a role."""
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
    config_file: FilePath
    image: str | None = None
    flavor: str | None = None
    environment_variables: tuple[str, ...] = ()  # prefixes of those passed on, as in GARM
    timeout: Duration = Field(default=600.0, gt=0)
