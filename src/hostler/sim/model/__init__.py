"""The simulator's data: what a seed draws, what is really true, and what has happened.

`scenario.py` draws the config, the workload and the fault rates, from `faults.py`,
`forge_profiles.py` and `fences.py`. `truth.py` holds the facts that the actors change and the
checkers read. `trail.py` records a run, for its timeline and its digest.
"""
