"""Follow which shapes a pool's jobs ask for, so that its warm capacity has those shapes.

Each arrival adds to its shape's score, and fades the others'. A pool's `min_idle` is shared out by
these scores, so shapes never multiply it. Only shapes with a score have a forecast.
"""

from hostler.core.model.state import PoolState, State

FADE = 0.95  # so a shape leads after 14 jobs in a row
MAX_SHAPES = 16
STICKINESS = 0.2  # of a slot, in favour of the shape that has it
PLAIN = ""  # the key of machines with no shape


def scores(state: State, pool: PoolState) -> dict[str, float]:
    """Return the score of each subpool's key. At first all of it is with the plain machines."""
    memo = state.memos.get(f"shapes/{pool.spec.name}")
    return memo.value if memo and pool.spec.shapes else {PLAIN: 1.0}


def is_followed(state: State, subpool: PoolState) -> bool:
    """Whether a subpool's shape is among those that were asked for lately."""
    return subpool.shape in scores(state, subpool.root) and not subpool.root.deferred


def arrived(state: State, subpool: PoolState) -> None:
    """Count a job or a caller for this subpool or, with no shape, for the pool itself."""
    pool = subpool.root
    if pool.spec.shapes is None or not pool.spec.warm.asks_for_spares:
        return
    faded = {key: score * FADE for key, score in scores(state, pool).items()}
    faded[subpool.shape] = faded.get(subpool.shape, 0.0) + 1 - FADE
    if len(faded) > MAX_SHAPES:
        last = min(
            (key for key in faded if key not in (PLAIN, subpool.shape)), key=faded.__getitem__
        )
        del faded[last]
        state.replan_each(filter(None, [pool.subpools.get(last)]))
    state.keep(f"shapes/{pool.spec.name}", faded)
    share_out(state, pool, sum(pool.warm_shares.values()))


def forget(state: State, subpool: PoolState) -> None:
    """Drop the score of a subpool that is gone, and give its warm slots to the others."""
    pool = subpool.root
    if subpool.shape in (known := scores(state, pool)):
        state.keep(
            f"shapes/{pool.spec.name}", {k: v for k, v in known.items() if k != subpool.shape}
        )
        share_out(state, pool, sum(pool.warm_shares.values()))


def share(state: State, subpool: PoolState, min_idle: int) -> int:
    """Return a subpool's part of its pool's `min_idle`."""
    pool = subpool.root
    if sum(pool.warm_shares.values()) != min_idle:
        share_out(state, pool, min_idle)
    return pool.warm_shares.get(subpool.shape, 0)


def share_out(state: State, pool: PoolState, slots: int) -> None:
    """Divide the slots by the largest remainders, and replan the subpools whose part changes."""
    before, members = pool.warm_shares, {PLAIN: pool} | pool.subpools if slots else {}
    known = scores(state, pool).items()
    usable = {key: s for key, s in known if key in members and members[key].configured}
    total = sum(usable.values())
    exact = {key: slots * score / total for key, score in usable.items()} if total else {}
    shares = {key: int(part) for key, part in exact.items()} or {PLAIN: slots}

    def claim(key: str) -> float:
        return exact[key] - shares[key] + STICKINESS * (before.get(key, 0) > shares[key])

    for key in sorted(exact, key=claim, reverse=True)[: slots - sum(shares.values())]:
        shares[key] += 1
    pool.warm_shares = shares
    for key in {**before, **shares}:
        if before.get(key, 0) != shares.get(key, 0):
            state.replan(pool.subpools.get(key, pool))
