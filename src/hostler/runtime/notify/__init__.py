"""Tells people of problems and lost jobs, at each [notify.NAME] of the config.

`outbox.py` decides what one target is still to be told. `notifier.py` feeds the outboxes, empties
them, and keeps them in the state, so that a restart neither repeats nor drops a notice.
`delivery.py` sends one message.
"""
