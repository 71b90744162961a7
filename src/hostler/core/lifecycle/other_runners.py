"""Know which labels the forge's other runners serve, so that their jobs are no problem of ours.

Three things show it: the forge's list of runners, a job that one of them has run, and the config's
`served_elsewhere`. None of this changes what is demand.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from hostler.core.model.records import Job
from hostler.core.model.state import ForgeState, State
from hostler.core.reports import RunnerReport
from hostler.core.spec import Labels

MAX_SETS = 200  # of labels, from each source
REMEMBERED_FOR = 30 * 86400.0
REFRESHED_AFTER = 86400.0


def serve(state: State, forge: ForgeState, labels: Labels) -> bool:
    """Whether runners that are not ours take a job with these labels."""
    patterns = forge.spec.served_elsewhere
    if any(fnmatchcase(label.lower(), each.lower()) for label in labels for each in patterns):
        return True
    offers = [offer for offer, _ in _ran(state, forge)]
    offers += _stored(state, f"other_runners/{forge.spec.name}")
    return bool(labels) and any(labels.issubset(offer) for offer in offers)


def listed(state: State, forge: ForgeState, reports: Iterable[RunnerReport]) -> None:
    """Note the labels of the runners in a list that are not ours."""
    others = (each for each in reports if not each.name.startswith(f"{state.ids.prefix}-"))
    distinct = sorted({tuple(sorted(each.labels)) for each in others if each.labels})
    name, offers = f"other_runners/{forge.spec.name}", [*map(list, distinct[:MAX_SETS])]
    if offers != _stored(state, name):
        state.keep(name, offers)


def took(state: State, forge: ForgeState, job: Job, runner: str) -> None:
    """Note the labels of a job that the forge has given to this runner, unless that is ours."""
    if not job.labels or runner.startswith(f"{state.ids.prefix}-"):
        return
    labels, known = sorted(job.labels), _ran(state, forge)
    if not any(offer == labels and at > state.now - REFRESHED_AFTER for offer, at in known):
        rest = [[offer, at] for offer, at in known if offer != labels]
        state.keep(f"ran_elsewhere/{forge.spec.name}", [*rest, [labels, state.now]][-MAX_SETS:])


def _ran(state: State, forge: ForgeState) -> list[tuple[list[str], float]]:
    stored = _stored(state, f"ran_elsewhere/{forge.spec.name}")
    return [(offer, at) for offer, at in stored if at > state.now - REMEMBERED_FOR]


def _stored(state: State, name: str) -> list[Any]:
    memo = state.memos.get(name)
    return list(memo.value) if memo else []
