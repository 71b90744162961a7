"""Turns a config's tables into models, going on past each error to find the rest."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from hostler.config.adapter_checks import check_adapters
from hostler.config.cache_wiring import with_caches
from hostler.config.caches import CacheConfig
from hostler.config.checks import check_config, check_filled_in, check_units
from hostler.config.exposure_checks import check_exposure
from hostler.config.forge_trust import trusting_forges
from hostler.config.host_addresses import with_host_addresses
from hostler.config.models import Config, PoolConfig, SourceConfig
from hostler.config.notify import NotifyConfig
from hostler.config.plugins import Kinds
from hostler.config.problems import Problems, closest, quoted, suggestion
from hostler.config.reading import TOO_DEEP, parse_toml, read_text, read_toml, too_deep
from hostler.config.server import ServerConfig
from hostler.config.teams import TeamConfig
from hostler.config.validation import plain, validate
from hostler.config.values import NAME, NAME_RULE
from hostler.errors import ConfigError
from hostler.forges.port import Forge, ForgeConfig
from hostler.providers.port import Provider, ProviderConfig
from hostler.settings import Settings, split_reference

S = TypeVar("S", bound=Settings)

SECTIONS = ("server", "forges", "providers", "caches", "pools", "teams", "notify")
MAX_TABLES = 1000  # in each section

_SERVER_TABLE = re.compile(r"^[ \t]*(\[server\].*(\n(?![ \t]*\[).*)*|server *=.*)", re.MULTILINE)
_TO_REACH_HOSTLER = (
    "listen", "api_listen", "tls_cert", "plain_http", "state", "state_key", "data_dir", "token",
)  # fmt: skip


def load(path: Path) -> Config:
    """Load a config file. Raises `ConfigError` with every problem. It writes nothing."""
    path = Path(path)
    return parse(read_toml(path), path.absolute().parent, str(path))


def parse(data: Mapping[str, Any], base_dir: Path, source: str = "config") -> Config:
    """Like `load`. Relative paths start from `base_dir`, and messages begin with `source`."""
    if too_deep(data):
        raise ConfigError(f"{source}: {TOO_DEEP}")
    data, problems = plain(data), Problems(source)
    config = with_host_addresses(_Loader(data, base_dir, problems).config())
    config = with_caches(config, problems)
    check_filled_in(data, problems)
    check_units(data, problems)
    check_config(config, problems)
    check_exposure(config, problems)
    check_adapters(config, problems)
    problems.raise_errors()
    return replace(config, warnings=tuple(problems.warnings), variables=tuple(_variables(data)))


def _variables(value: object) -> Iterator[str]:
    """Yield the names of the variables that `env:` secrets come from."""
    if isinstance(value, dict):
        for item in value.values():
            yield from _variables(item)
    elif (reference := split_reference(value))[0] == "env":
        yield reference[1]


def load_server(path: Path) -> Config:
    """Load only the [server] table, for a command that just asks the running hostler.

    It needs no forge's or provider's secret, and works while the rest of the file is being edited.
    """
    return _server_alone(read_toml(path).get("server", {}), path)


def salvage_server(path: Path) -> Config:
    """Load the keys of [server] that lead to a running hostler, from a file that is broken.

    That hostler goes on with its old config, and `status` and `reload` must still reach it.
    """
    found = _SERVER_TABLE.search(read_text(path))
    table = parse_toml(found[0] if found else "", str(path)).get("server")
    keys = table.items() if isinstance(table, dict) else ()
    needed = {key: value for key, value in keys if key in _TO_REACH_HOSTLER}
    try:
        return _server_alone(needed, path)
    except ConfigError:  # as with a token that only the service's environment has
        return _server_alone({key: needed[key] for key in needed.keys() - {"token"}}, path)


def _server_alone(table: object, path: Path) -> Config:
    problems = Problems(str(path))
    if too_deep(table):
        raise ConfigError(f"{path}: {TOO_DEEP}")
    if isinstance(table, dict):
        table.pop("tokens", None)
    server = validate(ServerConfig, table, ("server",), path.absolute().parent, problems)
    problems.raise_errors()
    return Config(str(path), server or ServerConfig(), {}, {}, {}, {}, {})


def pool_names(path: Path) -> list[str]:
    """Return the names of a config's pools, without reading their settings or secrets."""
    pools = read_toml(path).get("pools")
    return list(pools) if isinstance(pools, dict) else []


def load_teams(path: Path) -> dict[str, tuple[str, ...]]:
    """Load only the teams' patterns, which needs no secret."""
    data, problems = read_toml(path), Problems(str(path))
    if too_deep(data):
        raise ConfigError(f"{path}: {TOO_DEEP}")
    teams = _Loader(plain(data), path.absolute().parent, problems).teams()
    problems.raise_errors()
    return teams


