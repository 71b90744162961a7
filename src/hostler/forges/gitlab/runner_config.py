"""The [[runners]] entry of gitlab-runner's config.toml, for one runner of a pool."""

from shlex import quote

from pydantic import SecretStr

from hostler.adapters import PoolView
from hostler.forges.gitlab import variables
from hostler.forges.gitlab.config import USUAL_IMAGE, GitLabConfig
from hostler.forges.gitlab.executor import executor_of, has_a_source
from hostler.forges.gitlab.labels import options_of
from hostler.forges.gitlab.toml_script import Text, Texts, secrets_in, write_table
from hostler.guest.machine_profile import CA_IN_CONTAINERS, CA_VARIABLES, container_env

SOCKET = "/var/run/docker.sock"
DIND_CERTIFICATES = "/certs/client"
# How many processes the kernel has killed for want of memory, in our cgroup if it says.
COUNT_KILLS = """hostler_kills() {
  for file in sys/fs/cgroup/memory.events sys/fs/cgroup/memory/memory.oom_control proc/vmstat; do
    grep '^oom_kill ' "/$file" && break
  done 2>/dev/null || true
}
"""

# Every stage is a login shell. Debian's profile replaces PATH there, and its .bash_logout fails at
# shell level 1.
_FOR_THE_SHELL = r"""shell=bash
command -v bash >/dev/null || shell=sh
export SHLVL=1 HOSTLER_JOB_TOKEN_FILE="$PWD/job-token"
login_path=$("$shell" -lc 'printf %s "$PATH" >&3' 3>&1 >/dev/null 2>&1 </dev/null)
job_path=$(printf %s "$job_path${login_path:+:$login_path}" | sed 's/\$/$$/g')
"""
_FOR_CONTAINERS = f"""engine={SOCKET} socket=
case $DOCKER_HOST in unix://*) engine=${{DOCKER_HOST#unix://}} ;; esac
case $HOSTLER_DOCKER in host | private) socket=$engine:{SOCKET} ;; esac
"""
# hostler's cache, which passes for a bucket. It reads the access key, and checks no signature.
_OUR_CACHE = """case ${cache_url:-} in http://*) insecure=true ;; *) insecure=false ;; esac
[ -z "${cache_url:-}" ] || printf '%s\\n' '[runners.cache]' 'Type = "s3"' 'Shared = true' \\
  '[runners.cache.s3]' "ServerAddress = $(quoted "${cache_url#*://}")" "Insecure = $insecure" \\
  'BucketName = "gitlab"' 'BucketLocation = "us-east-1"' 'PathStyle = true' \\
  "AccessKey = $(quoted "$cache_key")" 'SecretKey = "unused"' >>config.toml
"""

# The next three run in the job. The runner's own log is the only place that names its services.
_KEEP_TOKEN = 'printf %s "${CI_JOB_TOKEN-}" >"$HOSTLER_JOB_TOKEN_FILE" || true\n'
_IF_IT_NEEDS_CONTAINERS = """if grep -q 'mage configured for job' "$HOSTLER_LOG"; then %s; fi\n"""
_NAME_A_LACK_OF_MEMORY = f"""{COUNT_KILLS}\
hostler_killed=$(hostler_kills)
trap '[ $? = 0 ] || [ "$hostler_killed" = "$(hostler_kills)" ] ||
  echo "hostler: A process of this job was killed: out of memory." >&2' EXIT
"""


def write_config(
    config: GitLabConfig, pool: PoolView, name: str, token: str, title: str = ""
) -> tuple[str, tuple[str, ...]]:
    """Return shell that writes config.toml, and the secrets in it. It must follow `shield_runner`.

    The settings go in a file because the shell executor hands the runner's whole environment to the
    job.
    """
    in_containers = executor_of(pool) == "docker"
    entry = {
        "name": title or name,
        "url": config.runner_url or config.url,
        "clone_url": config.runner_url,
        "token": SecretStr(token),
        "executor": executor_of(pool),
        "cache": _shared(options_of(pool).cache),
        # The job's log shows this line, and so not the text that it runs.
        "pre_build_script": 'eval "$HOSTLER_BEFORE_SCRIPT"',
        **(_for_containers(pool, name) if in_containers else _for_the_shell(pool)),
    }
    entry = {key: value for key, value in entry.items() if value}
    script = _FOR_CONTAINERS if in_containers else _FOR_THE_SHELL
    script += write_table("config.toml", "[[runners]]", entry)
    if pool.has_cache and "cache" not in entry:
        script += _OUR_CACHE
    return script, tuple(secrets_in(entry))


