"""How often to look at something that OpenStack is working on."""

from collections.abc import Iterator


def pauses() -> Iterator[float]:
    pause = 0.2
    while True:
        yield pause
        pause = min(pause * 1.4, 5.0)
