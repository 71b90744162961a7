"""The cache service: a process of its own that keeps what jobs cache, and speaks their protocols.

It has no config and no forge token. It asks hostler for its settings, and for the *scope* of each
runner that calls: the repository and the ref of the job that the forge says the runner has.

Read `cache.py` first. It finds, saves and evicts entries.

- `protocol.py`: what hostler and the service tell each other, and the runners' credentials.
- `link.py` is the service's end of that, and `service.py` its main loop.
- `entries.py`: the index in memory, which decides what matches and what is evicted.
- `uploads.py`: an entry while it arrives. `stores.py`, `bucket.py`: where it is then kept.
- `writeback.py`: paces its writes to the disk.
- `records.py`: what is kept beside an entry's bytes, and read back at a start.
- `callers.py`: from a request's credential to a scope.
- `app.py` serves `actions_v1.py`, `actions_v2.py` and `gitlab.py`, which share `transfers.py`.
"""
