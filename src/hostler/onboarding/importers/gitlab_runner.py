"""Imports gitlab-runner's config.toml. Each [[runners]] entry becomes a pool."""

import re
from collections.abc import Sequence
from math import ceil
from typing import Any

from hostler.forges.gitlab.executor import host_access
from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import common, gitlab_machines
from hostler.onboarding.importers.files import parse_documents
from hostler.onboarding.importers.manifests import Manifests
from hostler.onboarding.importers.result import MAY_BE_SECRET, NO_MATCH, NOT_KNOWN, Note, Result
from hostler.onboarding.importers.secrecy import is_harmless_variable
from hostler.onboarding.importers.source import Source

_CACHE_SECRETS = ("accesskey", "secretkey", "sessiontoken", "privatekey", "accountkey")
REASONS = {
    "connector_config ssh *ssh_user *ssh_port ssh_keypath private_key_file *use_private_* "
    "use_ignition ip_version engine_port": "machines call hostler, which needs no way into them",
    "state_storage": "hostler always keeps its state",
    "update_interval* deletion_retry* shutdown_* request_concurrency *check_interval retries "
    "unhealthy_* connection_max_age job_status_final_update_retry_limit": (
        "hostler paces its own calls; see the forge's `poll` and `requests_per_minute`"
    ),
    "maxgrowthrate scale_throttle.*": "see the pool's `create_rate` and `create_burst`",
    "preemptive_mode": "a job stays queued in GitLab until a machine is ready for it",
    "*_script": "hostler runs no script in each job; for each machine, see `setup`",
    "*user_data* userdata": common.AS_USER_DATA,
    "tls?ca?file certssecretname": "set the forge's `ca_file` and the pool's `ca_bundle`",
    "listen_address log* sentry* metrics": common.OWN_MONITORING,
    "session_server": "use `hostler shell`",
    "maximum*timeout": "see the pool's `max_job_time`",
    "run*untagged": "see the pool's `run_untagged` for the forge",
    "access_level protected": "see the pool's `protected` for the forge",
    "boot_time active_timeout kubernetes.poll_timeout": "see `boot_timeout`",
    "kubernetes.privileged": 'for an engine, set the pool\'s `docker` to "private"',
    "kubernetes.host kubernetes.*_file kubernetes.bearer_token kubernetes.context": (
        "see the provider's `kubeconfig` and `context`"
    ),
    "kubernetes.*_overwrite_* kubernetes.allowed_*": "a job can ask only for the pool's `shapes`",
    "kubernetes.helper_* kubernetes.service_[cme]* kubernetes.services kubernetes.poll_*": (
        "a job runs in one container, with no helper or service beside it"
    ),
    "kubernetes.*": "put it in the provider's `template`",
    "config_file credentials_file session_token": "see the provider's `profile`",
    "auth_* application_credential_* username password domain_* tenant_* project_* cacert": (
        "put the login in the provider's `clouds_file`"
    ),
    "*microversion": "see the provider's `microversion`",
    "vpc_id zone": "the `subnets` name it",
    "security_group* open_port": "give the groups' ids in `security_groups`",
    "volume_encrypted": "see the provider's `encrypted`",
    "existing_key* additional_key": "see the provider's `ssh_keys`",
    "server_label": "see the provider's `labels`",
    "engine_*": "configure the engine in the pool's `setup`",
    "spot_price block_duration* volume_type device_name monitoring use_ebs_* metadata_token*": (
        "see the provider's `template_options` and `fleet_options`"
    ),
    "server_spec.* config_drive volumes boot_from_volume": "see the provider's `create_options`",
    "feature_flags.*": "set it as a variable in the pool's `env`",
    "builds_dir cache_dir custom_build_dir": "hostler gives each job its directories",
    "output_limit debug_trace_disabled clean_git_config referees": NO_MATCH,
}


