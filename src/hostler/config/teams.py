"""The `[teams.NAME]` tables, by which `hostler report` groups repositories."""

from pydantic import field_validator

from hostler.settings import Repos, Settings


class TeamConfig(Settings):
    repos: Repos
    """The team's repositories or owners, such as `["acme/web-*", "labs"]`. A repository belongs to
    the first team in the file that matches it."""

    @field_validator("repos")
    @classmethod
    def _not_empty(cls, repos: tuple[str, ...]) -> tuple[str, ...]:
        if not repos:
            raise ValueError('is empty; name a repository or a pattern, such as "acme/web-*"')
        return repos
