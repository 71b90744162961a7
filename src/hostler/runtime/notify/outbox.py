"""What one target has been told, and what it is still to be told. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hostler.config.notify import Event, NotifyConfig
from hostler.runtime.problems import CONFIG

MAX_WAITING = 500  # further notices are only counted
MAX_TEXT = 1000
MAX_LISTED = 10  # in a message that stands for many notices


@dataclass(frozen=True, slots=True)
class Notice:
    event: Event
    text: str


@dataclass(slots=True)
class Outbox:
    """Its fields are stored in the state."""

    told: dict[str, str] = field(default_factory=dict)  # the problems that stand, by id
    waiting: list[Notice] = field(default_factory=list)
    unlisted: int = 0

    def add(self, target: NotifyConfig, event: Event, text: str) -> None:
        if event not in target.events:
            return
        if len(self.waiting) < MAX_WAITING:
            self.waiting.append(Notice(event, text[:MAX_TEXT]))
        else:
            self.unlisted += 1


class ProblemWatch:
    """Turns the current problems into one notice as each begins, and one as it ends.

    A change counts once it has held for `after`, so that one failed poll tells nobody.
    """

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._changed_at: dict[str, float] = {}

    def compare(self, target: NotifyConfig, problems: Mapping[str, str], now: float) -> bool:
        """Take the messages of the problems that stand, by id. Return whether anything is new."""
        outbox, told = self._outbox, self._outbox.told
        changed = sorted(problems.keys() ^ told.keys())
        self._changed_at = {key: self._changed_at.get(key, now) for key in changed}
        due = [
            key for key in changed if key != CONFIG and now >= self._changed_at[key] + target.after
        ]
        if problems.get(CONFIG) != told.get(CONFIG):  # someone is waiting for this verdict
            due.append(CONFIG)
        for key in due:
            self._changed_at.pop(key, None)
            if key in problems:
                told[key] = problems[key]
                outbox.add(target, "config.refused" if key == CONFIG else "problem", told[key])
            else:
                outbox.add(target, "problem.over", f"This is over: {told.pop(key)}")
        return bool(due)


TITLES: dict[Event, str] = {
    "problem": "problem",
    "problem.over": "problem over",
    "job.lost": "job lost",
    "config.refused": "reload refused",
}


def message(notices: Sequence[Notice], unlisted: int = 0) -> tuple[str, str]:
    """Return the title and the body of one message for all these notices."""
    if len(notices) == 1 and not unlisted:
        return TITLES[notices[0].event], notices[0].text
    lines = [f"{TITLES[each.event]}: {each.text}" for each in notices[:MAX_LISTED]]
    if rest := len(notices) + unlisted - len(lines):
        lines.append(f"and {rest} more; see the log and `hostler status`")
    return f"{len(notices) + unlisted} notices", "\n".join(lines)
