"""The invariant checkers.

A checker judges from the world's facts and from what hostler has been told, and never from the
core's own records, which would agree with any mistake of the core's. Where it cannot tell, it
counts the case as exempt in `coverage.py`, with the reason.

`suite.py` builds them all. Some only keep track: `observations.py`, `job_knowledge.py`,
`failures.py` and `exemptions.py`. `decisions.py` passes each decision to the others, whose
docstrings name their invariants.
"""
