"""Explain why a job does not get the shape that it asks for."""

from hostler.core.model.records import Job
from hostler.core.queries import ForgeQueries, PoolQueries
from hostler.core.shapes import MAX_LABEL, MENU, BadShape, parse, split, subpool_name
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import count, listed, quote

MAX_POOLS = 3


def refused(forge: ForgeQueries, job: Job) -> Finding | None:
    """Say what the job has asked for, and what each pool with that label allows."""
    refusals = forge.shape_refusals(job.labels)
    if not refusals:
        return None
    asked = listed((quote(label) for label in sorted(job.labels) if split(label)), "`{}`")
    sentences = [f"It asks for {asked}."]
    for name, refusal in list(refusals.items())[:MAX_POOLS]:
        rules = forge.shape_rules(name)
        allowed = f" It allows {rules}." if rules else ""
        sentences.append(f"Pool {name} refuses that: {quote(refusal)}.{allowed}")
    advice = _advice(forge, job, next(iter(refusals)))
    return Finding(Cause.SHAPE_REFUSED, " ".join(sentences), advice)


def _advice(forge: ForgeQueries, job: Job, pool: str) -> str:
    """Advise a change of the config only where one would help."""
    label, *others = job.labels - forge.offers()[pool]
    try:
        shape = parse((split(label) or ("", ""))[1])
    except BadShape:
        shape = None
    if shape is None or others or len(label) > MAX_LABEL:
        return "Change the job's label."
    if (rules := forge.shape_rules(pool)) is None or rules.refusal(shape):
        return f"Change the job's label, or allow it in pools.{pool}.shapes."
    return (
        f"Change the job's label, or give pool {pool} a provider that can make it. "
        "A provider's max_cpus and max_memory also limit one machine."
    )


def too_many(view: View, pool: str) -> Finding:
    rules = view.queries.spec.pools[pool].shapes
    summary = f"Pool {pool} is at its cap of {count(rules.max_in_use if rules else 0, 'shape')}"
    advice = f"Wait, or raise pools.{pool}.shapes.max_in_use."
    return Finding(Cause.POOL_CAP, f"{summary} in use, and this job has another.", advice)


def on_menus(view: View, forges: list[str]) -> str:
    """Return a sentence to add for an unseen job, if one of these forges shows only a menu's."""
    spec = view.queries.spec
    declaring = {name for name in forges if spec.forges[name].advertises}
    for name, pool in spec.pools.items():
        if pool.shapes and not declaring.isdisjoint(pool.offers):
            return (
                " With scale sets, a shape is seen only if it is on the menu, spelled as it is "
                f"there, and a provider can make it; see `hostler why {name}`."
            )
    return ""


def beyond_providers(pool: PoolQueries) -> list[str]:
    """Return the labels on the pool's menu that none of its providers can make."""
    served = {part.spec.name for part in pool.parts() if part.configured}
    menu = pool.spec.menu_offers
    return [label for label in menu if subpool_name(pool.spec.name, label + MENU) not in served]
