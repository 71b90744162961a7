"""What several commands share.

- Options: `options.py`, `start_flags.py` (run, init), `replay_options.py` (replay, tune).
- Reaching hostler: `api_client.py`, `operations.py`, `pool_access.py`, `live_check.py`, and
  `embedded.py` for when none is running.
- The terminal: `prompts.py`, `tables.py`, `terminal.py`, `signal_events.py`.
- Writing files: `output_files.py`, `secret_files.py`.
"""