class _Loader:
    """Validates each table. After errors its `Config` has gaps, and is good only for checking."""

    def __init__(self, data: dict[str, Any], base_dir: Path, problems: Problems) -> None:
        self.data = data
        self.base_dir = base_dir
        self.problems = problems
        self.tables: dict[str, dict[str, Any]] = {}
        self.types: dict[str, dict[str, Any]] = {"forge": {}, "provider": {}}

    def config(self) -> Config:
        for key in (key for key in self.data if key not in SECTIONS):
            misplaced = key in ServerConfig.model_fields
            hint = '; it belongs in the "server" table' if misplaced else suggestion(key, SECTIONS)
            self.problems.error((key,), f"unknown key{hint}")
            self.problems.mark_unread(
                ("server", key) if misplaced else (closest(key, SECTIONS) or key,)
            )
        server = self._validate(ServerConfig, self.data.get("server", {}), "server")
        forges = self._adapters(Kinds("forge", Forge), ForgeConfig)
        providers = self._adapters(Kinds("provider", Provider), ProviderConfig)
        caches, notify = self._models(CacheConfig, "caches"), self._models(NotifyConfig, "notify")
        pools = {name: self._pool(name, table) for name, table in self._section("pools").items()}
        if not pools and self.problems.was_read(("pools",)):
            self.problems.error(("pools",), "there is none; add a [pools.NAME] table")
        readable = {name: pool for name, pool in pools.items() if pool}
        return Config(
            source=self.problems.source,
            server=server or ServerConfig(),
            forges=forges,
            providers=providers,
            pools=trusting_forges(readable, forges, self.problems),
            forge_types=self.types["forge"],
            provider_types=self.types["provider"],
            base_dir=self.base_dir,
            caches=caches,
            teams=self.teams(),
            notify=notify,
        )

    def teams(self) -> dict[str, tuple[str, ...]]:
        return {name: team.repos for name, team in self._models(TeamConfig, "teams").items()}

    def _validate(self, model: type[S], table: Any, *place: str) -> S | None:
        return validate(model, table, place, self.base_dir, self.problems)

    def _section(self, section: str) -> dict[str, Any]:
        tables = self.data.get(section, {})
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            self.problems.unreadable((section,), f"each needs a table of its own: [{section}.NAME]")
            tables = tables if isinstance(tables, dict) else {}
        if len(tables) > MAX_TABLES:
            raise ConfigError(f"{self.problems.source}: {section}: more than {MAX_TABLES} tables")
        self.tables[section] = {name: t for name, t in tables.items() if isinstance(t, dict)}
        for name in self.tables[section]:
            if not NAME.fullmatch(name):
                self.problems.error((section, name), NAME_RULE)
        return self.tables[section]

    def _adapters(self, kinds: Kinds, common: type[S]) -> dict[str, S]:
        section, models = f"{kinds.noun}s", {}
        for name, table in self._section(section).items():
            if isinstance(table.get("kind"), str):
                table["kind"] = table["kind"].strip().lower()
            try:
                self.types[kinds.noun][name] = adapter = kinds.load(table.get("kind"))
                model = adapter.Config
            except ValueError as error:
                self.problems.unreadable((section, name, "kind"), str(error))
                # Which keys it needs is unknown, but those that all kinds have can be checked.
                shared = {key: value for key, value in table.items() if key in common.model_fields}
                model, table = common, {**shared, "kind": ""}
                if any(f.is_required() and k not in table for k, f in common.model_fields.items()):
                    continue
            if valid := self._validate(model, table, section, name):
                models[name] = valid
        return models

    def _models(self, model: type[S], section: str) -> dict[str, S]:
        tables = self._section(section).items()
        read = {name: self._validate(model, table, section, name) for name, table in tables}
        return {name: valid for name, valid in read.items() if valid}

    def _pool(self, name: str, table: Any) -> PoolConfig | None:
        if not (pool := self._validate(PoolConfig, table, "pools", name)):
            return None
        at, known = ("pools", name), list(self.tables["providers"])
        if not pool.providers and self.problems.was_read(at, "providers"):
            if len(known) == 1 and "providers" not in table:
                pool = pool.model_copy(update={"providers": (SourceConfig(provider=known[0]),)})
            elif known or not self._section_is_broken("providers"):
                hint = suggestion("", known) or "; add a [providers.NAME] table"
                self.problems.unreadable((*at, "providers"), f"name at least one{hint}")
        if len(set(pool.provider_names)) < len(pool.providers):
            self.problems.unreadable((*at, "providers"), "lists a provider twice")
        if pool.cache and pool.cache not in self.tables["caches"]:
            hint = suggestion(pool.cache, self.tables["caches"]) or "; add a [caches.NAME] table"
            self.problems.error((*at, "cache"), f"no cache {quoted(pool.cache)}{hint}")
        options = {
            "forge": self._options(name, "forge", pool.forges, pool.forge),
            "provider": self._options(name, "provider", pool.provider_names, pool.provider),
        }
        return pool.model_copy(update=options)

    def _section_is_broken(self, section: str) -> bool:
        return not self.tables[section] and not self.problems.was_read((section,))

    def _options(
        self, pool: str, noun: str, used: tuple[str, ...], tables: dict[str, Any]
    ) -> dict[str, Settings]:
        """Resolve a pool's forges or providers, and validate the pool's options for each."""
        at, section, options = ("pools", pool), f"{noun}s", {}
        known = self.tables[section]
        for name in tables:
            if name in used:
                continue
            if name in known and not self.problems.was_read(at, section):
                continue
            hint = suggestion(name, used) or f"; add it to the pool's {section}"
            message = f"the pool uses no {noun} {quoted(name)}{hint}"
            self.problems.unreadable((*at, noun, name), message)
        for name in dict.fromkeys(used):
            if name not in known:
                self.problems.mark_unread((*at, section))
                if not self._section_is_broken(section):
                    hint = suggestion(name, known) or f"; add a [{section}.NAME] table"
                    self.problems.error((*at, section), f"no {noun} {quoted(name)}{hint}")
            elif adapter := self.types[noun].get(name):
                valid = self._validate(adapter.PoolOptions, tables.get(name, {}), *at, noun, name)
                if valid is not None:
                    options[name] = valid
        return options
