"""Finds the values of the runners' charts among a release's values, which may be a wrapper's."""

import re
from collections.abc import Iterator, Sequence

from hostler.onboarding.importers import arc, arc_legacy
from hostler.onboarding.importers.result import Result
from hostler.onboarding.importers.source import Source

_CHART = re.compile(r"gha-runner-scale-set(?!-controller)")
_OF_THE_WRAPPER = "it is outside the values of every runner chart that is switched on"


def is_for_runners(chart: str) -> bool:
    return bool(_CHART.search(chart)) or chart.endswith("gitlab-runner")


def within(values: Source, chart: str = "", depth: int = 0) -> Iterator[Source]:
    """Yield the values of each runner chart: these, or those of a wrapper's subcharts."""
    is_gitlab = isinstance(runners := values.data.get("runners"), dict) and (
        "config" in runners or "gitlabUrl" in values
    )
    if is_gitlab or arc.is_values(values) or arc_legacy.is_controller(values):
        yield values
        return
    inner = [
        each
        for key, value in (values.data.items() if depth < 2 else ())
        for part in _tables(values, key, value)
        if part.data.get("enabled") is not False
        for each in within(part, key, depth + 1)
    ]
    yield from inner or ([values] if _CHART.search(chart) and values.data else [])


def _tables(values: Source, key: str, value: object) -> list[Source]:
    if isinstance(value, list):
        return [values.inner(v, key, n) for n, v in enumerate(value) if isinstance(v, dict)]
    return [values.inner(value, key)] if isinstance(value, dict) else []


def leave_the_wrapper(values: Source, charts: Sequence[Source], result: Result) -> None:
    """Report the values that belong to none of the charts."""
    depth = len(values.at)
    if any(len(chart.at) == depth for chart in charts):
        return
    below: dict[str | int, list[Source]] = {}
    for chart in charts:
        below.setdefault(chart.at[depth], []).append(chart)
    for key, value in values.data.items():
        if key not in below:
            result.leave(values, key, _OF_THE_WRAPPER)
        elif isinstance(value, dict):
            leave_the_wrapper(values.inner(value, key), below[key], result)


def installed(
    charts: Sequence[Source], depth: int, name: str | None, namespace: str | None
) -> list[Source]:
    """Add what ARC's chart takes from its release. Its name can stand for only one scale set.

    `depth` is the length of the place of the release's values.
    """
    sets = {each for each in charts if not ("runners" in each or arc_legacy.is_controller(each))}
    nameless = [each for each in sets if not each.data.get("runnerScaleSetName")]
    # A wrapper's own template names the entries of a list.
    is_clear = len(nameless) == 1 and not any(type(part) is int for part in nameless[0].at[depth:])
    usual = {"runnerScaleSetName": is_clear and name, "namespaceOverride": namespace}

    def completed(values: Source) -> Source:
        added = {key: value for key, value in usual.items() if value and not values.data.get(key)}
        return values.inner({"githubConfigUrl": ""} | values.data | added)

    return [completed(each) if each in sets else each for each in charts if each.data]
