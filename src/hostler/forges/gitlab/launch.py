"""The script that starts `gitlab-runner run-single` on a machine, and its probe."""

import json
from collections.abc import Iterator
from shlex import quote

from pydantic import SecretStr

from hostler.adapters import PoolView
from hostler.core.reports import RunnerRef
from hostler.forges.gitlab.config import GitLabConfig
from hostler.forges.gitlab.labels import options_of
from hostler.guest.launch import Launch, Needs
from hostler.guest.outfit import CA_IN_CONTAINERS, CA_VARIABLES, container_env, shadowed
from hostler.guest.scripts import fetched_ahead

PROBE = """grep -qF 'Checking for jobs... received' "$HOSTLER_LOG"\n"""

_FETCH = r"""runner=$(command -v gitlab-runner || command -v %(ahead)s/gitlab-runner) || {
  case $(uname -sm) in
  'Linux x86_64') file=binaries/gitlab-runner-linux-amd64; digest=%(x64)s ;;
  'Linux aarch64') file=binaries/gitlab-runner-linux-arm64; digest=%(arm64)s ;;
  *) digest= ;;
  esac
  [ -n "$digest" ] || {
    echo "hostler: no digest for gitlab-runner on $(uname -sm); set runner_sha256 or runner" >&2
    exit 1
  }
  runner=$PWD/gitlab-runner
  hostler_fetch "$release/$file" "$digest" "$runner" && chmod +x "$runner" || exit 1
}
"""
# Not wget, which may check no certificate.
_PUBLISHED_DIGEST = r"""published() {
  curl -qfsSL -m 60 --retry 2 "$release/release.sha256" |
    sed -n "s|^\([0-9a-f]\{64\}\)[[:space:]*./]*$file\$|\1|p"
}
"""

# Only the machine knows the path. It is escaped for TOML, and then for sed.
_BUNDLE = "@HOSTLER_CA_BUNDLE@"
_NAME_THE_BUNDLE = r"""ca=$(printf %s "$HOSTLER_CA_BUNDLE" | sed 's/[\\"]/\\&/g; s/[\\&|]/\\&/g')
sed -i "/^docker = /s|@HOSTLER_CA_BUNDLE@|$ca|" config.toml || exit 1
"""

# --max-builds does not count a job that was cancelled as it arrived, and a deleted runner asks
# for ever. QUIT ends both, and lets any job finish.
_RUN = r"""unset LOG_LEVEL RUNNER_DEBUG
until grep -qE 'Checking for jobs\.\.\. (received|forbidden)' "$HOSTLER_LOG"; do
  sleep 1
  kill -0 $$ || exit
done 2>/dev/null && kill -QUIT $$ 2>/dev/null &
exec "$runner" run-single -c "$PWD/config.toml" -r %s --max-builds 1
"""


def launch(config: GitLabConfig, runner: RunnerRef, pool: PoolView | None) -> Launch:
    if pool is None:  # guessing its executor could run a job outside the container it was meant for
        script = "echo 'hostler: the pool of this runner has left the config' >&2\nexit 1\n"
        return Launch(script, PROBE, stop_signal="QUIT", stop_drains=True)
    entry = _entry(config, runner, pool)
    # A file, because the shell executor hands its whole environment to the job.
    script = "(umask 077 && cat >config.toml) <<'END' || exit 1\n[[runners]]\n"
    script += "".join(f"{key} = {_toml(value)}\n" for key, value in entry.items()) + "END\n"
    if entry["executor"] == "docker" and pool.network.ca_bundle:
        script += _NAME_THE_BUNDLE
    if entry["executor"] == "shell":
        script += """command -v bash >/dev/null || echo 'shell = "sh"' >>config.toml\n"""
    script += _program(config) + _RUN % quote(runner.name)
    secrets = tuple(_secrets(entry))
    return Launch(script, PROBE, stop_signal="QUIT", stop_drains=True, secrets=secrets)


def needs(config: GitLabConfig, pool: PoolView) -> Needs:
    place = _place(config)
    ahead = "" if config.runner else f"mkdir -p {place} && cd {place} || exit\n{_program(config)}"
    if options_of(pool).executor == "docker":
        return Needs(docker='executor = "docker"', script=ahead)
    return Needs(usual_tools=("git",), script=ahead)


def _entry(config: GitLabConfig, runner: RunnerRef, pool: PoolView) -> dict[str, object]:
    options = options_of(pool)
    entry = {
        "name": runner.name,
        "url": config.runner_url or config.url,
        "clone_url": config.runner_url,
        "token": SecretStr(runner.credentials.get("token", "")),
        "executor": options.executor,
        "cache": options.cache,
        **(_for_containers(pool) if options.executor == "docker" else _for_the_shell(pool)),
    }
    return {key: value for key, value in entry.items() if value}


def _for_the_shell(pool: PoolView) -> dict[str, object]:
    """Its jobs inherit the machine's environment, less what our script unsets or overwrites."""
    unset = {name: pool.env[name] for name in ("LOG_LEVEL", "RUNNER_DEBUG") if name in pool.env}
    return {"environment": _variables(unset | shadowed(pool.env))}


def _for_containers(pool: PoolView) -> dict[str, object]:
    options, env = options_of(pool), container_env(pool.env, pool.network)
    docker = options.docker | ({"image": options.image} if options.image else {})
    if pool.network.ca_bundle:
        env = dict.fromkeys(CA_VARIABLES, CA_IN_CONTAINERS) | env
        docker["volumes"] = [*docker.get("volumes", ()), f"{_BUNDLE}:{CA_IN_CONTAINERS}:ro"]
    return {"docker": docker, "environment": _variables(env)}


def _variables(env: dict[str, str]) -> list[str]:
    """The runner expands variables in these, and reads $$ as a dollar."""
    return [f"{name}={value.replace('$', '$$')}" for name, value in env.items()]


def _place(config: GitLabConfig) -> str:
    return fetched_ahead(config.runner_mirror, config.runner_version, str(config.runner_sha256))


def _program(config: GitLabConfig) -> str:
    if config.runner:
        return f"runner={quote(config.runner)}\n"
    script = f"release={quote(f'{config.runner_mirror}/v{config.runner_version}')}\n"
    digests = dict.fromkeys(("x64", "arm64"), "" if config.runner_sha256 else "$(published)")
    digests.update(config.runner_sha256.items())
    fetch = _FETCH % {**digests, "ahead": _place(config)}
    return script + ("" if config.runner_sha256 else _PUBLISHED_DIGEST) + fetch


def _toml(value: object) -> str:
    """Always one line, so that no value can end the here-document."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _secrets(item)
