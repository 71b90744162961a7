"""One module for each subcommand, named after it. Each defines a click `command`.

A module parses options and prints results; the work is done elsewhere. `run.py` is the server's
process. Commands such as `status.py` and `drain.py` ask the running hostler, through
`support/api_client.py`. A command's docstring is its `--help` text.
"""
