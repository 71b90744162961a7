"""Runs past jobs through the real core, to see what a warm setting would cost and save.

`hostler replay`: `world.py` plays a trace in the faultless world of `hostler.virtual`, against the
pools and timings of `specs.py`. `ledger.py` records the result, and computes its figures.
`needs.py` infers the stages of each run, and `quiet_weeks.py` skips long gaps between jobs.

`hostler tune`: `tuning.py` replays one pool under many settings (`settings.py`). `baselines.py`
picks the best settings of the usual policies to compare with, and `report.py` draws the chart.
`start.py` settles the pool and its boot time, and `advice.py` chooses the point to recommend.

`own_config.py` loads the user's config for both.
"""
