"""The three passes that turn queued jobs into leases and machines. `core/planner.py` runs them.

1. `match.py` matches queued jobs to pools and their runners, and opens a lease for each job that
   has no runner. `admission.py` picks the pool for each new lease, and `bipartite.py` has the
   algorithm.
2. `place.py` puts waiting leases on free slots.
3. `scale_up.py` creates machines for the leases that still wait and for the warm target.
   `scale_down.py` deletes idle machines.

The other modules are for pools that compete. `fairness.py` orders them at a shared cap,
`runner_cap.py` keeps their line at a forge's `max_runners`, and `scope.py` says which of them a
pass must plan. `yielding.py` frees capacity for the one that is first, and `dedication.py` does the
same among repositories. `advertising.py` and `allotment.py` tell GitHub's scale sets how many jobs
to send.

`blockers.py` says why a pool keeps someone waiting.
"""
