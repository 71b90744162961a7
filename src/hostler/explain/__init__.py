"""Answer "why?" about a job, lease, machine or pool, for `hostler why`, `status` and the dashboard.

This package only reads. Facts about the present come from `core.queries`, and facts about the past
from the recorded decisions. It adds the words: a `Cause`, a summary, and advice on what to change.

Read `answer.py` for the result, then `why.py`, which finds the subject and passes it to `jobs.py`,
`leases.py`, `machines.py` or `pools.py`. `queued.py` explains a job that still waits, with
`pool_blockers.py`, `problem_advice.py` and `labels.py`. `past.py` and `waits.py` explain a wait
that is over, `downtime.py` the part of it in which hostler was not running, and `holders.py` who
held a cap. `job_page.py` has what a job's own author may see.
"""
