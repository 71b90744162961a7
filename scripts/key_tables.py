"""Write the manual's tables of config keys from the config models. `make docs` runs this.

A page asks for a table with `<!-- keys: NAME -->` and `<!-- end -->`. The names are those of
`_CORE`, `forge.KIND` and `provider.KIND` for an adapter's own keys, and the same with `.pool` for
its pool options. A key's description is the docstring under its field. If that ends with
"Default: TEXT.", the text goes in the table's column of defaults.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from hostler.config.caches import CacheConfig
from hostler.config.machine_profile import MachineProfileConfig
from hostler.config.models import PoolConfig, RuleConfig, ScheduleConfig, WarmConfig
from hostler.config.notify import NotifyConfig
from hostler.config.plugins import Kinds
from hostler.config.server import ServerConfig, TokenConfig
from hostler.config.shapes import ShapesConfig
from hostler.config.teams import TeamConfig
from hostler.forges.port import Forge, ForgeConfig
from hostler.providers.port import Provider, ProviderConfig
from hostler.settings import Settings, alternatives, parse_duration

DOCS = Path(__file__).parent.parent / "docs"
MARKED = re.compile(r"(<!-- keys: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Each table's model, followed by the base classes whose keys another table lists.
_CORE: dict[str, list[type[Settings]]] = {
    "server": [ServerConfig],
    "token": [TokenConfig],
    "forge": [ForgeConfig],
    "provider": [ProviderConfig],
    "cache": [CacheConfig],
    "notify": [NotifyConfig],
    "pool": [PoolConfig, MachineProfileConfig],
    "machine": [MachineProfileConfig],
    "shapes": [ShapesConfig],
    "team": [TeamConfig],
    "warm": [WarmConfig],
    "schedule": [ScheduleConfig, RuleConfig],
}


def _models(name: str) -> list[type[Settings]]:
    if name in _CORE:
        return _CORE[name]
    noun, kind, *in_pool = name.split(".")
    adapter = Kinds(noun, Forge if noun == "forge" else Provider).load(kind)
    if in_pool:
        return [adapter.PoolOptions]
    return [adapter.Config, *_CORE[noun], adapter.PoolOptions]


def fields(name: str) -> dict[str, FieldInfo]:
    """The keys of one table, in the order of their model."""
    model, *bases = _models(name)
    listed = {(k, f.description) for base in bases for k, f in base.model_fields.items()}
    return {k: f for k, f in model.model_fields.items() if (k, f.description) not in listed}


def _duration(seconds: float) -> str:
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    unit = next((unit for unit, length in units.items() if seconds % length == 0), "s")
    return f"{seconds / units[unit]:g}{unit}"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value: Any = field.get_default(call_default_factory=True)
    if value in (None, "", (), {}):
        return "none"
    if value and any(getattr(item, "func", None) is parse_duration for item in field.metadata):
        value = _duration(value)
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value)}`"


def table(name: str) -> str:
    rows = ["| Key | Default | Meaning |\n|---|---|---|\n"]
    for key, field in fields(name).items():
        meaning, _, default = " ".join((field.description or "").split()).partition(" Default: ")
        secret = " (secret)" if SecretStr in alternatives(field.annotation) else ""
        rows.append(f"| `{key}`{secret} | {default[:-1] or _default(field)} | {meaning} |\n")
    return "".join(rows)


def refreshed(page: str) -> str:
    return MARKED.sub(lambda found: found[1] + table(found[2]) + found[3], page)


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        path.write_text(refreshed(path.read_text()))
