"""The adapter for Forgejo 15 and later. Most of it is shared with Gitea, in `../act/`.

Forgejo sends no webhook for a job, and its jobs do not name their runners. But a runner can be tied
to one job by the job's handle.

- `forge.py`: the port.
- `launch.py`: start `forgejo-runner one-job`.
- `wire.py`: the API's JSON.
- `history.py`: export past jobs.
"""

from hostler.forges.forgejo.forge import Forgejo

__all__ = ["Forgejo"]
