"""The forge port, and its adapters for GitHub, GitLab, Gitea and Forgejo.

An adapter translates between one forge's API and the values in `hostler.core.reports`. It reports
jobs and runners, registers and removes runners when told to, and writes the script that starts the
runner program. The core makes every scaling decision.

Read `port.py` first: it states the whole contract. `gitlab/forge.py` is the shortest adapter.
`act/` holds what `gitea/` and `forgejo/` share.

Helpers for adapters:

- `webhook_verification.py`: verify a webhook's signature, and parse it.
- `repo_reads.py`: read many repositories, so that a failing one holds up no other.
- `repo_runners.py`: list runners that are registered with one repository of a wider scope.
- `inference.py`: job ends that are inferred, and not stated by the forge.
- `scope_name.py`: follow a scope that has been renamed.
- `history.py`: collect past jobs for `hostler trace export`.
- `advice.py`: warnings about a setup that works, but badly.
"""
