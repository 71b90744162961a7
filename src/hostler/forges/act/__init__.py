"""What the adapters for Gitea and Forgejo share. Both forges' runners descend from `act_runner`.

hostler polls the scope's job list, and registers one ephemeral runner for each job. It also speaks
the runner protocol itself, with a runner's own credentials, to cordon that runner and to fail a job
whose machine has died.

- `forge.py`: the shared half of the port. Start here.
- `rpc.py`: the runner protocol.
- `running_jobs.py`: keeps track of jobs that still run, though the job list lacks them.
- `runner_setup.py`, `program.py` and the shell files: configure, fetch and supervise the runner.
- `config.py`, `labels.py`: config keys, scopes and the syntax of labels.
- `paging.py`, `name_cache.py`, `history.py`: long lists, names for ids, and past jobs.
"""
