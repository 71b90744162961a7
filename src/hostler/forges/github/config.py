"""The config keys of a GitHub forge, and the URLs that follow from them."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import Field, SecretStr, field_validator, model_validator

from hostler.forges.act.config import Digest
from hostler.forges.port import ForgeConfig
from hostler.settings import Secret, Settings, Url

# Runners run only on Linux. Digests for macOS are accepted, and never used.
Platform = Literal["linux-x64", "linux-arm64", "linux-arm", "osx-x64", "osx-arm64"]
Name = Annotated[str, Field(min_length=1, max_length=256)]

_OWNER = r"[A-Za-z0-9][\w-]{0,99}"
REPO = re.compile(rf"{_OWNER}/(?!\.\.?$)[\w.-]{{1,100}}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Scope:
    """A parsed `scope`: a repository, an organisation or an enterprise."""

    kind: str  # repo, org or enterprise
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, name = (part.strip() for part in text.partition(":"))
        kind = kind.lower()
        if kind == "repo" and REPO.fullmatch(name):
            return cls(kind, name)
        if kind in ("org", "enterprise") and re.fullmatch(_OWNER, name, re.ASCII):
            return cls(kind, name)
        raise ValueError('must be "repo:OWNER/NAME", "org:NAME" or "enterprise:SLUG"')

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"

    @property
    def path(self) -> str:
        return f"/{self.kind}s/{self.name}"

    @property
    def page(self) -> str:
        """Return the scope's path on the web site, as against `path` in the API."""
        return self.path if self.kind == "enterprise" else f"/{self.name}"

    def holds(self, repo: str, enterprise: str) -> bool:
        """Return whether a repository, which belongs to this enterprise, is in the scope."""
        whose = {"repo": repo, "org": repo.partition("/")[0], "enterprise": enterprise}
        return whose[self.kind].lower() == self.name.lower()


class GitHubPool(Settings):
    runner_group: Name | None = None
    """The runner group of this pool's runners. Default: the forge's `runner_group`."""
    scale_set: Name | None = None
    """The name of this pool's scale set. Default: `server.name` and the pool's name, as in
    `hostler-small`."""


