"""Failure reports: what `hostler logs` shows about a machine that failed.

`collector.py` watches each committed step. When a machine or its runner fails, it gathers the
runner's last output and the provider's console, and briefly delays the delete to do so.
`failure_store.py` defines the report and keeps one JSON file for each machine.
"""
