"""The Hetzner provider's keys."""

import re
from typing import Any, ClassVar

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
    """Up to 20 locations, in order of preference. Default: those of one network zone, the ones
    with stock first. It is the zone of `networks`, or else the first that sells the server type."""
    shape_types: Names = Field(default=("*",), exclude=True)
    """The server types that shapes may get besides the pool's own, such as `["ccx*", "cax21"]`.
    Default: all."""
    ssh_keys: Names = ()
    """Names or ids of SSH keys in the project. With none, hostler adds a key `NAME-no-login` whose
    private half it does not keep, so that Hetzner sets and mails no root password."""
    networks: Names = ()
    """Names or ids of private networks. Hetzner's firewalls do not filter these, so their members
    can reach every port."""
    firewalls: Names = ()
    """Names or ids of firewalls. Default: a firewall that hostler makes."""
    metadata_for_jobs: bool = False
    """Let jobs use the metadata service, which serves the boot data."""
    placement_group: Names = Field(default=(), max_length=1)
    """The name or id of a placement group."""
    ipv4: bool = True
    """Give each server a public IPv4 address. With neither this nor `ipv6`, set `networks` and give
    them a route out."""
    ipv6: bool = True
    """Give each server a public IPv6 address."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Further labels for servers. Keys that begin with `hostler/` are reserved."""
    user_data: UserData | None = Field(default=None, repr=False)
    """Your own cloud-init data, or `"file:PATH"`. hostler adds its boot script beside it."""
    create_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Any other field of `POST /servers`, passed on unchanged."""
    # A change in an excluded key replaces no machine.
    private_address: bool = Field(default=False, exclude=True)
    """Lease API: give callers the server's private address."""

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
    api_has_prices: ClassVar[bool] = True

    token: Secret
    """A project's API token with Read & Write permission."""
    endpoint: Url = "https://api.hetzner.cloud/v1"
    """The API's URL, including `/v1`."""
    image: str | None = Field(default=None, min_length=1, coerce_numbers_to_str=True)
    """The image for pools that set no `image`: a name, an id, a snapshot's description, or a label
    selector such as `"role=ci"`. Of several matches, hostler takes the newest finished one for the
    server type's architecture."""
    server_types: Names = Field(default=(), max_length=20)
    """Up to 20 server types in order of preference, for pools that set no `size`. A pool's `size`
    may also list several, with commas."""
    rebuild: bool = Field(default=True, exclude=True)
    """Rebuild a used server as a clean machine while its hour is paid for. With `false`, hostler
    deletes it."""
