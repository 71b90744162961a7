"""The API under `/api/v1`.

`routing.py` is the middleware that authenticates, authorises and rate-limits every request. Routes
are added through `openapi.py`, which also builds the OpenAPI document from them.

- `leases.py`, `commands.py`: leases, and running a command in a leased slot.
- `job_list.py`, `lease_list.py`, with `listing.py`: the lists of `hostler jobs` and `leases`.
- `operations.py`: pause, resume, drain and remove.
- `status.py`, `why.py`, `logs.py`: what the commands of the same names show.
- `trials.py`: the callback for a trial machine of `hostler check --live`.
"""
