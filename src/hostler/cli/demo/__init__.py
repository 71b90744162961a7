"""The parts of `hostler demo`, which `commands/demo.py` puts together.

`view.py` shows the burst of jobs in the terminal. `traffic.py` sends more jobs afterwards, for as
long as the dashboard is open.
"""
