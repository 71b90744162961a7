"""The next move of one machine, runner, lease or job.

When a record changes or its timer runs out, the planner calls its module's `review`. That looks at
the record's state, and either moves it on, asks for one call, or sets a timer. Every passing state
has a deadline. A review is safe to repeat, so after a restart the unfinished work follows from the
stored states alone.

- Machines: `machines.py`, then `draining.py`, `drift.py` and `missing_machines.py`. An idle machine
  is deleted by `scaling/scale_down.py`, not here.
- Runners: `runners.py` while they start and work, `runner_retirement.py` if they get no job, then
  `runner_exits.py` and `runner_cleanup.py`.
- Jobs: `jobs.py` and `job_states.py`. The special cases are `unassigned_jobs.py`,
  `undelivered_jobs.py`, `job_stops.py` and `overlapping_forges.py`.
- Callers' leases: `leases.py`.
- Reads: `polling.py`, `poll_pace.py` and `job_refresh.py` say when, and `orphans.py` removes what
  they find with no record.
"""
