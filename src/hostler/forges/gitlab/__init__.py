"""GitLab: polled projects, and one `gitlab-runner run-single` for each job."""

from hostler.forges.gitlab.forge import GitLab

__all__ = ["GitLab"]
