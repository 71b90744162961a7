"""Tries a config for real, for `hostler check --live` and `hostler init`.

`adapter_check.py` calls each forge and provider. `machine_check.py` chooses the machines to try,
and turns their outcomes into advice. `trial_machine.py` boots one and deletes it. That machine runs
the script from `trial_script.py` and `trial.sh`, and reports to `callback.py` or on its console.
"""
