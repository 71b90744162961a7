"""Fake forges and runner programs, each written from the real one's spec or source.

They are real HTTP servers, with switches for the faults and quirks of the real ones. They import
nothing from the adapters, so that a test does not repeat an adapter's mistake. The real runner
programs can take their jobs.

- `gitea.py`, `forgejo.py`: built on `act_server.py`. `act_runner.py` is their runner.
- `github/`, `gitlab/`: each has a server and a runner.
- `git.py`, `artifacts.py`: repositories and artifacts for real jobs.
"""
