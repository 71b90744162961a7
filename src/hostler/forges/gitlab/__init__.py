"""The adapter for GitLab. Start with `forge.py`.

GitLab lists jobs only by project, so hostler polls the scope's projects in turn, and a webhook only
makes it poll one sooner. GitLab has no ephemeral runners, so hostler creates a runner for each job,
runs `gitlab-runner run-single`, and deletes the runner afterwards.

- `poller.py`, `projects.py`, `jobs.py`: find the projects and their jobs.
- `labels.py`: tags, untagged jobs and protected refs, as labels.
- `cache_scopes.py`: which cache entries a job may use.
- `registrations.py`: create, read, pause and delete runners.
- `launch.py`, `program.py` and `sh/`: fetch and supervise the runner program.
- `runner_config.py`, `executor.py`, `variables.py`, `toml_script.py`: its config.toml.
- `api.py`, `rate_limits.py`, `wire.py`: the REST API.
- `check.py`, `advice.py`, `history.py`, `webhook_setup.py`: the port's other methods.
"""

from hostler.forges.gitlab.forge import GitLab

__all__ = ["GitLab"]
