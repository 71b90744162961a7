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

    def tell(self, target: NotifyConfig, key: str, problem: str | None) -> None:
        """Add a problem's notice or, for None, that of its end."""
        if problem is None:
            self.add(target, "problem.over", f"This is over: {self.told.pop(key)}")
        else:
            self.told[key] = problem
            is_verdict = key == CONFIG and "config.refused" in target.events
            self.add(target, "config.refused" if is_verdict else "problem", problem)

    def take_verdict(self, target: NotifyConfig, refusal: str | None) -> bool:
        """Tell of a refused config, or of its end, at once. Return whether that is new."""
        if is_new := refusal != self.told.get(CONFIG):
            self.tell(target, CONFIG, refusal)
        return is_new


class ProblemWatch:
    """Turns the current problems into one notice as each begins, and one as it ends.

    A change counts once it has held for `after`, so that one failed poll tells nobody.
    """

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._changed_at: dict[str, float] = {}

    def compare(self, target: NotifyConfig, problems: Mapping[str, str], now: float) -> bool:
        """Take the messages of the problems that stand, by id. Return whether anything is new."""
        changed = sorted((problems.keys() ^ self._outbox.told.keys()) - {CONFIG})
        self._changed_at = {key: self._changed_at.get(key, now) for key in changed}
        due = [key for key in changed if now >= self._changed_at[key] + target.after]
        for key in due:
            del self._changed_at[key]
            self._outbox.tell(target, key, problems.get(key))
        return self._outbox.take_verdict(target, problems.get(CONFIG)) or bool(due)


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
