"""Name the config key behind a failure, from what the machine or the adapter has said."""

import re

from hostler.config import Config

# The bootstrap script's own last words; see `fail` and `run_script` in guest/sh/.
_SCRIPT = re.compile(r"(setup|on_boot|ready_command) exited with code \d+")
_LACKS = re.compile(r"this machine lacks ([^,]+)")
_KEYS = (
    (re.compile(r"Docker|docker = |daemon\.json"), "docker"),
    (re.compile(r"to run jobs as|add the user|sudoers"), "user"),
    (re.compile(r"could not install|to install|package"), "recipe"),
)


def advice_on_setup(config: Config, pool: str, output: str) -> str:
    """Advise on a bootstrap script that has failed with this output."""
    table = config.pools.get(pool)
    said = [line[9:] for line in output.splitlines() if line.startswith("hostler: ")]
    for line in reversed(said):
        if found := _SCRIPT.fullmatch(line.strip()):
            return f"Fix pools.{pool}.{found[1]}, and reload."
        key = next((key for pattern, key in _KEYS if pattern.search(line)), "")
        if key and not line.startswith("warning: "):
            return f"Fix pools.{pool}.{key} or the image, and reload."
        if found := _LACKS.match(line):
            asked = table and set(found[1].split()) & set(table.tools)
            also = f", or take it out of pools.{pool}.tools" if asked else ""
            return f"Put what it lacks in the image{also}, and reload."
    return f"Read the output, fix the image or the settings of pools.{pool}, and reload."


def advice_on_create(config: Config, pool: str, provider: str, error: str) -> str:
    """Advise on a create that a provider has refused in these words."""
    tables: list[tuple[str, object]] = [(f"pools.{pool}", config.pools.get(pool))]
    tables.append((f"providers.{provider}", config.providers.get(provider)))
    for key in ("image", "size"):
        values = ((name, getattr(table, key, None)) for name, table in tables)
        name, value = next((each for each in values if each[1]), ("", None))
        if isinstance(value, str) and re.search(rf"(?<![\w-]){re.escape(value)}(?![\w-])", error):
            return f"Check {name}.{key}, and reload."
    return f"Check providers.{provider}, and the image and size of pool {pool}."
