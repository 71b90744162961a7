"""Trial machines: one is booted outside the core, reports whether it could run a job, and goes.

`hostler check --live`, the first start and baking use them.

- `machine.py`: the life of one. Start here.
- `script.py`, `trial.sh`: its boot script, and the parser of its report.
- `reports.py`: where its report arrives.
"""