class GitHubConfig(ForgeConfig):
    url: Url = "https://github.com"
    """The address of github.com, `https://NAME.ghe.com` or an Enterprise Server, with no path."""
    token: Secret | None = None
    """A personal access token. Set either this, or `app_id` and `private_key`. None of them reaches
    a machine."""
    app_id: int | Name | None = None
    """The id or the client id of a GitHub App."""
    private_key: Secret | None = None
    """The App's RSA private key, such as `"file:app.pem"`."""
    installation_id: int | None = Field(default=None, gt=0)
    """The id of the App's installation. Leave it out, and hostler also finds the App after it has
    been installed again. Default: found from `scope`."""
    mode: Literal["scale_set", "webhook"] | None = None
    """How hostler learns of jobs: `"scale_set"` or `"webhook"`. Default: `"webhook"` if
    `webhook_secret` is set, else `"scale_set"`."""
    runner_group: Name | None = None
    """The name of the runner group that runners join. A repository has no groups. Default: the
    default group."""
    runner_version: str | None = None
    """The runner release that a machine downloads if its image has none. Set `runner_sha256` with
    it. Default: GitHub's current release."""
    runner_mirror: Url | None = None
    """Where to download the runner. It must serve
    `vVERSION/actions-runner-PLATFORM-VERSION.tar.gz`. Default: GitHub's releases."""
    runner_sha256: dict[Platform, Digest] = Field(default_factory=dict)
    """The SHA-256 of the runner's download: one digest for `linux-x64`, or a table with keys such
    as `linux-x64`, `linux-arm64` and `linux-arm`. Default: GitHub's digest."""

    @field_validator("url")
    @classmethod
    def _web_address(cls, url: str) -> str:
        if urlsplit(url).path not in ("", "/api/v3"):
            raise ValueError("must be the server alone; the organisation or repository is `scope`")
        return bare_url(url)

    @field_validator("scope")
    @classmethod
    def _known_scope(cls, scope: str) -> str:
        return str(Scope.parse(scope))

    @field_validator("private_key")
    @classmethod
    def _usable_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None:
            signing_key(key)
        return key

    @field_validator("runner_version")
    @classmethod
    def _release(cls, version: str | None) -> str | None:
        if version is not None and not re.fullmatch(r"[vV]?([0-9]{1,5}\.){2}[0-9]{1,5}", version):
            raise ValueError('must be a release number, such as "2.336.0"')
        return version and version.lstrip("vV")

    @field_validator("runner_sha256", mode="before")
    @classmethod
    def _one_digest(cls, value: object) -> object:
        return {"linux-x64": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        app = (self.app_id, self.private_key, self.installation_id)
        if self.token is not None and any(key is not None for key in app):
            raise ValueError("set `token`, or an App's `app_id` and `private_key`, but not both")
        if self.token is None and (self.app_id is None or self.private_key is None):
            raise ValueError("set `token`, or an App's `app_id` and `private_key`")
        if self.runner_group and self.where.kind == "repo":
            raise ValueError("a repository has no runner groups; remove `runner_group`")
        if not self.scale_sets and not self.webhook_secret and self.where.kind == "enterprise":
            raise ValueError("an enterprise cannot be polled; set `webhook_secret`, or drop `mode`")
        for key in ("allow", "deny", "max_per_owner", "max_per_repo"):
            if self.scale_sets and getattr(self, key):
                raise ValueError(
                    f"a scale set's demand names no repository, so it cannot apply `{key}`; "
                    'set mode = "webhook", or limit the runner group to some repositories'
                )
        if bool(self.runner_version) != bool(self.runner_sha256):
            raise ValueError("`runner_version` and `runner_sha256` go together")
        if self.runner_url:
            raise ValueError("GitHub tells each runner its own address; remove `runner_url`")
        return self

    @property
    def where(self) -> Scope:
        return Scope.parse(self.scope)

    @property
    def scale_sets(self) -> bool:
        return self.mode == "scale_set" if self.mode else self.webhook_secret is None

    @property
    def hosted(self) -> bool:
        return is_hosted(self.url)

    @property
    def api_url(self) -> str:
        return api_url(self.url)

    @property
    def runner_addresses(self) -> tuple[str, ...]:
        """Return a URL on each host that every runner calls, as far as those are known."""
        if not self.hosted:
            return (f"{self.url}/_services/pipelines/_apis/health",)
        if not self.url.endswith("://github.com"):
            return (f"{self.api_url}/",)
        services = ("broker", "pipelines", "results-receiver", "vstoken")
        actions = (f"https://{service}.actions.githubusercontent.com/" for service in services)
        return (f"{self.api_url}/", "https://codeload.github.com/", *actions)


def bare_url(url: str) -> str:
    """Return the server's web address in the form that GitHub itself uses."""
    parts = urlsplit(url)
    host = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
    host = re.sub(r"^(api|www)\.(?=github\.com$|.+\.ghe\.com$)", "", host)
    return f"{parts.scheme}://{host}"


def is_hosted(url: str) -> bool:
    """Return whether GitHub runs the server, which is so for all but Enterprise Server."""
    return url.endswith(("://github.com", ".ghe.com"))


def api_url(url: str) -> str:
    return url.replace("://", "://api.", 1) if is_hosted(url) else f"{url}/api/v3"


@lru_cache(maxsize=16)  # checking an RSA key takes a tenth of a second
def signing_key(key: SecretStr) -> RSAPrivateKey:
    # An environment variable often has its line breaks spelled out.
    pem = key.get_secret_value().replace("\\n", "\n").encode()
    try:
        loaded = load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        loaded = None
    if not isinstance(loaded, RSAPrivateKey):
        raise ValueError('must be the RSA key that GitHub made for the App, as in "file:app.pem"')
    return loaded
