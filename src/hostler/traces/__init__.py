"""Traces: CSV files of past jobs, used to choose warm settings before paying for them.

- `trace_file.py` reads and writes the format. `cells.py` parses its times and durations.
- `export/` makes a trace from hostler's history or from a forge's API.
- `replay/` runs a trace through the real core, for `hostler replay` and `hostler tune`.
"""
