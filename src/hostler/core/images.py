"""Decides when a pool's image is baked, and whether machines use the one that there is."""

from dataclasses import dataclass
from math import inf

MAX_AGE = 7 * 86400.0
FIRST_RETRY, MAX_RETRY = 300.0, 86400.0


@dataclass(frozen=True, slots=True)
class Baked:
    """An image that a trial machine has passed."""

    id: str
    name: str
    digest: str  # of the settings that it was made from
    at: float
    by_hand: bool = False


@dataclass(frozen=True, slots=True)
class Failures:
    """The builds in a row, from the same settings, that have not succeeded."""

    digest: str
    count: int
    at: float  # of the last one
    cause: str


def is_kept(image: Baked, bake: bool) -> bool:
    """Whether the pool still wants the image. One that it baked by itself goes with `bake`."""
    return bake or image.by_hand


def is_used(image: Baked, digest: str, bake: bool) -> bool:
    """Whether new machines start from the image. An old one is better than none."""
    return is_kept(image, bake) and image.digest == digest


def next_build(image: Baked | None, failures: Failures | None, digest: str, bake: bool) -> float:
    """Return when to begin a build. Each costs two machines, so failures back off."""
    if not bake:
        return inf
    due = image.at + MAX_AGE if image and image.digest == digest else -inf
    if failures and failures.digest == digest:
        pause = min(FIRST_RETRY * 2.0 ** min(failures.count - 1, 20), MAX_RETRY)
        return max(due, failures.at + pause)
    return due


def one_more(failures: Failures | None, digest: str, now: float, cause: str) -> Failures:
    earlier = failures.count if failures and failures.digest == digest else 0
    return Failures(digest, earlier + 1, now, cause)
