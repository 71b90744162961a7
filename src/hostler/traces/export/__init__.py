"""The sources of `hostler trace export`, which writes past jobs as a trace.

`recorded.py` reads hostler's own history. `forges.py` makes the adapters whose `history` method
reads a forge's API; that code is in each forge's `history.py`. Both fill in a
`hostler.forges.history.JobHistory`, and neither changes anything.
"""
