"""The keys of [forges.NAME] and [pools.NAME.forge.NAME] for GitLab."""

import re
from typing import Any, Literal

from pydantic import Field, TypeAdapter, ValidationError, ValidationInfo, field_validator

from hostler.forges.port import ForgeConfig
from hostler.settings import Secret, Settings, Url
from hostler.util.http_client import first_reason

USUAL_IMAGE = "ghcr.io/catthehacker/ubuntu:act-24.04"

_PATH = re.compile(r"\w[\w.-]{0,254}(/[\w.][\w.-]{0,254}){0,21}", re.ASCII)
_SECRET_KEYS = ("accesskey", "secretkey", "sessiontoken", "privatekey", "accountkey")
_MAX_DEPTH = 4


class GitLabConfig(ForgeConfig):
    token: Secret
    """A personal, group or project access token with the scope `api`. It never reaches a
    machine."""
    # Half of what GitLab allows one user for job lists.
    requests_per_minute: float = Field(default=300, ge=1)
    """The request rate that polling keeps to. Other requests count towards it, but do not wait."""
    runner_version: str = "19.3.0"
    """The version of gitlab-runner that a machine downloads if its image has none."""
    runner_mirror: Url = "https://gitlab-runner-downloads.s3.amazonaws.com"
    """Where to download the runner. It must serve `vVERSION/binaries/gitlab-runner-linux-ARCH`."""
    runner_sha256: dict[Literal["x64", "arm64"], str] = Field(default_factory=dict)
    """The SHA-256 of the runner's download: one digest, or `{ x64 = "...", arm64 = "..." }`.
    Default: read from the mirror."""

    @field_validator("scope")
    @classmethod
    def _known_scope(cls, text: str) -> str:
        kind, _, path = text.partition(":")
        kind, path = kind.strip().lower(), path.strip().strip("/")
        if kind == "instance" and not path:
            return kind
        if kind == "org":
            raise ValueError('GitLab has groups: write "group:PATH"')
        if kind in ("project", "repo"):
            kind, path = "project", path.removesuffix(".git")
        sound = _PATH.fullmatch(path) and not {".", ".."} & set(path.split("/"))
        if sound and (kind == "group" or (kind == "project" and ("/" in path or path.isdigit()))):
            return f"{kind}:{path}"
        raise ValueError('must be "project:GROUP/NAME", "group:PATH" or "instance"')

    @field_validator("url", "runner_url")
    @classmethod
    def _root_url(cls, url: str | None) -> str | None:
        return url and url.removesuffix("/api/v4")

    @field_validator("runner_version")
    @classmethod
    def _exact_version(cls, text: str) -> str:
        if not (match := re.fullmatch(r"[vV]?(\d+\.\d+\.\d+)", text.strip())):
            raise ValueError('must be a whole version, such as "19.3.0"')
        return match[1]

    @field_validator("runner_sha256", mode="before")
    @classmethod
    def _digests(cls, value: object) -> object:
        given = value if isinstance(value, dict) else dict.fromkeys(("x64", "arm64"), value)
        digests = {cpu: str(v).strip().lower().removeprefix("sha256:") for cpu, v in given.items()}
        if not all(re.fullmatch(r"[0-9a-f]{64}", digest) for digest in digests.values()):
            raise ValueError("must be a SHA-256 digest of 64 hex digits, or a table of them")
        return digests

    @property
    def scope_kind(self) -> str:
        return self.scope.partition(":")[0]

    @property
    def scope_path(self) -> str:
        return self.scope.partition(":")[2]


class GitLabPoolOptions(Settings):
    run_untagged: bool = False
    """Also take jobs that have no tags."""
    protected: bool = False
    """Take only jobs of protected branches and tags."""
    executor: Literal["shell", "docker"] | None = None
    """The executor of gitlab-runner: `"docker"` or `"shell"`. Default: `"docker"` if the pool has
    `docker = "runner"`, else `"shell"`."""
    image: str | None = None
    """The Docker executor's image for jobs that name none. Default: the machines' `image` if you
    set one and the pool has `docker = "runner"`, else `ghcr.io/catthehacker/ubuntu:act-24.04`."""
    docker: dict[str, Any] = Field(default_factory=dict)
    """Passed to gitlab-runner as its `[runners.docker]` table."""
    cache: dict[str, Any] = Field(default_factory=dict)
    """Passed to gitlab-runner as its `[runners.cache]` table, in place of the pool's `cache`.
    `Shared` defaults to `true`."""

    @field_validator("docker", "cache")
    @classmethod
    def _passable(cls, table: dict[str, Any], info: ValidationInfo) -> object:
        return _passed_on(table, (), info)

    @field_validator("docker")
    @classmethod
    def _extensible(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Lower-case the keys, as gitlab-runner ignores case, and check those that we add to."""
        table = {key.lower(): value for key, value in table.items()}
        for key in ("volumes", "extra_hosts"):
            if not isinstance(table.get(key, []), list):
                raise ValueError(f"{key} must be a list")
        if not isinstance(table.get("container_labels", {}), dict):
            raise ValueError("container_labels must be a table")
        return table


def _passed_on(value: object, keys: tuple[str, ...], info: ValidationInfo) -> object:
    """Return a value for gitlab-runner's own config, with the secrets in it resolved."""
    place = ".".join(keys)
    if len(keys) > _MAX_DEPTH:
        raise ValueError(f"{place} is nested too deeply")
    if keys and keys[-1].lower() in _SECRET_KEYS:
        try:
            return TypeAdapter(Secret).validate_python(value, context=info.context)
        except ValidationError as error:
            why = first_reason(error)
            raise ValueError(f"{place}: {why}") from None
    if isinstance(value, dict):
        return {str(k): _passed_on(v, (*keys, str(k)), info) for k, v in value.items()}
    if isinstance(value, list):
        return [_passed_on(item, (*keys, str(n)), info) for n, item in enumerate(value)]
    if not isinstance(value, str | int):
        raise ValueError(f"{place} must be text, a whole number, true, false, a list or a table")
    return value