def is_config(source: Source) -> bool:
    return "runners" in source and isinstance(source.value("runners"), list | dict)


def translate(sources: Sequence[Source], _: Manifests, result: Result) -> None:
    for source in (_from_chart(each, result) for each in sources):
        for runner in source.tables("runners"):
            executor = (runner.text("executor") or "").lower()
            if executor not in gitlab_machines.EXECUTORS:
                reason = (
                    f"the import knows only the executors {', '.join(gitlab_machines.EXECUTORS)}"
                )
                result.leave_whole(runner, reason)
            elif (shell := runner.text("shell")) in ("powershell", "cmd"):
                result.leave_whole(runner, common.LINUX_ONLY)
            else:
                _pool(source, runner, executor, result)
                if shell not in (None, "bash"):
                    result.leave(runner, "shell", "jobs run in gitlab-runner's default shell")
        result.leave_the_rest(source, REASONS)


def _from_chart(values: Source, result: Result) -> Source:
    """Return the config.toml that the values of GitLab's Helm chart stand for, or else `values`."""
    chart = values.data.get("runners")
    if not (isinstance(chart, dict) and ("config" in chart or "gitlabUrl" in values)):
        return values
    runners = values.table("runners")
    documents = parse_documents(str(runners.raw("config") or ""), runners.place("config"))
    result.keep_out(documents, values.file)
    config = runners.inner(documents[0] if documents else {}, "config")
    given = {
        "url": values.raw("gitlabUrl"),
        "name": runners.raw("name"),
        "tags": runners.raw("tags"),
    }
    usual = {"executor": runners.raw("executor") or "kubernetes"}
    usual |= {key: value for key, value in given.items() if value}
    entries = [usual | each.data for each in config.tables("runners")] or [usual]
    made = {"concurrent": values.raw("concurrent") or 10} | config.data | {"runners": entries}
    values.skip("runnerToken", "runnerRegistrationToken")
    runners.skip("secret")
    own_pod = "it is for gitlab-runner's own pod; hostler's chart has values of its own"
    result.leave_the_rest(values, REASONS | {"runners.*": NOT_KNOWN, "*": own_pod})
    return config.inner(made)


def _forge(root: Source, runner: Source, result: Result) -> Key:
    url = (runner.text("url") or "https://gitlab.com").rstrip("/").removesuffix("/ci")
    forge, first = result.shared("forges", "gitlab", url)
    if first:
        result.builder.put((*forge, "kind"), "gitlab")
        result.put_or_guess(
            (*forge, "url"), url, "https://fill-in.invalid", "GitLab's address", runner.place("url")
        )
        what = 'whose jobs to serve: "group:PATH", "project:PATH" or "instance"'
        result.put_or_guess((*forge, "scope"), result.scope, "group:FILL-IN", what)
        meaning = f"an access token of {result.builder.get(*forge, 'url')} with the scope api"
        result.secret((*forge, "token"), "GITLAB_TOKEN", f"{meaning}; a runner's token will not do")
        result.put((*forge, "max_runners"), root.count("concurrent") or None)
        result.copy(forge, runner, runner_url="clone_url")
    return forge


