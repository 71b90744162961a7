"""Converts other autoscalers' settings into a config, and lists what could not be carried over.

Read `formats.py` first. It reads each file (`files.py`, within `limits.py`), recognises its format,
and calls that format's translator: `gitlab_runner.py` (with `gitlab_machines.py`), `garm.py`,
`terraform.py` or `arc.py`. They share `common.py`.

A translator reads from a `Source` (`source.py`), which remembers the keys that were read, so the
rest can be listed. It writes to a `Result` (`result.py`), which keeps secrets out (`secrecy.py`).
"""
