"""The fields that hostler reads of Hetzner Cloud's replies."""

import ipaddress
from datetime import datetime
from typing import Any

from pydantic import (
    AliasPath,
    BaseModel,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from hostler.core.reports import Power

# Any other, such as "migrating" or "unknown", may be the state of a server with a job on it.
_POWERS = {
    "initializing": Power.STARTING,
    "starting": Power.STARTING,
    "off": Power.STOPPED,
    "deleting": Power.DELETING,
}


class Error(BaseModel):
    code: str
    message: str = ""
    details: Any = None

    @property
    def sold_out(self) -> bool:
        # The second is what a type that is out of stock for long gives, as `invalid_input`.
        codes = ("resource_unavailable", "placement_error")
        return self.code in codes or "unsupported location for server type" in self.message

    def __str__(self) -> str:
        details = self.details if isinstance(self.details, dict) else {}
        parts = [*(details.get("limits") or ()), *(details.get("fields") or ())]
        names = ", ".join(str(part.get("name")) for part in parts if isinstance(part, dict))
        return f"{self.code}: {self.message}" + (f" ({names})" if names else "")


class Refusal(BaseModel):
    error: Error


class Page(BaseModel):
    next_page: int | None = Field(
        None, validation_alias=AliasPath("meta", "pagination", "next_page")
    )


class Action(BaseModel):
    id: int
    command: str
    status: str  # "running", "success" or "error"
    error: Error | None = None


class Named(BaseModel):
    id: int
    name: str


class Location(Named):
    network_zone: str


class Network(Named):
    zone: str | None = Field(None, validation_alias=AliasPath("subnets", 0, "network_zone"))


class Rule(BaseModel):
    direction: str
    protocol: str
    port: str | None = None
    source_ips: list[str] = []


class Firewall(Named):
    rules: list[Rule]


class Offer(BaseModel):
    name: str  # of the location
    available: bool = True  # in stock, as far as Hetzner knows
    withdrawn_at: datetime | None = Field(
        None, validation_alias=AliasPath("deprecation", "unavailable_after")
    )


class Price(BaseModel):
    location: str = ""
    hourly: float | None = Field(None, validation_alias=AliasPath("price_hourly", "net"))


class ServerType(Named):
    architecture: str
    cores: int
    memory: float  # in GB, like `disk`
    disk: float
    locations: list[Offer]
    prices: list[Price] = []

    @field_validator("prices", mode="wrap")
    @classmethod
    def _if_readable(cls, prices: object, parse: ValidatorFunctionWrapHandler) -> Any:
        """Drop prices that cannot be read, since a server can be made without them."""
        try:
            return parse(prices)
        except ValidationError:
            return []


class Image(BaseModel):
    id: int
    name: str | None
    description: str
    architecture: str
    status: str
    disk_size: float
    created: datetime
    labels: dict[str, str] = {}


class Server(BaseModel):
    id: int
    status: str
    labels: dict[str, str]
    architecture: str = Field("x86", validation_alias=AliasPath("server_type", "architecture"))
    ipv4: str | None = Field(None, validation_alias=AliasPath("public_net", "ipv4", "ip"))
    ipv6: str | None = Field(None, validation_alias=AliasPath("public_net", "ipv6", "ip"))
    private: str | None = Field(None, validation_alias=AliasPath("private_net", 0, "ip"))

    @property
    def power(self) -> Power:
        return _POWERS.get(self.status, Power.RUNNING)

    def address(self, prefer_private: bool) -> str | None:
        # A server is given a /64, and its image takes the first address.
        ipv6 = self.ipv6 and str(ipaddress.ip_network(self.ipv6, strict=False)[1])
        public = self.ipv4 or ipv6
        return (self.private or public) if prefer_private else (public or self.private)


class Created(BaseModel):
    server: Named
    action: Action
    next_actions: list[Action] | None = None


class Begun(BaseModel):
    action: Action
    image: Image | None = None  # of `create_image`
