"""Explain why no pool fits a job, and name the pool or label that comes nearest."""

from difflib import SequenceMatcher

from hostler.core import fences
from hostler.core.model.records import Job
from hostler.core.queries import ForgeQueries
from hostler.core.shapes import split
from hostler.core.spec import Labels
from hostler.explain import shapes
from hostler.explain.answer import Cause, Finding
from hostler.explain.words import listed, quote
from hostler.forges import job_labels

SIMILAR = 0.5
MAX_COMPARED_LABELS = 8  # a job's author chooses how many labels it has, and how long they are
MAX_COMPARED_LENGTH = 64


def no_pool(forge: ForgeQueries, job: Job) -> Finding:
    pools = forge.pools_with(job.labels)
    if not pools and forge.is_served_elsewhere(job):
        served = _names(sorted(job.labels))
        summary = f"It waits for a runner that is not hostler's: others serve {served}."
        return Finding(Cause.ELSEWHERE, summary)
    if not pools:
        for other in forge.on_same_server():
            for pool in other.pools_with(job.labels):
                summary = (
                    f"Pool {pool} has its labels, but serves only the scope of forge "
                    f"{other.spec.name}, which has not listed this job of {quote(job.repo)}."
                )
                return Finding(Cause.DENIED, summary, "Change the job's labels.")
        for pool in forge.pools_of_others(job.labels):
            summary = f"Pool {pool} has its labels, but does not serve forge {forge.name}."
            advice = f'If it should run there, add "{forge.name}" to pools.{pool}.forges.'
            return Finding(Cause.NO_POOL, summary, advice)
        return (
            _were_cut(job.labels)
            or shapes.refused(forge, job)
            or _lacking_labels(forge, _without_shapes(forge, job.labels))
        )
    has = f"Pool {pools[0]} has" if len(pools) == 1 else f"Pools {listed(pools)} have"
    if not fences.is_named(job.repo):
        summary = f"{has} its labels, but must know its repository, which the forge does not name."
        advice = f"Give the token of forges.{job.forge} the scope write:repository, and reload."
        return Finding(Cause.DENIED, summary, advice)
    summary = f"{has} its labels, but not {quote(job.repo)} in `repos`."
    advice = (
        f"Change the job's labels. Only if it should run there, add it to pools.{pools[0]}.repos."
    )
    return Finding(Cause.DENIED, summary, advice)


def _were_cut(labels: Labels) -> Finding | None:
    if job_labels.TOO_MANY in labels:
        what = f"over {job_labels.MAX_LABELS} labels"
    elif any(label.startswith(job_labels.TOO_LONG) for label in labels):
        what = f"a label of over {job_labels.MAX_LENGTH} characters"
    else:
        return None
    return Finding(Cause.NO_POOL, f"It has {what}, so no pool fits.", "Change the job's labels.")


def _without_shapes(forge: ForgeQueries, labels: Labels) -> Labels:
    """Return the labels with each shape reduced to its base, since that is what names a pool."""
    offered = frozenset().union(*forge.offers().values())
    bases = frozenset(
        parts[0] if (parts := split(each)) and each not in offered else each for each in labels
    )
    return labels if forge.pools_with(bases) else bases


def _lacking_labels(forge: ForgeQueries, labels: Labels) -> Finding:
    name = forge.spec.name
    offers = forge.offers()
    if not offers:
        advice = f'Add "{name}" to the `forges` of a pool.'
        return Finding(Cause.NO_POOL, f"No pool serves forge {name}.", advice)
    offered = frozenset().union(*offers.values())
    unknown = sorted(labels - offered)
    if not unknown:
        pool = min(offers, key=lambda pool: len(labels - offers[pool]))
        lacking = _names(sorted(labels - offers[pool]))
        summary = (
            f"No one pool has all of {_names(sorted(labels))}; the nearest is {pool}, which lacks "
            f"{lacking}."
        )
        return Finding(Cause.NO_POOL, summary, f"Add {lacking} to pools.{pool}.labels.")
    if rules := [label for label in unknown if label.startswith("(")]:
        summary = f"No pool of forge {name} takes a job that is {_names(rules)}."
        return Finding(
            Cause.NO_POOL, summary, _RULES.get(rules[0], "Give the job a pool's labels.")
        )
    of_forge = (
        f" of forge {name}"
        if any(forge.pools_of_others(frozenset([each])) for each in unknown)
        else ""
    )
    summary = f"No pool{of_forge} has the label{'s' if len(unknown) > 1 else ''} {_names(unknown)}"
    plain = sorted(label for label in offered - labels if not label.startswith("("))
    pairs = [
        (_likeness(asked, label), label)
        for asked in unknown[:MAX_COMPARED_LABELS]
        for label in plain
    ]
    likeness, nearest = max(pairs, key=lambda pair: pair[0], default=(0.0, ""))
    if likeness >= SIMILAR:
        pool = next(pool for pool, offer in offers.items() if nearest in offer)
        summary += f"; the nearest is `{nearest}`, in pool {pool}"
    elif plain:
        summary += f"; the pools of forge {name} have {_names(plain)}"
    advice = (
        "Change the job's labels, or add the label to a pool and reload. If other runners serve "
        f"it, add it to forges.{name}.served_elsewhere."
    )
    return Finding(Cause.NO_POOL, f"{summary}.", advice)


_RULES = {
    "(untagged)": "Give the job tags, or set `run_untagged = true` for a pool.",
    "(unprotected)": "Run it from a protected ref, or add a pool that is not `protected`.",
}


def _names(labels: list[str]) -> str:
    return listed(map(quote, labels), "`{}`")


def _likeness(asked: str, offered: str) -> float:
    asked, offered = (label[:MAX_COMPARED_LENGTH].lower() for label in (asked, offered))
    ratio = SequenceMatcher(None, asked, offered).ratio()
    return (1 + ratio) / 2 if asked in offered or offered in asked else ratio
