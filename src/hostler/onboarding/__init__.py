"""Builds a first config, for `hostler init`, `hostler run --forge` and `hostler import`.

Read `discovery.py` first. It goes from the user's few options (`options.py`) to a config that is
proven to work:

1. `forge_detection.py` finds the forge's kind, and the scopes to serve, from an address.
2. `first_pool.py` chooses a pool that suits that forge.
3. `trial/container_network.py` finds settings under which containers reach hostler and the forge.
4. `state_directory.py` chooses where the state is kept.

`config_builder.py` holds the config meanwhile, and renders it as TOML. `trial/` tries adapters and
boots trial machines, also for `hostler check --live`. `importers/` converts other autoscalers'
settings.
"""
