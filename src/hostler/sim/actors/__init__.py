"""The simulated forges, providers, guests, runner programs, callers and operator, and hostler's
shell.

Each actor changes the world's facts as the real thing would, and can go wrong in the ways that
`model/faults.py` lists. They speak to the core in its own events and actions, so no adapter runs
here.

Read `context.py` for what they share, then `controller.py`, which drives the real core.
"""
