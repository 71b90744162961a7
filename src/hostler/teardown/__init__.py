"""Removes all that an installation has made at its forges and providers.

`inventory.py` finds those things, and says which are not this installation's to remove. `drain.py`
runs hostler once more, so that the core lets jobs finish and deletes the machines that it knows.
`removal.py` then deletes the rest. `webhooks.py` tells this installation's webhook from another's.
"""
