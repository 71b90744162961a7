"""Runs the core against real forges, providers and a database. The core decides; this obeys.

Everything that happens reaches the core as an event: a webhook, the answer to a poll, a guest's
report, an API call. `control_loop.py` hands the waiting events to the core, asks it to plan,
commits the changed records, and only then releases the planned actions. `executor.py` turns each
action into an adapter call (listed in `adapter_calls.py`) and posts the result as the next event.
It all runs on one asyncio loop, so the core's state needs no lock.

Read `service.py` first: its `Runtime` builds these parts and connects them. The others:

- `adapter_supervisor.py`: checks, watches and closes the adapters.
- `caches.py`: tells cache services what each runner may use, and hears their reports.
- `catalogs.py`: reads the sizes and prices that providers offer.
- `guests.py`, `metadata.py`: boot scripts, commands to guests, and closing cloud metadata.
- `lease_service.py`, `ssh_access.py`: the lease API inside the process.
- `leadership.py`: holds actions back while another replica may be the leader.
- `locator.py`: notices a provider that points at another region or account.
- `failures/`: saves the output and console of machines that failed.
- `logs/`, `instruments.py`: the log, and the Prometheus counters and histograms.
- `clock.py`, `notes.py`, `gc_tuning.py`: the core's clock, adapters' notes, and Python's GC.
"""
