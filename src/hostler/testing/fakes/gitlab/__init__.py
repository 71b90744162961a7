"""A fake GitLab server and `gitlab-runner run-single`, from GitLab's docs and source."""

from hostler.testing.fakes.gitlab.server import FakeGitLab, install_runner

__all__ = ["FakeGitLab", "install_runner"]
