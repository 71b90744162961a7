"""The log.

`logger.py` is what the runtime and the server write to. It redacts secrets and passes each line to
the standard logger "hostler". Only `hostler run` goes further: `formats.py` renders the lines as
text or JSON, and `buffer.py` keeps a slow reader of standard error from blocking the loop.
"""
