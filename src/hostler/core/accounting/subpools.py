"""Give each shape that is in use a *subpool*: a part of its pool, with machines of that size.

The passes treat a subpool as a pool. It has its own machines, leases, backoffs and warm level, and
shares its pool's cap, budget, create rate, mode and lease keys. A subpool's runners have just the
labels that its jobs wrote, so two spellings of one shape are two subpools.

A record has its pool's name and its subpool's *key*, from which the subpool is made again after a
restart: the labels with commas between, and "+ram=GB" if `grow_on_oom` has raised its memory.
"""

from dataclasses import replace

from hostler.core import shapes
from hostler.core.accounting import caps
from hostler.core.model.state import PoolState, State
from hostler.core.shapes import MENU, BadShape, Shape
from hostler.core.sizes import Size
from hostler.core.spec import Labels

GROWN = "+ram="
MAX_VERDICTS = 4096

Sizes = dict[str, tuple[Size, ...]]  # by provider; empty until its catalogue has been read


def key_of(labels: Labels, ram: float = 0.0) -> str:
    return ",".join([*sorted(labels), *([f"{GROWN}{ram:g}"] if ram else [])])


def refusal(state: State, pool: PoolState, forge: str, labels: Labels) -> str | None:
    """Return why the pool refuses a job's shape, or "" if it allows it.

    None means that the job does not ask this pool for a shape.
    """
    if (forge, labels) not in pool.verdicts:
        if len(pool.verdicts) >= MAX_VERDICTS:
            pool.verdicts.clear()
        pool.verdicts[forge, labels] = _judge(state, pool, forge, labels)
    return pool.verdicts[forge, labels]


def _judge(state: State, pool: PoolState, forge: str, labels: Labels) -> str | None:
    offer = pool.spec.offers[forge]
    asked = labels - offer
    if not asked or state.forges[forge].spec.advertises:
        return None
    if not all(parts and parts[0] in offer for parts in map(shapes.split, asked)):
        return None
    if len(asked) > 1:
        return "a job has one shape, in one label"
    return label_refusal(state, pool, *asked)


def label_refusal(state: State, pool: PoolState, label: str) -> str:
    """Return why the pool refuses the shape in a label, or "" if it allows it."""
    if pool.spec.shapes is None:
        return "it allows no shapes"
    if len(label) > shapes.MAX_LABEL:
        return f"the label is longer than {shapes.MAX_LABEL} characters"
    try:
        shape = shape_in(pool, frozenset([label]))
    except BadShape as error:
        return str(error)
    if refused := pool.spec.shapes.refusal(shape):
        return refused
    return "" if sizes_of(state, pool, shape) else "none of its providers has room for so much"


def shape_in(pool: PoolState, labels: Labels) -> Shape:
    """Return the shape that these labels ask the pool for, which may be empty."""
    for label in labels.difference(*pool.spec.offers.values()):
        if parts := shapes.split(label):
            return shapes.parse(parts[1])
    return Shape()


def sizes_of(state: State, pool: PoolState, shape: Shape) -> Sizes:
    """Return the providers that can make the shape within their caps, or may turn out to."""
    found: Sizes = {}
    for provider in (state.providers[source.provider] for source in pool.spec.sources):
        spec, cap = provider.spec, provider.cap
        if not spec.shape_keys or (shape.image and "image" not in spec.shape_keys):
            continue
        catalog = spec.catalogs.get(pool.spec.name)
        sizes = shapes.sizes_for(shape, catalog) if catalog else ()
        if cap:
            most = cap.limit._replace(machines=1)
            sizes = tuple(size for size in sizes if not caps.weight(cap, size).exceeds(most))
        if sizes or catalog is None:
            found[spec.name] = sizes
    return found


def size_plain_machines(state: State, pool: PoolState) -> None:
    """Note what a pool's machines with no shape have, as far as the catalogues say."""
    for spec in (state.providers[source.provider].spec for source in pool.spec.sources):
        if catalog := spec.catalogs.get(pool.spec.name):
            pool.sizes[spec.name] = (catalog.default,)
        elif spec.max_cpus is not None or spec.max_ram is not None:
            pool.unread.add(spec.name)


def is_full(pool: PoolState) -> bool:
    """Whether the pool has as many shapes in use as it may. Those of its menu are not counted."""
    rules = pool.spec.shapes
    return rules is None or len(pool.subpools) - len(pool.spec.menu_offers) >= rules.max_in_use


