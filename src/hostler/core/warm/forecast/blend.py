"""Fit an arrival rate as a weighted sum of signals, online."""

from collections.abc import Sequence
from operator import mul

HALF_LIFE = 21 * 86400.0
RIDGE = 10.0  # the first guess is worth so many arrivals
SWEEPS = 2  # each fit goes on from the last
WATCHES_A_FIT = 64


class Blend:
    """A least-squares fit with no negative weight. Weighting by 1 / rate makes it a Poisson fit."""

    def __init__(self, guess: Sequence[float]) -> None:
        self.guess = guess
        self.weights = list(guess)
        self.products = [[0.0] * len(guess) for _ in guess]
        self.hits = [0.0] * len(guess)
        self._watched: list[list[float]] = []
        self._seconds = 0.0

    def watch(self, signals: Sequence[float], seconds: float, least: float) -> None:
        """Record that the signals had these values for so many seconds."""
        self._seconds += seconds
        scale = (seconds / max(least, sum(map(mul, self.weights, signals)))) ** 0.5
        self._watched.append([scale * signal for signal in signals])
        if len(self._watched) >= WATCHES_A_FIT:
            self.fit()

    def count(self, signals: Sequence[float], least: float) -> None:
        """Record an arrival while the signals had these values."""
        rate = max(least, sum(map(mul, self.weights, signals)))
        self.hits = [hit + signal / rate for hit, signal in zip(self.hits, signals, strict=True)]

    def fit(self) -> None:
        """Update the weights by coordinate descent, letting old data fade."""
        kept, weights = 0.5 ** (self._seconds / HALF_LIFE), self.weights
        columns = list(zip(*self._watched, strict=True))
        self._watched, self._seconds = [], 0.0
        self.hits = [hit * kept for hit in self.hits]
        for i, column in enumerate(columns):
            for j in range(i + 1):
                product = (self.products[i][j] + sum(map(mul, column, columns[j]))) * kept
                self.products[i][j] = self.products[j][i] = product
        for _ in range(SWEEPS):
            for i, row in enumerate(self.products):
                pull = self.hits[i] - sum(map(mul, row, weights))
                pull += RIDGE * (self.guess[i] - weights[i])
                weights[i] = max(0.0, weights[i] + pull / (row[i] + RIDGE))
