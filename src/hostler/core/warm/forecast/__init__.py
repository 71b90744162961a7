"""Predict the jobs of the next few boot times, and decide how many spare slots they are worth.

Two predictions are added up. A run that is under way *announces* its later jobs, since it will
probably go on as earlier runs of its workflow did (`runs.py`, `stages.py`). So do its blocked jobs
while there are no such runs (`new_jobs.py`), and a workflow's schedule (`recurrences.py`). All
other jobs are the *background*, which follows the time of the week and recent activity
(`background.py`, `rhythm.py`, `blend.py`, `bursts.py`).

Each gives the chances of so many jobs within a *lead*, which is the time that a machine takes to be
ready. `odds.py` weighs those chances against the pool's `wait_cost` and the cost of an idle slot.
`run_shares.py` raises that price for the jobs that their run is waiting on.

Read `learning.py`, which the rest of the core calls, and then `forecaster.py`.
"""
