"""Imports terraform-aws-github-runner: its root or multi-runner module's variables."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import common
from hostler.onboarding.importers.manifests import Manifests
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import NO_MATCH, Result
from hostler.onboarding.importers.source import Source

IS_A_CALL = "(module)"  # a key that marks the arguments of a call of the module
MARKS = ("github_app", "multi_runner_config", "runners_maximum_count", "runner_extra_labels")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")  # AWS counts them from 1
_IMAGES = {
    "x64": "al2023-ami-2023.*-kernel-6.*-x86_64",
    "arm64": "al2023-ami-2023.*-kernel-6.*-arm64",
}
_DEFAULT_CAP = 3
_GIVE_THE_RUNNERS = (
    "the import cannot resolve it; also give the YAML file of each runner, which has "
    "matcherConfig and runner_config, or the .tfvars that sets it"
)
REASONS = {
    "userdata_pre_install userdata_post_install": common.AS_SETUP,
    "*userdata* *user_data*": "hostler's guest starts the runner; see `setup` and `user_data`",
    "runner_hook_job_*": "write the script in `setup`, and name it in the pool's `env`",
    "idle_config": "it only spares idle runners; a `schedule` with `min_idle` would also make them",
    "job_retry": "hostler keeps trying while a job is queued; for jobs that die, see `reruns`",
    "*lambda* *syncer* *ssm* eventbridge runner_binaries* *parameter_store* kms_key_arn": (
        "hostler uses no Lambda, S3 or SSM"
    ),
    "delay_webhook_event scale_* *queue* fifo": (
        "hostler acts at once on the jobs that are queued, and needs no queue"
    ),
    "runner_iam_* role_* iam_* instance_profile*": "make a profile, for `instance_profile`",
    "runner_egress* enable_managed_runner_security*": "make a group, for `security_groups`",
    "vpc_id": "the `subnets` name it",
    "aws_partition": "the `region` names it",
    "*cloudwatch* log* runner_log* metrics tracing*": common.OWN_MONITORING,
    "prefix runner_name_prefix environment": "the server's `name` begins every name",
    "ghes_ssl_verify": "hostler always verifies; set the forge's `ca_file`",
    "additional_github_apps": "give each App a forge of its own, with `app_id`",
    "disable_runner_autoupdate": "set the forge's `runner_version`",
    "enable_jit_config": "hostler always registers runners just in time",
    "*dynamic*label*": "a job can ask for a size through the pool's `shapes`",
    "exactmatch *labelmatch *label_match *labels_check* priority": (
        "a job goes to the plainest pool whose `labels` include all of its own"
    ),
    "instance_termination_watcher": "hostler's guest watches for a spot interruption by itself",
    "instance_type_priorities": "put the `instance_types` in order",
    "create_service_linked_role_spot": "make that role once, outside hostler",
    "instance_* market_options *cpu_options *credit* *placement *metadata* *license* *ebs_opt* "
    "*detailed_monitoring use_dedicated_host block_device_mappings.*": (
        "see the provider's `template_options` and `fleet_options`"
    ),
    "*ami_housekeeper*": "hostler removes only the images that it made with `bake`",
    "user_agent": NO_MATCH,
}


def _is_runner(data: object) -> bool:
    return isinstance(data, dict) and bool(data.keys() & {"runner_config", "matcherConfig"})


def _is_root(source: Source) -> bool:
    return any(key in source for key in (*MARKS, IS_A_CALL, "aws_region", "instance_types"))


def is_variables(source: Source) -> bool:
    """Whether these are the module's variables, or entries of its `multi_runner_config`."""
    return _is_root(source) or any(map(_is_runner, (source.data, *source.data.values())))


def translate(sources: Sequence[Source], _: Manifests, result: Result) -> None:
    roots = [source for source in sources if _is_root(source)]
    loose = [source for source in sources if source not in roots]
    runners = [
        each
        for source in loose
        for each in (
            [(Path(source.file).stem, source)] if _is_runner(source.data) else _entries(source)
        )
    ]
    waiting = [root for root in roots if isinstance(root.raw("multi_runner_config"), str)]
    if waiting and not runners:
        raise waiting[0].error(_GIVE_THE_RUNNERS, "multi_runner_config")
    if runners and not waiting:
        waiting = [root for root in roots if not any(key in root for key in MARKS[1:])][:1]
    if runners and not waiting:
        waiting = [Source("", {}, result.unresolved)]
        roots += waiting
        what = "give the module's own variables too, or set the provider's `region` and `subnets`"
        result.lacks(loose[0].place(), what)
    for root in roots:
        root.skip(IS_A_CALL)
        _module(
            root,
            runners if root in waiting else _entries(root.table("multi_runner_config")),
            result,
        )
    for source in (*roots, *loose):
        result.leave_the_rest(source, REASONS)


