"""The adapter for GitHub: github.com, ghe.com and Enterprise Server. Start with `forge.py`.

Each job gets one just-in-time runner. Jobs are found in one of two modes.

With scale sets, GitHub pushes a count of waiting jobs for each pool:

- `service.py`, `scale_sets.py`, `session.py`, `messages.py`: the Actions service's API.
- `listener.py`, `waiting_jobs.py`: long-poll one set, and count its waiting jobs.
- `pool_sets.py`, `old_sets.py`, `set_records.py`: make, delete and remember the sets.

With webhooks, polling makes up for lost deliveries:

- `poller.py`: one poll, which uses `scan.py` and `missed_webhooks.py`.

In both modes:

- `client.py`, `auth.py`, `rate_limits.py`, `payloads.py`: the REST API.
- `jobs.py`: read, cancel and re-run jobs.
- `registry.py`, `set_registry.py`, `repo_registry.py`: register and remove runners.
- `launch.py`, `releases.py` and the shell files: choose, fetch and supervise the runner.
"""

from hostler.forges.github.forge import GitHub

__all__ = ["GitHub"]
