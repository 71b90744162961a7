"""One pool's runners on a machine: what they need of it, and their config file."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from shlex import quote
from typing import Any
from urllib.parse import urlsplit

from hostler.adapters import PoolView
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig, ActPoolOptions
from hostler.guest.launch import CacheServer, Needs
from hostler.guest.outfit import CA_IN_CONTAINERS, CA_VARIABLES, container_env
from hostler.guest.scripts import digest

# A server that the provider keeps. The file's last table is `cache`, so these lines join it.
_KEPT_CACHE = """\
[ -z "$cache_url" ] ||
    printf "  external_server: '%s/'\\n  {name}: '%s'\\n" "$cache_url" "$cache_key" >>config.yaml
"""
_FIND_KEPT_CACHE = """\
cache_url='' kept=${{HOSTLER_CACHES:-/dev/null}}/{key}
[ ! -s "$kept" ] || read -r cache_url cache_key <"$kept"
"""
# Jobs reach a cache at the server's address, or through the runner at the machine's own.
_PAST_THE_PROXY = """\
cache_host=${{cache_url#*//}}
for host in {named} ${{cache_host%:*}} $(hostname -I 2>/dev/null || hostname -i 2>/dev/null); do
    no_proxy=$no_proxy,$host
done
export no_proxy NO_PROXY="$no_proxy"
"""


@dataclass(frozen=True, slots=True)
class Runners:
    config: ActConfig
    pool: PoolView
    release: program.Release
    secret_key: str  # what the runner's config calls the secret that it shares with a cache server

    @property
    def _options(self) -> ActPoolOptions:
        options = self.pool.options
        return options if isinstance(options, ActPoolOptions) else ActPoolOptions()

    def needs(self) -> Needs:
        labels = [label.strip() for label in self.pool.labels]
        in_docker = [label for label in labels if ":docker://" in label]
        on_machine = any("://" not in label for label in labels)
        return Needs(
            usual_tools=("bash", "git", "node") if on_machine else (),
            docker=f'the label "{in_docker[0]}"' if in_docker else "",
            script=program.fetch_ahead(self.config, self.release),
            cache_server=self._cache_server(),
        )

    def settings(self, ours: Mapping[str, Any]) -> dict[str, Any]:
        """The runner's config. The user's own `runner_config` wins over the pool's keys."""
        options, network = self._options, self.pool.network
        envs = container_env(self.pool.env, network)
        if network.proxy:
            envs |= dict.fromkeys(("no_proxy", "NO_PROXY"), program.variable("no_proxy"))
        of_pool: dict[str, Any] = {"runner": {"envs": envs}} if envs else {}
        if options.cache_secret:
            of_pool["cache"] = {
                "external_server": f"{options.cache_server}/",
                self.secret_key: options.cache_secret.get_secret_value(),
            }
        settings = program.runner_config(
            of_pool, self.config.runner_config, options.runner_config, ours
        )
        if network.ca_bundle:
            settings["container"] = _trusting(settings.get("container", {}))
        return settings

    def prepare(self, settings: Mapping[str, Any]) -> str:
        """Shell that sets $runner and writes config.yaml."""
        server = self._cache_server()
        script = "set -e\n" + program.find_runner(self.config, self.release)
        script += _FIND_KEPT_CACHE.format(key=server.key) if server else ""
        if self.pool.network.proxy:
            named = urlsplit(str(settings["cache"].get("external_server", ""))).hostname
            script += _PAST_THE_PROXY.format(named=quote(named) if named else "")
        script += program.write_config(settings)
        return script + (_KEPT_CACHE.format(name=self.secret_key) if server else "")

    def _cache_server(self) -> CacheServer | None:
        """None if the pool names its own, or has turned the cache off."""
        cache = self.settings({})["cache"]
        if cache.get("enabled") is False or cache.keys() & {"external_server", self.secret_key}:
            return None
        script = f"set -e\n{program.find_runner(self.config, self.release)}set +e\n"
        script += f"secret_key={self.secret_key}\n"
        script += files(__package__).joinpath("cache.sh").read_text()
        # Entries are kept by a repository's name, which is unique only within one forge.
        return CacheServer(digest(self.config.url)[:8], script)


def _trusting(container: Mapping[str, Any]) -> dict[str, Any]:
    """The runner mounts only what `valid_volumes` allows."""
    bundle = program.variable("HOSTLER_CA_BUNDLE")
    flags = [f'--volume="{bundle}:{CA_IN_CONTAINERS}:ro"']
    flags += [f"--env={name}={CA_IN_CONTAINERS}" for name in CA_VARIABLES]
    return {
        **container,
        "options": f"{' '.join(flags)} {container.get('options') or ''}".strip(),
        "valid_volumes": [*(container.get("valid_volumes") or ()), bundle],
    }
