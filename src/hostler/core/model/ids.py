"""Names for what we make, and the proof that a name is one of ours."""

from functools import lru_cache

from hostler.core.model.records import Memo

DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
RANGES_KEPT = 200


class Ids:
    """Serial numbers start from the clock, and each start opens a range of its own.

    A state restored from a backup therefore knows that it never issued the later names, and
    leaves their machines alone.
    """

    def __init__(self, prefix: str, now: float, memo: Memo | None, highest_place: int) -> None:
        self.prefix = prefix
        self.memo = memo or Memo("issued", [])
        ranges: list[list[int]] = self.memo.value
        self.last = max(int(now * 1000), highest_place, ranges[-1][1] if ranges else 0) + 1
        self.opened = False

    def serial(self) -> int:
        self.last += 1
        return self.last

    def issue(self, kind: str) -> str:
        """A new name. The caller saves `memo` with whatever bears it."""
        serial = self.serial()
        ranges: list[list[int]] = self.memo.value
        if not self.opened:
            self.opened = True
            ranges.append([serial, serial])
            if len(ranges) > RANGES_KEPT:
                ranges[:2] = [[ranges[0][0], ranges[1][1]]]
        ranges[-1][1] = serial
        return f"{self.prefix}-{kind}{spell(serial)}"

    def issued(self, name: str, kind: str) -> bool:
        tail = name.removeprefix(f"{self.prefix}-{kind}")
        if tail == name or not 0 < len(tail) < 16 or any(digit not in DIGITS for digit in tail):
            return False
        serial = int(tail, 36)
        return any(first <= serial <= last for first, last in self.memo.value)


def spell(number: int) -> str:
    """In base 36."""
    rest, digit = divmod(number, 36)
    return _leading(rest) + DIGITS[digit] if rest else DIGITS[digit]


_leading = lru_cache(maxsize=16)(spell)  # serials in a row differ in their last digit alone
