"""The config keys and the scopes that Gitea and Forgejo share."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from hostler.forges.port import ForgeConfig
from hostler.settings import Secret, Settings, Url

_NAME = r"(?!\.+(?:/|$))[A-Za-z0-9_.-]{1,100}"
_SCOPES = {"instance": "", "user": f"({_NAME})?", "org": _NAME, "repo": f"{_NAME}/{_NAME}"}

# The runner's own keys that must stay as we set them, and what to use instead.
_RESERVED = {
    ("runner", "labels"): "set the pool's `labels`",
    ("runner", "capacity"): "set the pool's `slots`",
    ("runner", "file"): "hostler registers each runner",
    ("runner", "shutdown_timeout"): "set the pool's `max_job_time`",
    ("server", "connections"): "set `runner_url`",
}


@dataclass(frozen=True, slots=True)
class Scope:
    """A parsed `scope`: the instance, a user, an organisation or a repository."""

    kind: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> "Scope":
        kind, _, name = (part.strip() for part in text.partition(":"))
        kind = kind.lower()
        if kind not in _SCOPES or not re.fullmatch(_SCOPES[kind], name):
            raise ValueError('must be "instance", "org:NAME", "user" or "repo:OWNER/NAME"')
        return cls(kind, name)

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else self.kind

    @property
    def route(self) -> str:
        """Return the API path under which the scope's runners and jobs are."""
        routes = {"instance": "/admin", "user": "/user", "org": f"/orgs/{self.name}"}
        return "/api/v1" + routes.get(self.kind, f"/repos/{self.name}")

    @property
    def permission(self) -> str:
        """Describe the token that this scope needs, for error messages."""
        return {
            "instance": "a site administrator's token with write:admin",
            "user": "a token with write:user",
            "org": f"a token of an owner of {self.name}, with write:organization",
            "repo": f"a token of the owner of {self.name}, with write:repository",
        }[self.kind]


def is_repo(name: str) -> bool:
    return re.fullmatch(_SCOPES["repo"], name) is not None


def _checked_runner_config(config: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for section, keys in config.items():
        if not isinstance(keys, dict):
            raise ValueError(f"{section} must be a table, as in the runner's own config file")
        for key in keys:
            if remedy := _RESERVED.get((section, key)):
                raise ValueError(f"{section}.{key} cannot be changed here: {remedy}")
    return config


def _digest(value: Any) -> str:
    text = str(value).strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise ValueError("must be a SHA-256 digest of 64 hexadecimal digits")
    return text


Platform = Literal["linux-amd64", "linux-arm64"]  # as in a release's file names
RunnerConfig = Annotated[dict[str, JsonValue], AfterValidator(_checked_runner_config)]
Digest = Annotated[str, BeforeValidator(_digest)]


class ActConfig(ForgeConfig):
    token: Secret
    """The access token for the forge's API. It never reaches a machine."""
    runner_version: str
    runner_mirror: Url
    runner_sha256: dict[Platform, Digest] = Field(default_factory=dict)
    """The SHA-256 of the runner's download for each platform:
    `{ linux-amd64 = "...", linux-arm64 = "..." }`. Default: read from the mirror."""
    runner_config: RunnerConfig = Field(default_factory=dict, repr=False)
    """Settings that are merged into the runner's own `config.yaml`."""

    @field_validator("scope")
    @classmethod
    def _scope(cls, text: str) -> str:
        return str(Scope.parse(text))

    @field_validator("url", "runner_url")
    @classmethod
    def _root_url(cls, url: str | None) -> str | None:
        return url and url.removesuffix("/api/v1")

    @field_validator("runner_version")
    @classmethod
    def _version(cls, text: str) -> str:
        if not (match := re.fullmatch(r"[vV]?([0-9]{1,4}(\.[0-9]{1,4}){2})", text.strip())):
            raise ValueError('must be a release number of three parts, such as "3.3.0"')
        return match[1]


class ActPoolOptions(Settings):
    runner_config: RunnerConfig = Field(default_factory=dict, repr=False)
    """Settings for the runner's `config.yaml`, merged over the forge's `runner_config`."""
    cache_server: Url | None = None
    """The URL of a cache server that you run, for this pool's jobs."""
    cache_secret: Secret | None = None
    """The secret that `cache_server` shares with runners."""

    @model_validator(mode="after")
    def _whole_cache(self) -> Self:
        if bool(self.cache_server) != bool(self.cache_secret):
            raise ValueError("`cache_server` and `cache_secret` go together")
        return self


def version_of(text: str) -> tuple[int, ...]:
    """Return the leading numbers of a version, or () for one such as "development"."""
    match = re.match(r"v?([0-9]{1,6}(\.[0-9]{1,6})+)", text)
    return tuple(map(int, match[1].split("."))) if match else ()
