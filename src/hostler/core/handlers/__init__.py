"""What each event means. `core/dispatch.py` routes events here.

A handler updates records and marks them for review. It rarely decides anything: the next move of a
record is in `lifecycle/`, and what to create or delete is in `scaling/`.

- From forges: `forge_jobs.py` and `forge_runners.py`.
- From providers: `provider_events.py`, and `failed_creates.py` when a create fails.
- From guests: `guest_events.py`.
- From programs and operators: `lease_api.py` and `operator_commands.py`.
- At a start or a reload: `startup.py`, with `config_changes.py` and `site_changes.py`.
"""
