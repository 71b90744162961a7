"""Issue the ids of machines and runners, and prove later that an id is one of ours."""

from functools import lru_cache

from hostler.core.model.records import Memo

DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
RANGES_KEPT = 200


class Ids:
    """The serial numbers that this state has issued.

    They start from the clock, and each start opens a range of its own. A state that is restored
    from a backup therefore knows that it never issued the later ids, and leaves their machines
    alone.
    """

    def __init__(self, prefix: str, now: float, memo: Memo | None, highest_sequence: int) -> None:
        self.prefix = prefix
        self.memo = memo or Memo("issued", [])
        ranges: list[list[int]] = self.memo.value
        self.last = max(int(now * 1000), highest_sequence, ranges[-1][1] if ranges else 0) + 1
        self.opened = False

    def serial(self) -> int:
        """Return the next number. It also orders leases, jobs and turns."""
        self.last += 1
        return self.last

    def issue(self, kind: str) -> str:
        """Return a new id. The caller must save `memo` with the record that bears it."""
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
        """Whether this state issued the id, for a record of this kind."""
        tail = name.removeprefix(f"{self.prefix}-{kind}")
        if tail == name or not 0 < len(tail) < 16 or any(digit not in DIGITS for digit in tail):
            return False
        serial = int(tail, 36)
        return any(first <= serial <= last for first, last in self.memo.value)


def spell(number: int) -> str:
    """Return the number in base 36."""
    rest, digit = divmod(number, 36)
    return _leading(rest) + DIGITS[digit] if rest else DIGITS[digit]


_leading = lru_cache(maxsize=16)(spell)  # serials in a row differ in their last digit alone
