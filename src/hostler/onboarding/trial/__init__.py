"""Tries a config for real, for `hostler check --live` and `hostler init`.

`adapter_check.py` calls each forge and provider. `machine_check.py` chooses the machines to try,
and turns their outcomes into advice. `hostler.trials` boots each, and `callback.py` listens for its
report.
"""
