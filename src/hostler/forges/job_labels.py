"""Bound the labels that a workflow's author wrote, and tell whether a pool may serve them."""

from collections.abc import Callable, Sequence
from functools import cached_property

from hostler.adapters import Pools, PoolView
from hostler.core import shapes
from hostler.core.spec import Labels

MAX_LENGTH = 1024
MAX_LABELS = 256
TOO_LONG = "(too long: "  # begins what is left of such a label
TOO_MANY = "(too many labels)"


def bounded(labels: Sequence[str]) -> list[str]:
    """Return a job's labels, cut to a size that is cheap to keep. What is cut fits no pool.

    To refuse such a job instead would fail the whole list that it is in.
    """
    kept = [
        label if len(label) <= MAX_LENGTH else f"{TOO_LONG}{label[:100]})"
        for label in labels[:MAX_LABELS]
    ]
    return [*kept, TOO_MANY] if len(labels) > MAX_LABELS else kept


def base_of(label: str) -> str:
    """Return the label without its shape, if it has one."""
    parts = shapes.split(label)
    return parts[0] if parts else label


class Offers:
    """The labels that some pools offer.

    Any shape of a pool's label counts, if the pool has shapes. The core decides which are allowed,
    and must see a job to say why it is refused.
    """

    def __init__(self, pools: Pools, offer: Callable[[PoolView], Labels]) -> None:
        self._pools, self._offer = pools, offer

    @cached_property
    def _offers(self) -> list[tuple[Labels, bool]]:
        # Not in the constructor, since `offer` raises for a pool that the config's check refuses.
        return [(self._offer(pool), bool(pool.shape_keys)) for pool in self._pools.values()]

    def fit(self, labels: Labels) -> bool:
        """Return whether any of the pools may serve a job with these labels."""
        return any(labels <= offer for offer, _ in self._offers) or self.fit_with_shapes(labels)

    def fit_with_shapes(self, labels: Labels) -> bool:
        """Return whether a pool that has shapes may serve it, whether or not it names one."""
        return any(
            all(label in offer or base_of(label) in offer for label in labels)
            for offer, has_shapes in self._offers
            if has_shapes
        )
