"""Every scaling decision. The core has no I/O, no clock and no randomness.

It works in steps. The runtime hands it events (`events.py`), and the handlers update what it
believes. Then it plans: it reviews each record that has changed, and runs three passes, match,
place and scale. A step yields the changed records, the decisions with their reasons, and actions
(`actions.py`). The runtime commits the first two, carries out the actions, and returns each result
or error as another event. The same events always give the same steps, which is what the simulator
relies on.

The core plans from the jobs that it believes are queued, never from a count of events, so lost or
repeated webhooks do no harm. It wakes on an event or on its next deadline, and a step's work
follows what has changed, not the size of the fleet.

Each layer imports only those below it:

- `engine.py`, `dispatch.py`, `planner.py`: one step. Start here.
- `queries/`: the read-only interface for all code outside the core.
- `handlers/`: what each event means.
- `scaling/`: the passes that match jobs, place leases, and scale up and down.
- `lifecycle/`: the next move of one machine, runner, lease or job.
- `warm/`: how much spare capacity to keep, with the forecast.
- `accounting/`: capacity counts, shared caps, subpools, indexes, backoffs, budgets and quotas.
- `model/`: the records, their state machines, and the reasons.
- `spec.py`, `reports.py`, `events.py`, `actions.py`: the values that go in and out.
- `shapes.py`, `sizes.py`: what a label asks for, and the machines that fit it.
"""
