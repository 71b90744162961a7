"""The simulator: the real core in a seeded world full of faults, checked against its invariants.

A seed draws a scenario (`model/scenario.py`). The actors play its forges, providers, guests,
callers and operator in virtual time, and inject faults by the seed's dice. The checkers compare
what the core decides with what is really true, and raise a `Violation`. The same seed always gives
the same run, so a failure replays exactly.

Read `run.py` for one run, and `campaign.py` for many. docs/internals/simulator.md says what is
checked and what is exempt.
"""
