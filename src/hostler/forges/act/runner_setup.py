"""Build the config file and the launch script of a pool's Gitea or Forgejo runners."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from shlex import quote
from typing import Any
from urllib.parse import urlsplit

from hostler.adapters import PoolView
from hostler.forges.act import program
from hostler.forges.act.config import ActConfig, ActPoolOptions
from hostler.forges.act.labels import HOST
from hostler.forges.act.rpc import Credentials, identity
from hostler.guest.launch import Needs
from hostler.guest.machine_profile import CA_IN_CONTAINERS, CA_VARIABLES, container_env, shadowed
from hostler.guest.scripts import assign, compact, exports

# No runner has these, so the forge's refusal proves that a runner can reach it.
NO_CREDENTIALS = {"uuid": "00000000-0000-4000-8000-000000000000", "token": "0" * 40}
NO_SERVICES = (
    "this job has services, which start only for a job that runs in a container. Give it a"
    " container, or have hostler's pool give its label an image, as in NAME:docker://IMAGE."
)

# hostler's cache. The file's last table is `cache`, so these lines join it.
_OUR_CACHE = """\
[ -z "${{cache_url:-}}" ] || printf "  external_server: '%s'\\n  {name}: '%s'\\n" \\
    "{url}" "$cache_key" >>config.yaml
"""
# Jobs reach a cache at the server's address, or through the runner at the machine's own.
_PAST_THE_PROXY = """\
for host in {named} $(hostname -I 2>/dev/null || hostname -i 2>/dev/null); do
    no_proxy=$no_proxy,$host
