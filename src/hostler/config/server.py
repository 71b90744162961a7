"""The model of the [server] table."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from hostler.config.values import (
    DEFAULT_PORT,
    InstallationName,
    Listen,
    Networks,
    split_listen,
)
from hostler.settings import (
    Duration,
    FilePath,
    Secret,
    Settings,
    Url,
    Words,
    is_reference,
    resolve_path,
    resolve_secret,
)
from hostler.store import locations
from hostler.store.files import StateFiles
from hostler.store.keys import Key


def _fits_a_header(token: SecretStr) -> SecretStr:
    if not all("!" <= c <= "~" for c in token.get_secret_value()):
        raise ValueError("must be ASCII with no spaces, since it is sent in a header")
    return token


def _is_a_key(key: SecretStr) -> SecretStr:
    Key.parse(key.get_secret_value())
    return key


ApiToken = Annotated[Secret, AfterValidator(_fits_a_header)]


class TokenConfig(Settings):
    token: ApiToken
    """What the caller sends in the header `Authorization: Bearer TOKEN`."""
    read_only: bool = False
    """The token may read, but cannot take leases or act on pools and machines."""
    pools: Words | None = None
    """The only pools that the token may use. Such a token cannot use routes that belong to no pool,
    such as `/metrics`. Default: every pool and route."""

    @field_validator("pools")
    @classmethod
    def _not_empty(cls, pools: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if pools == ():
            raise ValueError("is empty; leave it out to allow every pool")
        return pools


class ServerConfig(Settings):
    listen: Listen = f"127.0.0.1:{DEFAULT_PORT}"
    """The address and port that hostler listens on. `":8470"` means every IPv4 address, and port 0
    picks a free port."""
    hooks_listen: Listen | None = None
    """A separate address for forges' webhooks. Default: the value of `listen`."""
    guest_listen: Listen | None = None
    """A separate address for the connections from machines. Default: the value of `listen`."""
    api_listen: Listen | None = None
    """A separate address for the API, the dashboard and `/metrics`. Default: the value of
    `listen`."""
    tls_cert: FilePath | None = None
    """The path of a PEM certificate chain. With it, every address serves only HTTPS. hostler picks
    up a renewed file within a second. Default: a certificate that hostler makes."""
    tls_key: FilePath | None = None
    """The path of the private key for `tls_cert`."""
    trusted_proxies: Networks = ()
    """The addresses or ranges of reverse proxies whose `X-Forwarded-For` header hostler
    believes."""
    url: Url | None = None
    """The URL at which machines connect to hostler. `https://` works without `tls_cert`. With no
    `url` here or on the provider, machines are agentless: each boots with one runner and never
    connects."""
    public_url: Url | Literal[False] | None = None
    """The URL at which developers' browsers reach hostler, for the link in each job's log. `false`
    puts no link there. Default: `url` or `listen`, if a browser can reach that address."""
    plain_http: bool = False
    """Allow `http://` beyond loopback in `url`, `peer_url` and a provider's `url`. Runners'
    credentials and the commands for machines then travel unencrypted. An image that has only
    busybox `wget` needs this."""
    state: str = Field(default="hostler.db", validate_default=True, repr=False)
    """Where hostler keeps its state: the path of an SQLite file, or a `postgresql://` URL. Like a
    secret, it may be `env:NAME` or `file:PATH`."""
    state_key: Annotated[Secret, AfterValidator(_is_a_key)] | None = None
    """The state's encryption key, as 64 hexadecimal digits. PostgreSQL requires it. Default:
    generated, in a file beside the SQLite state."""
    data_dir: Path = Field(default=Path(), validate_default=True)
    """The directory for failure reports, caches and local machines. Default: the SQLite file's path
    plus `-data`; with PostgreSQL, `hostler.db-data` beside the config."""
    peer_url: Url | None = None
    """The URL at which other replicas reach this one. Only for a state in PostgreSQL. Default:
    worked out from `listen`."""
    token: ApiToken | None = None
    """The API token that may do everything. Default: derived from the state's key."""
    tokens: dict[str, TokenConfig] = Field(default_factory=dict)
    """Further API tokens by name, each in a table `[server.tokens.NAME]`."""
    name: InstallationName = "hostler"
    """The prefix of the name of every machine and runner. Up to 30 letters, digits and hyphens,
    starting with a letter."""
    history: Duration = Field(default=30 * 86400.0, gt=0)
    """How long hostler keeps its decisions, and its records of ended jobs and machines."""

    @field_validator("state")
    @classmethod
    def _absolute(cls, location: str, info: ValidationInfo) -> str:
        if is_reference(location):
            location = resolve_secret(location, info).get_secret_value()
        if reason := locations.refusal(location := location.strip()):
            raise ValueError(reason)
        return location if locations.is_postgres(location) else str(resolve_path(location, info))

    @field_validator("data_dir", mode="before")
    @classmethod
    def _beside_the_state(cls, value: object, info: ValidationInfo) -> Path:
        if value != Path():
            return resolve_path(value, info)
        state = info.data.get("state")
        if state is None or locations.is_postgres(state):
            state = resolve_path("hostler.db", info)
        return StateFiles.at(state).data_dir

    @property
    def key(self) -> Key | None:
        return Key.parse(self.state_key.get_secret_value()) if self.state_key else None

    @property
    def host(self) -> str:
        return split_listen(self.listen)[0]

    @property
    def port(self) -> int:
        return split_listen(self.listen)[1]

    @property
    def api_address(self) -> tuple[str, int]:
        return split_listen(self.api_listen or self.listen)
