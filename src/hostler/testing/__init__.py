"""Tools for testing adapters, which plugin authors may use too.

- `forge_conformance.py`, `provider_conformance.py`: pytest suites that check an adapter against its
  port's contract. Subclass one, and give it a harness, such as `provider_harness.py`'s.
- `fakes/`: fake forges and runner programs, for the tests and for `hostler demo`.
"""