def _pool(root: Source, runner: Source, executor: str, result: Result) -> None:
    runner.skip("id", "token", "token_obtained_at", "token_expires_at")
    pool = result.new("pools", runner.text("name") or executor)
    what = "its tags, which only GitLab knows; for jobs with none, see `run_untagged`"
    labels = runner.words("tags") + runner.words("tag_list") or result.labels
    result.put_or_guess((*pool, "labels"), labels, [pool[1]], what, runner.place("tags"))
    forge = _forge(root, runner, result)
    scaler, machine = runner.table("autoscaler"), runner.table("machine")
    provider = gitlab_machines.provider(runner, scaler, machine, executor, pool, result)
    options, _ = result.link(pool, forge, provider)
    slots = max(scaler.count("capacity_per_instance") or 1, 1)
    jobs = runner.count("limit") or root.count("concurrent") or 1
    cap = min(scaler.count("max_instances") or jobs, ceil(jobs / slots))
    common.set_cap(result, pool, cap, runner.place("limit"))
    if executor in ("instance", "docker-autoscaler"):
        _reuse(scaler, "max_use_count", slots, pool, result)
        _autoscaler(runner, scaler, pool, cap * slots, result)
    elif executor == "docker+machine":
        _reuse(machine, "MaxBuilds", 1, pool, result)
        _machine(machine, pool, cap, result)
    if executor.startswith("docker"):
        kept = _docker(runner.table("docker"), options, result)
        if executor == "docker":  # its jobs get the host only if they had a part of it before
            mode = "host" if any(host_access(kept)) else "runner"
            result.put((*pool, "docker"), mode, runner.place("executor"))
    elif executor != "kubernetes":  # both ignore `image:` and `services:`
        result.builder.put((*options, "executor"), "shell")
    _environment(runner, pool, result)
    _cache(runner.table("cache"), (*options, "cache"), result)


def _reuse(source: Source, key: str, slots: int, pool: Key, result: Result) -> None:
    uses = source.count(key) or 0  # no limit, in both programs
    if slots > 1 or uses != 1:
        result.put((*pool, "slots"), slots if slots > 1 else None)
        result.put((*pool, "max_uses"), uses)
        what = "true lets different projects' jobs use one machine, as gitlab-runner does"
        result.builder.put((*pool, "share_machines"), False, what)
        common.need_callback_url(result)


def _duration(source: Source, key: str) -> str | None:
    """Read a Go duration, in which a bare number is nanoseconds."""
    if isinstance(value := source.value(key), int | float):
        return f"{value / 1e9:g}s"
    return source.text(key)


def _autoscaler(runner: Source, scaler: Source, pool: Key, room: int, result: Result) -> None:
    result.copy(
        pool,
        scaler,
        ready_command="instance_ready_command",
        failure_threshold="failure_threshold",
        delete_on_shutdown="delete_instances_on_shutdown",
        reservation_throttling="reservation_throttling",
    )
    key = "instance_acquire_timeout"
    result.put((*pool, "acquire_timeout"), _duration(scaler, key), scaler.place(key))
    if runner.table("feature_flags").flag("FF_USE_FLEETING_ACQUIRE_HEARTBEATS"):
        result.put((*pool, "heartbeat"), True)
        common.need_callback_url(result)
    throttle = scaler.table("scale_throttle")
    if (throttle.number("limit") or 0) > 0:
        result.copy(pool, throttle, create_rate="limit", create_burst="burst")
    rules = []
    for policy in scaler.tables("policy"):
        rule = {
            "periods": _texts(policy, "periods"),
            "timezone": policy.text("timezone"),
            "min_idle": common.spares(result, policy, "idle_count", room),
            "idle_time": _duration(policy, "idle_time"),
            "scale_factor": policy.number("scale_factor") or None,
            "scale_factor_limit": policy.count("scale_factor_limit") or None,
        }
        rules.append((rule, policy.place()))
    _warm(rules, pool, scaler.place("policy"), result)


def _texts(source: Source, key: str) -> list[str]:
    """Read a list of texts. Unlike `Source.words`, this does not split at commas."""
    texts = source.value(key) or []
    return [str(each).strip() for each in (texts if isinstance(texts, list) else [texts])]


def _off_peak(machine: Source) -> list[Source]:
    """Return the older OffPeak keys as the `autoscaling` entry that they stand for, if any."""
    keys = ("Periods", "Timezone", "IdleCount", "IdleTime")
    given = {machine.spelling(f"OffPeak{key}"): machine.raw(f"OffPeak{key}") or 0 for key in keys}
    entry = machine.inner({k: v for k, v in given.items() if v or "idle" in k.lower()})
    entry.respell(**{key.lower(): f"OffPeak{key}" for key in keys})
    return [entry] if "Periods" in entry else []


