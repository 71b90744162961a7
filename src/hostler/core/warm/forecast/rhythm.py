"""Learn the weekly pattern: how often work arrives at each time of the day and week, in UTC."""

from math import expm1, log

HOUR, DAY, WEEK = 3600.0, 86400.0, 604800.0
HALF_LIFE = 28 * DAY
PRIOR = 2.0  # arrivals: until a cell should have had so many, the coarser rate counts for more

# The share of all time that one cell of each table covers, and where the table begins.
_ALL, _WORKDAY, _WEEKEND, _WEEK, CELLS = 0, 1, 25, 49, 217
_SHARES = (1.0, HOUR / DAY * 5 / 7, HOUR / WEEK)


def _cells(wall: float) -> tuple[int, int, int]:
    """Return the table cells of a time: all time, its hour of day and its hour of week."""
    of_week = (wall + 3 * DAY) % WEEK  # Unix time began on a Thursday
    of_day = of_week % DAY
    hour = (_WORKDAY if of_week < 5 * DAY else _WEEKEND) + int(of_day // HOUR)
    return _ALL, hour, _WEEK + int(of_week // HOUR)


class Rhythm:
    def __init__(self) -> None:
        self.arrivals = [0.0] * CELLS
        self.seconds = [0.0] * CELLS

    def watch(self, wall: float, seconds: float) -> None:
        """Record that so many seconds at this time were observed, and let older data fade."""
        for cell, portion in zip(_cells(wall), _SHARES, strict=True):
            kept = 0.5 ** (seconds / (HALF_LIFE * portion))
            self.arrivals[cell] *= kept
            self.seconds[cell] = self.seconds[cell] * kept + seconds

    def watch_hours(self, wall: float, hours: int) -> None:
        """Do as `watch` does for many hours in a row, at a cost that stops growing at a week."""
        a_week = int(WEEK / HOUR)
        watched: dict[tuple[int, float], float] = {}
        for hour in range(min(hours, a_week)):
            seconds = len(range(hour, hours, a_week)) * HOUR
            for key in zip(_cells(wall + hour * HOUR), _SHARES, strict=True):
                watched[key] = watched.get(key, 0.0) + seconds
        for (cell, portion), seconds in watched.items():
            memory = HALF_LIFE * portion / log(2)
            lost = -expm1(-seconds / memory)
            self.arrivals[cell] *= 1 - lost
            self.seconds[cell] += (memory - self.seconds[cell]) * lost

    def count(self, wall: float, weight: float) -> None:
        for cell in _cells(wall):
            self.arrivals[cell] += weight

    def rates(self, wall: float) -> list[float]:
        """Return the arrivals a second for each of this time's three cells."""
        if not (flat := self._flat()):
            return [0.0] * 3
        _, hour, of_week = _cells(wall)
        hourly = self._rate(hour, flat)
        return [flat, hourly, self._rate(of_week, hourly)]

    def peaks(self) -> list[float]:
        """Return an upper bound on `rates` over the whole week."""
        if not (flat := self._flat()):
            return [0.0] * 3
        hourly = max(self._rate(cell, flat) for cell in range(_WORKDAY, _WEEK))
        return [flat, hourly, max(self._rate(cell, hourly) for cell in range(_WEEK, CELLS))]

    def _flat(self) -> float:
        flat = self.arrivals[_ALL] / (self.seconds[_ALL] + HOUR)
        return flat if flat >= 1e-12 else 0.0

    def _rate(self, cell: int, coarser: float) -> float:
        return (self.arrivals[cell] + PRIOR) / (self.seconds[cell] + PRIOR / coarser)