def obtain(state: State, pool: PoolState, key: str) -> PoolState | None:
    """Return the subpool for a shape that is allowed, or None if too many are in use."""
    return pool.subpools.get(key) or (None if is_full(pool) else _add(state, pool, key))


def restore(state: State, name: str, key: str) -> PoolState:
    """Return a record's subpool, whatever the limit. It drains if its shape is now refused."""
    pool = state.pool(name)
    return (pool.subpools.get(key) or _add(state, pool, key)) if key else pool


def remembered(state: State) -> list[tuple[str, str]]:
    """Return the pool and key of each subpool that has a memo. Only `drop` forgets that."""
    names = (name.removeprefix("pool/") for name in state.memos if name.startswith("pool/"))
    return [(pool, key[:-1]) for pool, _, key in (name.partition("[") for name in names) if key]


def _add(state: State, pool: PoolState, key: str) -> PoolState:
    name, own = shapes.subpool_name(pool.spec.name, key), pool.spec
    shape, offers = _wanted(state, pool, key)
    sizes = {} if shape is None else sizes_of(state, pool, shape)
    image = own.shapes.image.get(shape.image or "", "") if own.shapes and shape else ""
    sources = tuple(
        replace(
            source,
            price=source.price_of(next(iter(sizes[source.provider]), None)),
            template=f"{source.template} {image}".rstrip(),
        )
        for source in own.sources
        if source.provider in sizes
    )
    spec = replace(
        own,
        name=name,
        sources=sources,
        offers=offers if sizes else {},
        max_machines=own.max_machines if sizes else 0,
        warm=replace(own.warm, min_suspended=0),
        shapes=None,
        menu_offers={},
    )
    subpool = PoolState(spec, pool.bucket, bool(sizes), pool.mode, keys=pool.keys, cap=pool.cap)
    subpool.root, subpool.shape, subpool.image, subpool.sizes = pool, key, image, sizes
    subpool.unread = {provider for provider, found in sizes.items() if not found}
    subpool.memory = state.memory_of(name)
    state.pools[name] = pool.subpools[key] = subpool
    caps.attach(state, subpool)
    for forge in (state.forges[each] for each in spec.offers):
        forge.pools.append(subpool)
        if key.endswith(MENU):
            forge.declare(subpool)
    if group := state.advert_groups.get(pool):
        state.advert_groups[subpool] = group
    state.replan(subpool)
    return subpool


def _wanted(state: State, pool: PoolState, key: str) -> tuple[Shape | None, dict[str, Labels]]:
    """Return a key's shape if the pool allows it, and its runners' labels by forge."""
    spec = pool.spec
    if key.endswith(MENU):
        label = key.removesuffix(MENU)
        offers = dict(spec.menu_offers.get(label, {}))
        return shape_in(pool, frozenset([label])) if offers else None, offers
    parts = key.split(",")
    ram = float(parts.pop().removeprefix(GROWN)) if parts[-1].startswith(GROWN) else 0.0
    labels = frozenset(parts)
    try:
        shape = shape_in(pool, labels)
    except BadShape:  # a plain label that the pool no longer has
        return None, {}
    if spec.shapes is None or spec.shapes.refusal(shape):
        return None, {}
    if ram and not (spec.grow_on_oom and spec.shapes.ram and ram in spec.shapes.ram):
        return None, {}
    offers = {
        forge: labels
        for forge, offer in spec.offers.items()
        if not state.forges[forge].spec.advertises
        and (labels <= offer or refusal(state, pool, forge, labels) is not None)
    }
    return shape._replace(ram=ram or shape.ram), offers


def drop(state: State, subpool: PoolState) -> None:
    """Forget a subpool that nothing refers to any more."""
    name = subpool.spec.name
    del state.pools[name], subpool.root.subpools[subpool.shape]
    caps.detach(state, subpool)
    state.advert_groups.pop(subpool, None)
    for due in (state.due_pools, *state.due_forges.values()):
        due.pop(subpool, None)
    for forge in state.forges.values():
        if forge.spec.name in subpool.spec.offers:
            forge.pools.remove(subpool)
        for target in forge.supplies_of.pop(subpool, ()):
            del forge.runner_supply[target]
        for queue in forge.queues_of.pop(subpool, ()):
            queue.set_takers(target for target in queue.takers if target[0] is not subpool)
        forge.runner_cap_line.discard(subpool)
        forge.open_pools.discard(subpool)
        forge.jobless.pop(name, None)
        del forge.serving[name]
    state.forget(f"pool/{name}")