def _shared(cache: dict[str, object]) -> dict[str, object]:
    """Default to `Shared`. Otherwise objects are named after the runner, which has only one job."""
    is_settled = not cache or "shared" in map(str.lower, cache)
    return cache if is_settled else {"Shared": True, **cache}


def _before_script(pool: PoolView, checks: str = "") -> dict[str, str]:
    script = checks + variables.for_the_script(pool) + _NAME_A_LACK_OF_MEMORY
    return {"HOSTLER_BEFORE_SCRIPT": f"unset HOSTLER_BEFORE_SCRIPT HOSTLER_BEFORE_CLONE\n{script}"}


def _for_the_shell(pool: PoolView) -> dict[str, object]:
    if options_of(pool).executor:
        warning = (
            f"WARNING: hostler: This job's `image:` and `services:` are ignored, since the pool "
            f'{pool.name} has executor = "shell". Its script runs on the machine itself.'
        )
        before_clone = _KEEP_TOKEN
        checks = _KEEP_TOKEN + _IF_IT_NEEDS_CONTAINERS % f"echo {quote(warning)} >&2"
    else:
        refusal = (
            f"ERROR: hostler: This job has `image:` or `services:`, but the pool {pool.name} runs "
            'jobs on the machine itself. In its GitLab options, set executor = "docker" to run '
            'them, or executor = "shell" to ignore them.'
        )
        checks = _KEEP_TOKEN + _IF_IT_NEEDS_CONTAINERS % f"echo {quote(refusal)} >&2; exit 1"
        before_clone = checks
    env = variables.taken_from_runner(pool) | _before_script(pool, checks)
    return {
        "shell": Text('"$shell"'),
        "builds_dir": Text('"$HOSTLER_WORK"'),
        "cache_dir": Text('"$HOSTLER_WORK/.cache"'),
        "custom_build_dir": {"enabled": True},
        "feature_flags": {"FF_LOG_IMAGES_CONFIGURED_FOR_JOB": True},
        "pre_get_sources_script": 'eval "$HOSTLER_BEFORE_CLONE"',  # not every job clones
        "environment": [
            # The runner's own choice has a part of its token in it.
            "GIT_CLONE_PATH=$CI_BUILDS_DIR/$CI_PROJECT_PATH",
            Text('"PATH=$job_path"'),
            *variables.for_every_stage(env | {"HOSTLER_BEFORE_CLONE": before_clone}),
        ],
    }


def _for_containers(pool: PoolView, name: str) -> dict[str, object]:
    options, env = options_of(pool), container_env(pool.env, pool.network)
    own = options.docker
    volumes = list(own.get("volumes", ()))
    mounted = {part for volume in volumes for part in str(volume).split(":")}
    privileged = own.get("privileged") or own.get("services_privileged")
    if privileged and DIND_CERTIFICATES not in mounted:
        volumes.append(DIND_CERTIFICATES)
    # Cache volumes are named after the runner's token, so no other job could use them. But with
    # them off, a runner before 18.11 leaves out every volume that has no source.
    disable_cache = all(map(has_a_source, volumes))
    # Services get the same volumes, and docker:dind cannot start if its socket's path is taken.
    if not privileged and SOCKET not in mounted:
        volumes.append(Texts('${socket:+"$socket"}'))
    if pool.network.ca_bundle:
        env = dict.fromkeys(CA_VARIABLES, CA_IN_CONTAINERS) | env
        volumes.append(Text(f'"$HOSTLER_CA_BUNDLE:{CA_IN_CONTAINERS}:ro"'))
    of_pool = pool.image if pool.docker == "runner" else None  # else it may be a cloud's
    docker = {
        "disable_cache": disable_cache,
        "pull_policy": ["always", "if-not-present"],
        **own,
        "image": options.image or own.get("image") or of_pool or USUAL_IMAGE,
        "volumes": volumes,
        "extra_hosts": [*own.get("extra_hosts", ()), Texts("$HOSTLER_HOSTS")],
        "container_labels": own.get("container_labels", {}) | {"hostler.job": name},
    }
    environment = variables.for_every_stage(env | _before_script(pool))
    return {"docker": docker, "environment": list(environment)}
