"""Imports ARC's older resources: each RunnerDeployment or RunnerSet, with its autoscaler."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from hostler.onboarding.config_builder import Key
from hostler.onboarding.importers import arc_pods, common
from hostler.onboarding.importers.manifests import Manifests, kind_of, name_of, namespace_of
from hostler.onboarding.importers.placeholders import FILL_IN
from hostler.onboarding.importers.result import Note, Result
from hostler.onboarding.importers.source import Source

AUTOSCALER = "HorizontalRunnerAutoscaler"
IMAGE = "summerwind/actions-runner:latest"
_KINDS = ("RunnerDeployment", "RunnerSet")
_SCOPES = {"repository": "repo", "organization": "org", "enterprise": "enterprise"}
_OF_THE_RUNNER = ("image", "imagePullPolicy", "env", "envFrom", "resources", "volumeMounts")
_OF_THE_ENGINE = {
    "resources": "dockerdContainerResources",
    "volumeMounts": "dockerVolumeMounts",
    "env": "dockerEnv",
}
_OF_THE_POD = (
    "volumes enableServiceLinks initContainers nodeSelector serviceAccountName affinity dnsPolicy "
    "automountServiceAccountToken securityContext imagePullSecrets tolerations priorityClassName "
    "terminationGracePeriodSeconds hostAliases topologySpreadConstraints runtimeClassName dnsConfig"
)
_SERVER = "githubEnterpriseServerURL"
_NO_RUNNERS = (
    "these are the controller's values; also give the output of "
    "`kubectl get runnerdeployments,runnersets,horizontalrunnerautoscalers -A -o yaml`"
)
_REPEATS = {"daily": timedelta(days=1), "weekly": timedelta(days=7)}
_MINUTE = timedelta(minutes=1)
REASONS = {
    "metrics scaleuptriggers capacityreservations": (
        "hostler starts a runner for each queued job; for spares in proportion, see `scale_factor`"
    ),
    "githubapicredentialsfrom": "set the forge's `token`, or `app_id` and `private_key`",
    "dockermtu": "hostler's engine takes the pod's MTU by itself",
    "workdir": "jobs work under /hostler",
    "containermode workvolumeclaimtemplate": arc_pods.NO_HOOKS,
    "*volumesizelimit volumestoragemedium volumeclaimtemplates ephemeralcontainers": (
        "give the pod such volumes and containers in the `template`"
    ),
}


def is_controller(source: Source) -> bool:
    """Whether these are the values of the chart actions-runner-controller."""
    return "authSecret" in source or _SERVER in source


def is_runners(source: Source) -> bool:
    return kind_of(source) in (*_KINDS, AUTOSCALER) or is_controller(source)


def translate(sources: Sequence[Source], manifests: Manifests, result: Result) -> None:
    scalers: dict[Source, Source] = {}
    count = sum(kind_of(each) == AUTOSCALER for each in sources)
    for source in (each for each in sources if kind_of(each) == AUTOSCALER):
        spec = source.inner(source.table("spec").data, "spec")
        target = spec.table("scaleTargetRef")
        target.skip_all()
        kind, name = str(target.raw("kind") or _KINDS[0]), target.raw("name")
        deployments = [each for each in sources if kind_of(each) == kind]
        # A name that is an expression, as in Terraform, can only mean the one deployment.
        is_obvious = len(deployments) == count == 1 and "${" in str(name)
        if found := deployments[0] if is_obvious else manifests.find(kind, name, source):
            scalers[found] = spec
        else:
            result.leave_whole(source, f"give the {kind} that it scales too")
    controllers = list(filter(is_controller, sources))
    deployments = [each for each in sources if kind_of(each) in _KINDS]
    controller = controllers[0] if len(controllers) == 1 else None  # of several, none is sure
    for source in deployments:
        _pool(source, scalers.get(source), controller, result)
    for source in controllers:
        if deployments:
            result.leave_the_rest(source, {"*": "it is for ARC's controller"})
        else:
            result.leave_whole(source, _NO_RUNNERS)


def _pool(source: Source, scaler: Source | None, controller: Source | None, result: Result) -> None:
    spec = source.inner(source.table("spec").data, "spec")
    spec.skip("selector", "serviceName", "effectiveTime", "podManagementPolicy", "updateStrategy")
    template = spec.table("template")
    is_set = kind_of(source) == "RunnerSet"
    runner = spec if is_set else template.table("spec")
    template.skip("metadata")
    if arc_pods.node_label(template, "os") == "windows":
        result.leave_whole(source, common.LINUX_ONLY)
        return
    pool = result.new("pools", name_of(source) or "")
    cpu = "arm64" if arc_pods.node_label(template, "arch") == "arm64" else "x64"
    own = runner.words("labels")
    usual = ["self-hosted", "linux", *([] if "arm64" in map(str.lower, own) else [cpu])]
    labels = list({label.lower(): label for label in (*usual, *own)}.values())
    result.put_or_guess((*pool, "labels"), labels, usual, "", runner.place("labels"))
    origin = source.table("metadata").place("namespace")
    provider = arc_pods.cluster(result, namespace_of(source), origin)
    for_forge, for_provider = result.link(pool, _forge(runner, controller, result), provider)
    common.runner_group(result, for_forge, runner, "group")
    _counts(spec, scaler, pool, result)
    if runner.flag("ephemeral") is False:
        result.change(runner, "ephemeral", "a machine runs one job; see `max_uses`")
    has_engine = runner.flag("dockerEnabled") is not False and not runner.data.get("containerMode")
    if runner.flag("dockerdWithinRunnerContainer"):
        has_engine = True
        result.change(runner, "dockerdWithinRunnerContainer", "the engine runs in a sidecar")
    if has_engine:
        result.put((*pool, "docker"), "private", runner.place("dockerEnabled"))
        result.copy(pool, runner, registry_mirror="dockerRegistryMirror")
    runner.skip("dockerRegistryMirror")
    pod = _pod_of_a_set(template, spec) if is_set else _pod(runner, has_engine)
    whole = template.inner({"metadata": template.data.get("metadata", {}), "spec": pod})
    arc_pods.translate(whole, IMAGE, pool, for_provider, result)
    result.leave_the_rest(spec, REASONS)


def _forge(runner: Source, controller: Source | None, result: Result) -> Key:
    key = next((key for key in _SCOPES if runner.raw(key)), "organization")
    runner.skip(*_SCOPES)
    scope = f"{_SCOPES[key]}:{name}" if (name := runner.text(key)) else result.scope
    wish = (scope or "github").rpartition(":")[2]
    forge, first = result.shared("forges", wish, ("legacy", scope or runner.raw(key)))
    if first:
        result.builder.put((*forge, "kind"), "github")
        if controller:
            url = (controller.text(_SERVER) or "https://github.com").rstrip("/")
            url, origin = url.removesuffix("/api/v3"), controller.place(_SERVER)
            result.put_or_guess(
                (*forge, "url"), url, "https://fill-in.invalid", "GitHub's address", origin
            )
        else:
            note = f"change it if ARC's controller has a {_SERVER}"
            result.builder.put((*forge, "url"), "https://github.com", note)
            result.to_do.append(Note(f"forges.{forge[1]}.url", note))
        what = "whose jobs to serve"
        result.put_or_guess((*forge, "scope"), scope, f"org:{FILL_IN}", what, runner.place(key))
        login = controller.table("authSecret") if controller else runner.inner({})
        login.skip_all()
        if login.raw("github_app_id"):
            common.github_app(result, forge, login, "github_app_id")
        else:
            common.github_token(result, forge, scope or ".".join(forge))
        common.github_webhook(result, forge)
    return forge


def _pod(runner: Source, has_engine: bool) -> dict[str, Any]:
    """Return the pod spec that a RunnerDeployment stands for."""
    containers = {}
    for each in (*runner.tables("containers"), *runner.tables("sidecarContainers")):
        containers[str(each.raw("name"))] = each.data
        each.skip_all()
    main = {key: value for key in _OF_THE_RUNNER if (value := runner.raw(key))}
    engine = {ours: value for ours, key in _OF_THE_ENGINE.items() if (value := runner.raw(key))}
    containers["runner"] = {"name": "runner"} | main | containers.get("runner", {})
    if has_engine and engine:
        containers["docker"] = {"name": "docker"} | engine | containers.get("docker", {})
    pod = {key: value for key in _OF_THE_POD.split() if (value := runner.raw(key)) is not None}
    return pod | {"containers": list(containers.values())}


def _pod_of_a_set(template: Source, spec: Source) -> dict[str, Any]:
    pod = template.table("spec")
    template.skip_all()
    made = dict(pod.data)
    if (image := spec.raw("image")) and not pod.raw("containers"):
        made["containers"] = [{"name": "runner", "image": image}]
    if account := spec.raw("serviceAccountName"):
        made["serviceAccountName"] = account
    return made


def _counts(spec: Source, scaler: Source | None, pool: Key, result: Result) -> None:
    if scaler is None:
        replicas = spec.count("replicas")
        if spec.raw("replicas") is None:
            what = "a cap; give the HorizontalRunnerAutoscaler too, if there is one"
            result.guess((*pool, "max_machines"), 1, what)
            return
        common.set_cap(result, pool, replicas, spec.place("replicas"))
        result.put((*pool, "warm", "min_idle"), replicas or None, spec.place("replicas"))
        return
    spec.skip("replicas")
    cap = common.set_cap(result, pool, scaler.count("maxReplicas"), scaler.place("maxReplicas"))
    idle = common.spares(result, scaler, "minReplicas", cap)
    if scaler.raw("minReplicas") is None:
        idle = min(1, cap)  # ARC's default
    result.put((*pool, "warm", "min_idle"), idle or None, scaler.place("minReplicas"))
    if idle:
        result.change(scaler, "minReplicas", "so many are kept free, besides the busy ones")
    key = "scaleDownDelaySecondsAfterScaleOut"
    delay = {"idle_time": f"{seconds}s"} if (seconds := scaler.count(key)) else {}
    result.put((*pool, "warm", "idle_time"), delay.get("idle_time"), scaler.place(key))
    # ARC takes the first override that applies, and hostler the last.
    overrides = reversed(scaler.tables("scheduledOverrides"))
    schedule = [rule | delay for each in overrides if (rule := _rule(each, cap, result))]
    result.put((*pool, "warm", "schedule"), schedule, scaler.place("scheduledOverrides"))
    result.leave_the_rest(scaler, REASONS)


def _moment(source: Source, key: str) -> datetime | None:
    if (text := source.text(key)) is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC, second=0, microsecond=0).astimezone(UTC)
    except (ValueError, OverflowError):
        raise source.error("must be a time such as 2026-05-01T00:00:00+09:00", key) from None


def _rule(override: Source, cap: int, result: Result) -> dict[str, Any] | None:
    start, end = _moment(override, "startTime"), _moment(override, "endTime")
    recurrence = override.table("recurrenceRule")
    every = _REPEATS.get((recurrence.text("frequency") or "").lower())
    until, now = _moment(recurrence, "untilTime"), datetime.now(UTC)
    idle = common.spares(result, override, "minReplicas", cap)
    if until and until < now:
        result.leave_whole(override, "it has ended")
    elif not (start and end and every and start < end and idle is not None):
        reason = "only a daily or weekly one is converted; see `schedule`"
        result.leave_whole(override, reason)
    else:
        if until or start > now:
            result.change(override, "", "it applies from now on, with no end")
        periods = _periods(start, start + min(end - start, every), daily=every.days == 1)
        return {"periods": list(periods), "timezone": "UTC", "min_idle": idle}
    return None


def _periods(start: datetime, end: datetime, daily: bool) -> Iterator[str]:
    """Yield cron periods for the minutes from `start` until `end`."""
    while start < end:
        hour = start.replace(minute=0)
        whole = min((end - start) // timedelta(hours=1), 24 - start.hour) if start == hour else 0
        stop = min(end, hour + timedelta(hours=whole or 1))
        last = stop - _MINUTE
        minutes = "*" if whole else f"{start.minute}-{last.minute}"
        hours = f"{start.hour}-{last.hour}" if whole > 1 else start.hour
        yield f"{minutes} {hours} * * {'*' if daily else start.isoweekday()}"
        start = stop
