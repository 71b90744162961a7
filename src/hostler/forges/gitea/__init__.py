"""The adapter for Gitea 1.25 and later. Most of it is shared with Forgejo, in `../act/`.

- `forge.py`: the port. It polls the job list, and takes `workflow_job` webhooks.
- `launch.py` and `before_fetch.sh`: start the runner, and stop it only between two fetches.
- `wire.py`: the API's JSON.
- `history.py`, `webhook_setup.py`: export past jobs, and install the webhook.
"""

from hostler.forges.gitea.forge import Gitea

__all__ = ["Gitea"]
