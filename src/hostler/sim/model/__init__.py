"""The simulator's data: what a seed draws, what is really true, and what has happened.

`scenario.py` draws the config, the workload and the fault rates, from `faults.py`,
`forge_profiles.py`, `fences.py` and `shapes.py`. `truth.py` holds the facts that the actors change
and the checkers read, and `shape_facts.py` what a shape means. `trail.py` records a run, for its
timeline and its digest.
"""
