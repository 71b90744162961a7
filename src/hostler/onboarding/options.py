"""The options that take the place of a config, and the names of the tables that they fill."""

from dataclasses import dataclass

from hostler.errors import ConfigError
from hostler.onboarding.config_builder import Key
from hostler.util.addresses import is_in_clear

FORGE, PROVIDER, POOL = "main", "box", "small"


@dataclass(frozen=True, slots=True)
class StartOptions:
    forge: str  # the address of any of its pages
    token: str  # as it goes in the config
    labels: tuple[str, ...]  # none: the forge's usual ones
    provider: str
    max_machines: int
    scope: str | None = None
    image: str | None = None
    listen: str | None = None
    docker: str | None = None
    plain_http: bool = False
    settings: tuple[tuple[Key, object], ...] = ()

    def setting(self, *key: str) -> object:
        return dict(self.settings).get(key)

    def text(self, *key: str) -> str | None:
        return str(value) if (value := self.setting(*key)) else None

    @property
    def allows_plain_forge(self) -> bool:
        return self.plain_http or self.setting("forges", FORGE, "plain_http") is True

    def sets(self, *key: str) -> bool:
        """Whether a setting names this key, or one in its table."""
        return any(given[: len(key)] == key for given, _ in self.settings)


def refuse_clear(forge: str, allowed: bool) -> None:
    if is_in_clear(forge) and not allowed:
        raise ConfigError(
            f"--forge: the token would cross the network to {forge} in clear; "
            "use https://, or add --plain-http"
        )
