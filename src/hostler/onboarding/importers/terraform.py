"""Imports terraform-aws-github-runner: its root or multi-runner module's variables, as JSON."""

import re
from collections.abc import Sequence
from typing import Any

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import common
from hostler.onboarding.importers.result import FILL_IN, Result
from hostler.onboarding.importers.source import Source

_MARKS = ("github_app", "multi_runner_config", "runners_maximum_count", "runner_extra_labels")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")  # AWS counts them from 1
_IMAGES = {
    "x64": "al2023-ami-2023.*-kernel-6.*-x86_64",
    "arm64": "al2023-ami-2023.*-kernel-6.*-arm64",
}
_DEFAULT_CAP = 3
_REASONS = {
    "^userdata_(pre|post)_install$": 'it may hold a secret; save it, and set setup = "file:PATH"',
    "userdata": "hostler's guest starts the runner; see `setup`, `recipe` and `user_data`",
    "^idle_config$": "it only spares idle runners, and `warm.min_idle` would also make them",
    "^(delay_webhook_event|job_retry|enable_job_queued_check|scale_.*|job_queue_.*|.*queue.*)$": (
        "hostler acts at once on the jobs that are queued, and needs no queue or retry"
    ),
    "lambda|syncer|ssm|eventbridge|^runner_binaries": "hostler uses no Lambda, S3 or SSM",
    "^(runner_iam_|role_|iam_|instance_profile)": "make a profile, for `instance_profile`",
    "^(runner_egress|enable_managed_runner_security)": "make a group, for `security_groups`",
    "^vpc_id$": "the subnets name it",
    "cloudwatch|^log|^runner_log|^metrics|^tracing": "hostler has its own logs and metrics",
    "^(runner_name_)?prefix$": "server.name begins every name",
    "^(instance_|runner_(cpu|credit|placement|metadata|license)|.*ebs_opt|.*detailed_monitoring)": (
        "see the provider's `template_options` and `fleet_options`"
    ),
}


def variables(data: dict[str, Any]) -> dict[str, Any]:
    """Extract the variables from a .tfvars.json, `terraform show -json PLAN` or a .tf.json."""
    if isinstance(planned := data.get("variables"), dict):
        pairs = planned.items()
        return {k: v["value"] for k, v in pairs if isinstance(v, dict) and "value" in v}
    modules = data.get("module")
    for module in modules.values() if isinstance(modules, dict) else ():
        if isinstance(module, dict) and module.keys() & {*_MARKS}:
            return {k: v for k, v in module.items() if k not in ("source", "version")}
    return data


def is_variables(source: Source) -> bool:
    return any(key in source for key in (*_MARKS, "aws_region", "instance_types"))


def translate(sources: Sequence[Source], result: Result) -> None:
    for source in sources:
        provider = result.new("providers", "aws")
        result.builder.put((*provider, "kind"), "ec2")
        result.copy(provider, source, region="aws_region", key_name="key_name")
        _network(source, provider, result)
        several = source.table("multi_runner_config")
        for name in several.data:
            entry = several.table(name)
            matcher = entry.table("matcherConfig")
            groups = matcher.value("labelMatchers") or []
            if not (isinstance(groups, list) and all(isinstance(g, list) for g in groups)):
                raise matcher.error("must be a list of lists of labels", "labelMatchers")
            labels = [str(label) for group in groups for label in group]
            _pool(source, entry.table("runner_config"), name, labels, provider, result)
        if not several.data:
            _pool(source, source, "", [], provider, result)
        result.leave_the_rest(source, _REASONS)


def _network(source: Source, table: Key, result: Result) -> None:
    result.put((*table, "subnets"), source.words("subnet_ids"), source.place("subnet_ids"))
    groups = "runner_additional_security_group_ids"
    result.put((*table, "security_groups"), source.words(groups), source.place(groups))
    public = "associate_public_ipv4_address"
    result.put((*table, "public_ip"), source.flag(public), source.place(public))


def _pool(
    root: Source, source: Source, name: str, matched: list[str], provider: Key, result: Result
) -> None:
    if not common.is_linux(source, "runner_os"):
        result.leave_whole(source, common.LINUX_ONLY)
        return
    cpu = (source.text("runner_architecture") or "x64").lower()
    usual = [] if source.flag("runner_disable_default_labels") else ["self-hosted", "linux", cpu]
    extra = source.words("runner_extra_labels")
    pool = result.new("pools", name or next(iter(extra), f"linux-{cpu}"))
    labels = list(dict.fromkeys([*usual, *matched, *extra]))
    result.put_or_guess((*pool, "labels"), labels, [pool[1]], "the labels that jobs ask for")
    for_forge, options = result.link(pool, _forge(root, source, result), provider)
    if (source.text("runner_group_name") or "default").lower() != "default":
        result.copy(for_forge, source, runner_group="runner_group_name")
    key = "runners_maximum_count"
    given = source.count(key)
    limit = _DEFAULT_CAP if given is None else None if given < 0 else given
    cap = common.set_cap(result, pool, limit, source.place(key))
    if not source.flag("enable_organization_runners"):
        result.change(source, key, "the cap is for the whole pool, not for each repository")
    if not source.flag("enable_ephemeral_runners"):
        result.change(source, "enable_ephemeral_runners", "a machine runs one job; see `max_uses`")
    for ours, theirs in (
        (("boot_timeout",), "runner_boot_time_in_minutes"),
        (("warm", "idle_time"), "minimum_running_time_in_minutes"),
    ):
        result.put((*pool, *ours), common.minutes(source, theirs), source.place(theirs))
    user = source.text("runner_run_as") or "ec2-user"
    result.put((*pool, "user"), "root" if source.flag("runner_as_root") else user)
    if user == "ec2-user" and not source.flag("runner_as_root"):
        result.builder.put((*pool, "sudo"), True, "as ec2-user had")
    _image(source, pool, options, cpu, result)
    _instances(root, source, options, result)
    if source is not root:
        _network(source, options, result)
    schedule = [rule for each in source.tables("pool_config") if (rule := _rule(each, cap, result))]
    result.put((*pool, "warm", "schedule"), schedule, source.place("pool_config"))


