"""Bookkeeping for the layers above: what exists, what is free, and what is held back.

Nothing here decides to create or remove anything. `mutations.py` moves a record to its next state,
and brings the counts and the indexes up to date in the same call, so they cannot drift apart.

- `capacity.py` counts machines and slots. Read it first.
- `removal.py` finds the machines that may go.
- `indexes.py` files leases, runners and jobs.
- `routing.py` says which pools fit a job, and `subpools.py` gives each shape its part of one.
- `backlog.py` counts the jobs that have no runner or lease.
- `caps.py` counts against the caps that are shared, in machines, CPUs and memory.
- `memory_floors.py` remembers the jobs that have outgrown their memory.
- `backoff.py`, `budget.py` and `quotas.py` hold back failing, costly and over-quota work.
- `runner_headroom.py` combines those limits for one more runner.
- `provider_choice.py` picks the provider for a pool's next machine.
- `claims.py` keeps a job that has just started from being counted twice.
"""
