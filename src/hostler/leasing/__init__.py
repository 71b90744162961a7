"""The lease API for programs: borrow a slot on a machine, and run commands in it.

Read `pool.py` first. Its `Pool` is what a program calls. It works through a `LeaseBackend`
(`port.py`), of which there are two: `remote.py` calls a running hostler over HTTP, for `client.py`,
and `runtime/lease_service.py` calls the core in this process, for `hostler.Scaler`.

- `values.py`, `refusals.py`: the types and the errors that both backends use.
- `renewal.py`: renews leases in the background.
- `streams.py`, `remote_command.py`: a command's streams over a WebSocket. `ssh.py`: over SSH.
- `gitlab_job.py`: gitlab-runner's custom executor, built on `Pool`.

Nothing here imports the runtime, so a client loads quickly.
"""