def _forge(root: Source, source: Source, result: Result) -> Key:
    url, repos = root.text("ghes_url") or "https://github.com", root.words("repository_white_list")
    owners = {repo.partition("/")[0] for repo in repos}
    owner = source.text("pool_runner_owner") or (owners.pop() if len(owners) == 1 else None)
    alone = len(repos) == 1 and not source.flag("enable_organization_runners")
    scope = result.scope or (f"repo:{repos[0]}" if alone else owner and f"org:{owner}")
    forge, first = result.shared("forges", "github", (root.file, scope))
    if first:
        result.builder.put((*forge, "kind"), "github")
        result.put((*forge, "url"), url, root.place("ghes_url"))
        result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", "whose jobs to serve")
        app = root.table("github_app")
        common.github_app(result, forge, app.text("id"))
        app.skip_all()
        common.github_webhook(result, forge)
        result.put((*forge, "allow"), None if alone else repos)
    return forge


def _image(source: Source, pool: Key, options: Key, cpu: str, result: Result) -> None:
    """Translate the AMI. The module's releases before 7 have the keys of `ami` at the top level."""
    ami = source.table("ami")
    filters = ami.table("filter") if "filter" in ami else source.table("ami_filter")
    parameter = ami.text("id_ssm_parameter_arn") or source.text("ami_id_ssm_parameter_name")
    names = filters.words("name")
    if len(names) > 1:
        result.change(filters, "name", "only the first pattern is used")
    image = f"ssm:{parameter}" if parameter else next(iter(names), _IMAGES.get(cpu))
    result.put_or_guess((*pool, "image"), image, FILL_IN, "the AMI")
    owners = ami.words("owners") or source.words("ami_owners") or ["amazon"]
    others = {key: filters.words(key) for key in filters.data if key not in ("name", "state")}
    filters.skip_all()
    if not parameter:
        result.put((*options, "image_owners"), owners)
        result.put((*options, "image_filters"), others)


def _instances(root: Source, source: Source, options: Key, result: Result) -> None:
    types = source.words("instance_types") or ["m5.large", "c5.large"]
    result.put((*options, "instance_types"), types)
    failover = source.words("enable_runner_on_demand_failover_for_errors")
    failover += source.words("enable_on_demand_failover_for_errors")
    spot = (source.text("instance_target_capacity_type") or "spot").lower() == "spot"
    market = ("spot-first" if failover else "spot-only") if spot else "on-demand"
    result.put((*options, "market"), market)
    tables = root.table("tags"), source.table("runner_ec2_tags")
    tags = {key: table.text(key) or "" for table in tables for key in table.data}
    result.put((*options, "tags"), tags, root.place("tags"))
    disk, *more = source.tables("block_device_mappings") or [Source("", {"volume_size": 30})]
    disk.skip("device_name", "delete_on_termination")
    size = disk.count("volume_size")
    result.put((*options, "disk_size"), size and f"{size}GiB", disk.place("volume_size"))
    result.copy(options, disk, encrypted="encrypted", kms_key="kms_key_id")
    for other in more:
        result.leave_whole(other, "for a second disk, see the provider's `template_options`")


def _rule(source: Source, cap: int, result: Result) -> dict[str, Any] | None:
    """Translate a `pool_config` entry to a schedule.

    The module tops its pool up at each firing. Here the size holds for those whole hours.
    """
    text = (source.text("schedule_expression") or "").lower()
    fields = match[1].split() if (match := re.fullmatch(r"cron\((.*)\)", text)) else []
    if re.fullmatch(r"rate\(\d+ minutes?\)", text):
        fields = ["*"] * 6
    if len(fields) != 6 or fields[5] != "*" or re.search(r"#|\dl|\bl|\dw|\blw", " ".join(fields)):
        result.leave_whole(source, "its schedule has no match; see `warm.schedule`")
        return None
    minute, hour, day, month, weekday = (field.replace("?", "*") for field in fields[:5])
    weekday = re.sub(r"(?<![/\d])[1-7]\b", lambda found: _WEEKDAYS[int(found[0]) - 1], weekday)
    if not re.fullmatch(r"\*|[*0]/\d+", minute):
        result.change(source, "schedule_expression", "the size holds for each whole hour it names")
    return {
        "periods": [f"* {hour} {day} {month} {weekday}"],
        "timezone": source.text("schedule_expression_timezone") or "UTC",
        "min_idle": common.spares(result, source, "size", cap) or 0,
    }
