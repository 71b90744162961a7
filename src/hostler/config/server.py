"""The [server] table."""

from pathlib import Path
from typing import Annotated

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
    read_only: bool = False
    pools: Words | None = None  # None: every pool

    @field_validator("pools")
    @classmethod
    def _not_empty(cls, pools: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if pools == ():
            raise ValueError("is empty; leave it out to allow every pool")
        return pools


class ServerConfig(Settings):
    listen: Listen = f"127.0.0.1:{DEFAULT_PORT}"
    hooks_listen: Listen | None = None  # None: at `listen`
    guest_listen: Listen | None = None
    api_listen: Listen | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    trusted_proxies: Networks = ()
    url: Url | None = None
    plain_http: bool = False  # allows an http:// url beyond loopback
    state: str = Field(default="hostler.db", validate_default=True, repr=False)
    state_key: Annotated[Secret, AfterValidator(_is_a_key)] | None = None
    data_dir: Path = Field(default=Path(), validate_default=True)
    peer_url: Url | None = None
    token: ApiToken | None = None
    tokens: dict[str, TokenConfig] = Field(default_factory=dict)
    name: InstallationName = "hostler"
    history: Duration = Field(default=30 * 86400.0, gt=0)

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
