"""Register runners with one repository of an organisation.

Such a runner is in no runner group, so it would also serve a repository that the organisation's
default group shuts out. Those repositories are refused here, unless the config names them.
"""

from hostler.adapters import PoolView
from hostler.errors import Misconfigured
from hostler.forges.github import payloads
from hostler.forges.github.auth import Api
from hostler.forges.github.config import REPO
from hostler.forges.github.registry import RestRegistry


class RepoRegistry(RestRegistry):
    def __init__(self, api: Api, repo: str) -> None:
        super().__init__(api)
        if not REPO.fullmatch(repo):
            raise Misconfigured(f"{repo[:100]!r} cannot be a repository on GitHub")
        self._repo = repo
        self.path = f"/repos/{repo}/actions/runners"

    async def register(self, name: str, pool: PoolView) -> payloads.JitConfig:
        if self._repo.lower() not in (*pool.repos, *self.api.config.allow):
            await self._check_default_group(pool)
        return await super().register(name, pool)

    async def _check_default_group(self, pool: PoolView) -> None:
        api = self.api
        pages = await api.pages(f"{api.scope.path}/actions/runner-groups", payloads.Groups)
        for group in (group for page in pages for group in page.runner_groups if group.default):
            limit = ""
            if group.visibility == "selected" or group.restricted_to_workflows:
                limit = "admits only some repositories or workflows"
            elif not group.allows_public_repositories:
                private = (await api.get(f"/repos/{self._repo}", payloads.Repo)).private
                limit = "" if private else "refuses public repositories"
            if limit:
                raise Misconfigured(
                    f'the runner group "{group.name}" of {api.scope} {limit}; to serve '
                    f'{self._repo} even so, add "{self._repo}" to pools.{pool.name}.repos'
                )
