"""The Hetzner provider's keys."""

import re
from typing import Any

from pydantic import Field, field_validator

from hostler.providers.access import AccessOptions
from hostler.providers.checking import passable
from hostler.providers.cloud_init import UserData
from hostler.providers.clouds import Names
from hostler.providers.port import ProviderConfig
from hostler.settings import Secret, Url

OUR_LABELS = "hostler/"
_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_RESERVED = {
    "name": "a server is named after its machine",
    "server_type": "use `server_types`",
    "location": "use `locations`",
    "start_after_create": "a server that is off is deleted",
    **{key: f"use `{key}`" for key in ("image", "labels", "user_data")},
}


class ServerOptions(AccessOptions):
    """What the provider sets for all its servers, and a pool may set for its own."""

    locations: Names = Field(default=(), max_length=20)
    ssh_keys: Names = ()
    networks: Names = ()
    firewalls: Names = ()
    metadata_for_jobs: bool = False
    placement_group: Names = Field(default=(), max_length=1)
    ipv4: bool = True
    ipv6: bool = True
    labels: dict[str, str] = Field(default_factory=dict)
    user_data: UserData | None = Field(default=None, repr=False)
    create_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    # A change in an excluded key replaces no machine.
    private_address: bool = Field(default=False, exclude=True)

    @field_validator("labels")
    @classmethod
    def _valid_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        for key, value in labels.items():
            if key.lower().startswith((OUR_LABELS, "hetzner.cloud/")):
                raise ValueError(f'keys cannot begin with "{OUR_LABELS}" or "hetzner.cloud/"')
            sound_key = re.fullmatch(rf"([A-Za-z0-9.-]{{1,253}}/)?{_WORD}", key, re.ASCII)
            if not sound_key or not re.fullmatch(f"({_WORD})?", value, re.ASCII):
                raise ValueError(
                    f"{key[:63]!r} and its value must each be up to 63 letters and digits, "
                    'with "-", "_" or "." between them'
                )
        return labels

    @field_validator("create_options")
    @classmethod
    def _leaves_the_server_ours(cls, options: dict[str, Any]) -> dict[str, Any]:
        return passable(options, _RESERVED)


class HetznerConfig(ProviderConfig, ServerOptions):
    token: Secret
    endpoint: Url = "https://api.hetzner.cloud/v1"
    image: str | None = Field(default=None, min_length=1, coerce_numbers_to_str=True)
    server_types: Names = Field(default=(), max_length=20)