def _machine(machine: Source, pool: Key, room: int, result: Result) -> None:
    rules = []
    for source in (machine, *_off_peak(machine), *machine.tables("autoscaling")):
        # These periods begin with the second and end with the year.
        fields = [period.split() for period in _texts(source, "Periods")]
        seconds = source.count("IdleTime")
        rule: dict[str, Any] = {
            "periods": [" ".join(each[1:6] if len(each) == 7 else each[:5]) for each in fields],
            "timezone": source.text("Timezone"),
            "min_idle": common.spares(result, source, "IdleCount", room),
            "idle_time": None if seconds is None else f"{seconds}s",
        }
        if factor := source.number("IdleScaleFactor"):  # IdleCount is then the upper bound
            least = common.spares(result, source, "IdleCountMin", room) or 1
            most = rule["min_idle"]
            rule |= {"min_idle": least if most else 0, "scale_factor_limit": most}
            rule["scale_factor"] = factor if most else None
        rules.append((rule, source.place()))
    _warm(rules, pool, machine.place("autoscaling"), result)


def _warm(rules: list[tuple[dict[str, Any], str]], pool: Key, origin: str, result: Result) -> None:
    """Write the warm rules.

    In both programs the last match wins, so an always-on rule hides earlier ones.
    """
    base: dict[str, Any] = {}
    schedule: list[dict[str, Any]] = []
    base_origin = origin
    for rule, place in rules:
        given = {key: value for key, value in rule.items() if value not in (None, [])}
        if given.get("periods", ["* * * * *"]) == ["* * * * *"]:
            base, base_origin, schedule = given, place, []
        else:
            schedule.append(given)
    for key in (key for key in base if key not in ("periods", "timezone")):
        result.put((*pool, "warm", key), base[key], base_origin)
    result.put((*pool, "warm", "schedule"), schedule, origin)


def _docker(docker: Source, options: Key, result: Result) -> dict[str, Any]:
    result.builder.put((*options, "executor"), "docker")
    what = "the image for jobs that name none"
    image, origin = docker.text("image"), docker.place("image")
    result.put_or_guess((*options, "image"), image, "debian:stable", what, origin)
    result.leave(docker, "host", "for another engine than this host's, see the provider's `host`")
    docker.skip("tls_cert_path", "tls_verify")  # they lead to the old engine
    result.leave(docker, "services", MAY_BE_SECRET)
    kept = {key: value for _, key in list(docker.unread()) if (value := docker.raw(key))}
    result.put((*options, "docker"), kept, docker.place())
    return kept


def _environment(runner: Source, pool: Key, result: Result) -> None:
    kept = {}
    for number, entry in enumerate(_texts(runner, "environment"), start=1):
        name, equals, value = entry.partition("=")
        if is_harmless_variable(name, value):
            kept[name] = value
        else:
            shown = (
                f".{name}" if equals and re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) else f"[{number}]"
            )
            reason = "it may hold a secret; copy it by hand to the pool's `env` or `secrets`"
            result.left.append(Note(runner.place("environment") + shown, reason))
    result.put((*pool, "env"), kept, runner.place("environment"))


def _cache(cache: Source, at: Key, result: Result) -> None:
    if not cache.text("Type"):
        cache.skip_all()  # `gitlab-runner register` writes the empty tables
        return
    for key, value in cache.data.items():
        if not isinstance(value, dict):
            result.put((*at, key), cache.value(key), cache.place(key))
            continue
        store = cache.table(key)
        for name in (name for name in store.data if store.raw(name) is not None):
            if name.lower() in _CACHE_SECRETS:
                meaning = f"the value of {store.place(name)}"
                result.secret((*at, key, name), f"CACHE_{name.upper()}", meaning)
            else:
                result.put((*at, key, name), store.value(name), store.place(name))
