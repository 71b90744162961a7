"""A stand-in GitLab server and `gitlab-runner run-single`, from GitLab's docs and source."""

from hostler.testing.fakes.gitlab.server import GitLabStandIn, install_runner

__all__ = ["GitLabStandIn", "install_runner"]
