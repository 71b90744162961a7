"""What machines have cost, and whose jobs they ran. This package does no I/O.

Cost is worked out from the stored records alone, so the control loop counts nothing, a crash loses
nothing, and a stopped hostler gives the same report as a running one.

- `charges.py` turns records into sums by day. `store/costs.py` keeps those sums for the records
  that have ended, and adds the other records when it is read.
- `report.py` groups the sums into rows that add up to their total, and `question.py` checks what
  is asked for.
"""
