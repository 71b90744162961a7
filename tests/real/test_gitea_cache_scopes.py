"""The adapter's test of cache scopes, on the newest Gitea."""

import pytest

from tests.forges.conftest import scene_of, stack
from tests.forges.test_gitea_cache_scopes import (
    test_no_tag_or_pull_request_passes_for_the_default_branch,
)
from tests.real import programs
from tests.services.gitea import running_gitea

__all__ = ["scene_of", "stack", "test_no_tag_or_pull_request_passes_for_the_default_branch"]


@pytest.fixture
def gitea():
    with running_gitea(binary=programs.gitea("1.27")) as server:
        yield server
