"""What the user has said in place of a config, and the names of the tables that it goes in."""

from dataclasses import dataclass

from hostler.starting.draft import Key

FORGE, PROVIDER, POOL = "main", "box", "small"


@dataclass(frozen=True, slots=True)
class Answers:
    forge: str  # the address of any of its pages
    token: str  # as it goes in the config
    labels: tuple[str, ...]  # none: the forge's usual ones
    provider: str
    max_machines: int
    scope: str | None = None
    image: str | None = None
    listen: str | None = None
    docker: str | None = None
    settings: tuple[tuple[Key, object], ...] = ()

    def setting(self, *key: str) -> object:
        return dict(self.settings).get(key)

    def text(self, *key: str) -> str | None:
        return str(value) if (value := self.setting(*key)) else None

    def sets(self, *key: str) -> bool:
        """Whether a setting names this key, or one in its table."""
        return any(given[: len(key)] == key for given, _ in self.settings)