def _entries(table: Source) -> list[tuple[str, Source]]:
    return [(name, table.table(name)) for name in table.data]


def _module(root: Source, runners: list[tuple[str, Source]], result: Result) -> None:
    provider = result.new("providers", "aws")
    result.builder.put((*provider, "kind"), "ec2")
    result.copy(provider, root, region="aws_region", key_name="key_name")
    _network(root, provider, result)
    for name, entry in runners:
        matcher = entry.table("matcherConfig")
        groups = matcher.value("labelMatchers") or []
        if not (isinstance(groups, list) and all(isinstance(g, list | str) for g in groups)):
            raise matcher.error("must be a list of lists of labels", "labelMatchers")
        labels = [
            label
            for g in groups
            for label in matcher.inner({"labelMatchers": g}).words("labelMatchers")
        ]
        if entry.data:
            _pool(root, entry.table("runner_config"), name, labels, provider, result)
    if not runners:
        _pool(root, root, "", [], provider, result)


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
    what, origin = "the labels that jobs ask for", source.place("runner_extra_labels")
    result.put_or_guess((*pool, "labels"), labels, [pool[1]], what, origin)
    for_forge, options = result.link(pool, _forge(root, source, result), provider)
    common.runner_group(result, for_forge, source, "runner_group_name")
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
    listed = root.place("repository_white_list")
    is_whole = listed not in result.unresolved
    alone = is_whole and len(repos) == 1 and not source.flag("enable_organization_runners")
    scope = result.scope or (f"repo:{repos[0]}" if alone else owner and f"org:{owner}")
    forge, first = result.shared("forges", "github", (root.place(), scope))
    if first:
        result.builder.put((*forge, "kind"), "github")
        result.put((*forge, "url"), url, root.place("ghes_url"))
        result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", "whose jobs to serve")
        given = root.raw("github_app")
        app = root.inner(given if isinstance(given, dict) else {"id": given}, "github_app")
        common.github_app(result, forge, app, "id")
        common.github_webhook(result, forge)
        result.put((*forge, "allow"), None if alone else repos, "" if is_whole else listed)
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
    places = (
        *(source.place(key) for key in ("ami", "ami_filter", "ami_id_ssm_parameter_name")),
        *(ami.place("id_ssm_parameter_arn"), ami.place("filter"), filters.place("name")),
    )
    origin = next((place for place in places if place in result.unresolved), "")
    result.put_or_guess((*pool, "image"), image, FILL_IN, "the AMI", origin)
    owners = ami.words("owners") or source.words("ami_owners") or ["amazon"]
    others = {key: filters.words(key) for key in filters.data if key not in ("name", "state")}
    filters.skip_all()
    if not parameter:
        result.put((*options, "image_owners"), owners)
        result.put((*options, "image_filters"), others)


def _instances(root: Source, source: Source, options: Key, result: Result) -> None:
    types, origin = source.words("instance_types"), source.place("instance_types")
    if origin not in result.unresolved:
        types, origin = types or source.words("instance_type") or ["m5.large", "c5.large"], ""
    result.put((*options, "instance_types"), types, origin)
    failover = source.words("enable_runner_on_demand_failover_for_errors")
    failover += source.words("enable_on_demand_failover_for_errors")
    spot = (source.text("instance_target_capacity_type") or "spot").lower() == "spot"
    market = ("spot-first" if failover else "spot-only") if spot else "on-demand"
    result.put((*options, "market"), market)
    tables = root.table("tags"), source.table("runner_ec2_tags")
    tags = {key: _tag(table, key) for table in tables for key in table.data}
    result.put((*options, "tags"), tags, root.place("tags"))
    disk, *more = source.tables("block_device_mappings") or [source.inner({"volume_size": 30})]
    disk.skip("device_name", "delete_on_termination")
    size = disk.count("volume_size")
    result.put((*options, "disk_size"), size and f"{size}GiB", disk.place("volume_size"))
    result.copy(options, disk, encrypted="encrypted", kms_key="kms_key_id")
    for other in more:
        result.leave_whole(other, "for a second disk, see the provider's `template_options`")


def _tag(table: Source, key: str) -> str:
    value = table.raw(key)
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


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
