"""The script that runs on each machine, its boot wrappers and its protocol."""
