"""The core's data: its records, their state machines, its reasons, and the state that holds them.

There are four main records. A `Job` is work that a forge has. A `Machine` is something that a
provider has made. A `Lease` is a claim on one slot of a machine, and is the only way in which a
slot is used. A `Runner` is the forge's runner program in a leased slot, for one job. A `Problem` is
a failure to report and back off from, and a `Memo` is a small stored value.

Read `records.py`, then `transitions.py` for the moves between states. `reasons.py` lists why
anything happens, and `problem_keys.py` the kinds of problem. Code outside the core may import those
four. `state.py`, `ids.py` and `structures.py` are internal.
"""