done
export no_proxy NO_PROXY="$no_proxy"
"""
# Both runners mount `docker_host` in jobs' containers, and honour the tool cache only in a file.
_OF_THE_MACHINE = """\
engine=${HOSTLER_DOCKER:+${DOCKER_HOST:-unix:///var/run/docker.sock}} hosts=''
for host in $HOSTLER_HOSTS; do hosts="$hosts --add-host=$host"; done
echo "${RUNNER_TOOL_CACHE:+RUNNER_TOOL_CACHE='$RUNNER_TOOL_CACHE'}" >.env
"""
# Forgejo's runner goes on asking, whatever the answer.
_TRIAL = """\
timeout 70 {command} >said 2>&1 &
while kill -0 $! && ! grep -q level=error said; do sleep 0.1; done 2>/dev/null
kill $! 2>/dev/null || :
! grep -q 'unregistered runner' said || exit 0
tail -n 1 said
exit 1
"""


@dataclass(frozen=True, slots=True)
class RunnerSetup:
    """One pool's runners: what they need of a machine, their config, and their scripts."""

    config: ActConfig
    pool: PoolView
    targets: Mapping[str, str]  # where the jobs of each label run
    release: program.Release
    secret_key: str  # what the runner's config calls the secret that it shares with a cache server
    cache_url: str  # how its config names hostler's cache, as text between double quotes in shell

    @property
    def address(self) -> str:
        return self.config.runner_url or self.config.url

    @property
    def labels(self) -> list[str]:
        """Return the labels with their targets, as the runner program takes them."""
        return [f"{name}:{target}" for name, target in self.targets.items()]

    @property
    def on_machine(self) -> bool:
        """Return whether any job runs on the machine itself, and not in a container."""
        return HOST in self.targets.values()

    @property
    def _options(self) -> ActPoolOptions:
        options = self.pool.options
        return options if isinstance(options, ActPoolOptions) else ActPoolOptions()

    def needs(self) -> Needs:
        in_docker = [label for label in self.labels if ":docker://" in label]
        return Needs(
            usual_tools=("bash", "git", "node") if self.on_machine else (),
            docker=f'the label "{in_docker[0]}"' if in_docker else "",
            script=program.fetch_ahead(self.config, self.release),
        )

    def settings(self, usual: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
        """Return the runner's config.

        The user's `runner_config` overrides `usual`, but not `ours`.
        """
        options = self._options
        of_pool: dict[str, Any] = {"runner": {"timeout": program.limit(self.pool.max_job_time)}}
        if options.cache_secret:
            of_pool["cache"] = {
                "external_server": f"{options.cache_server}/",
                self.secret_key: options.cache_secret.get_secret_value(),
            }
        settings = program.runner_config(
            usual, of_pool, self.config.runner_config, options.runner_config, ours
        )
        settings["container"] = self._for_containers(settings["container"])
        return settings

    def prepare(self, settings: Mapping[str, Any]) -> str:
        """Return shell that sets $runner and writes config.yaml."""
        script = "set -e\n" + program.find_runner(self.config, self.release) + _OF_THE_MACHINE
        if self.pool.network.proxy:
            named = urlsplit(str(settings["cache"].get("external_server", ""))).hostname
            script += _PAST_THE_PROXY.format(named=quote(named) if named else "")
        if self.on_machine and settings["log"]["level"] == "info":
            settings = {**settings, "log": {**settings["log"], "level": "debug"}}  # see services.sh
        script += program.write_config(settings)
        if self._uses_our_cache(settings["cache"]):
            script += _OUR_CACHE.format(url=self.cache_url, name=self.secret_key)
        return script

    def supervise(self, command: str, settings: Mapping[str, Any], credentials: Credentials) -> str:
        """Return shell that runs the runner with this command. It must follow `prepare`."""
        script, outputs = "", ""
        if self.on_machine:
            verbose = settings["log"]["level"] != "info"
            headers = "".join(f"{name}: {value}\n" for name, value in identity(credentials).items())
            script = program.write_private("headers", f"{headers}content-type: application/json\n")
            script += assign(
                rpc=f"{self.address}/api/actions/runner.v1.RunnerService",
                refusal=NO_SERVICES,
                verbose="yes" if verbose else "",
                mixed="yes" if set(self.targets.values()) != {HOST} else "",
            )
            script += _shell("services.sh")
            outputs = f"2>&8 8>&-{'' if verbose else ' >/dev/null'}"
        # Jobs inherit the pool's variables, so those that this script has used are put back.
        env = {name: value for name, value in shadowed(self.pool.env).items() if name != "no_proxy"}
        script += f'start_runner() {{\n{exports(env)}exec "$@" {outputs}\n}}\n'
        script += assign(task_line=program.TASK_LINE)
        return f"{script}set -- {command}\n{_shell('supervise.sh')}"

    def trial(self, command: str) -> str:
        """Return shell that runs the runner with `NO_CREDENTIALS`, and expects a refusal."""
        return _TRIAL.format(command=command)

    def _for_containers(self, container: Mapping[str, Any]) -> dict[str, Any]:
        """Return the config's `container` table, with the pool's variables and CA added.

        Variables are passed as `--env` flags, so that a workflow's own override them. Those in
        `runner.envs` would override the workflow's.
        """
        result, network = dict(container), self.pool.network
        flags = [f"--label=hostler.job=1{program.variable('hosts')}"]
        flags += [f"--env={name}" for name in container_env(self.pool.env, network)]
        if network.ca_bundle:
            bundle = program.variable("HOSTLER_CA_BUNDLE")
            flags.append(f'--volume="{bundle}:{CA_IN_CONTAINERS}:ro"')
            flags += [f"--env={name}={CA_IN_CONTAINERS}" for name in CA_VARIABLES]
            result["valid_volumes"] = [*(container.get("valid_volumes") or ()), bundle]
        if self.pool.docker == "runner":
            result["docker_host"] = "-"
        return result | {"options": f"{' '.join(flags)} {container.get('options') or ''}".strip()}

    def _uses_our_cache(self, cache: Mapping[str, Any]) -> bool:
        """Whether the pool has one, and the runner's config names no other and leaves caches on."""
        has_own = cache.keys() & {"external_server", self.secret_key}
        return self.pool.has_cache and not has_own and cache.get("enabled") is not False


def _shell(file: str) -> str:
    return compact(files(__package__).joinpath(file).read_text())
