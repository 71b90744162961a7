"""Record every event, action and decision of a run. They are turned into text only on request."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from hashlib import blake2b
from json import JSONEncoder
from operator import attrgetter
from typing import Any

from hostler.core.actions import Action
from hostler.core.events import DemandCounted, Reconfigured
from hostler.core.model.records import Decision
from hostler.core.reports import JobReport, MachineRef, RunnerRef, RunnerReport, Sighting
from hostler.core.sizes import Size
from hostler.sim.model.scenario import PREFIX

MAX_LINE = 220


class Trail:
    def __init__(self, began_at: float) -> None:
        self.began_at = began_at
        self.entries: list[tuple[float, object]] = []
        self.decisions: list[tuple[int, float, list[Decision]]] = []  # after so many entries

    def note(self, now: float, text: str) -> None:
        self.entries.append((now, text))

    def decided(self, now: float, decisions: list[Decision]) -> None:
        self.decisions.append((len(self.entries), now, decisions))

    def digest(self) -> str:
        """Return a hash of every event, action and decision, so that two runs can be compared."""
        text = _ENCODER.encode((self.entries, self.decisions))
        return blake2b(text.encode(), digest_size=16).hexdigest()

    def timeline(self, last: int, about: tuple[str, ...] = ()) -> list[str]:
        """Return the last lines, after the earlier ones that name something in `about`."""
        entries = list(self.entries)
        for place, at, decisions in reversed(self.decisions):
            entries[place:place] = [(at, decision) for decision in decisions]
        lines = [f"{at - self.began_at:9.1f} {self._line(entry)}" for at, entry in entries]
        named = re.compile("|".join(rf"\b{re.escape(_short(name))}\b" for name in about) or "$^")
        story = [line for line in lines[:-last] if named.search(line)][-last:]
        gap = ["..."] if len(lines) > last else []
        return [line[:MAX_LINE] for line in (*story, *gap, *lines[-last:])]

    def _line(self, entry: object) -> str:
        if isinstance(entry, str):
            return _short(f"world  {entry}")
        if isinstance(entry, Decision):
            subjects = " ".join(filter(None, (entry.machine, entry.lease, entry.runner, entry.job)))
            return _short(f"core   {entry.kind} {subjects}: {entry.message}")
        return _short(f"{'action' if isinstance(entry, Action) else 'event '} {self._text(entry)}")

    def _text(self, value: Any) -> str:
        if isinstance(value, JobReport):
            return ":".join(filter(None, (value.id, value.state, value.runner)))
        if isinstance(value, RunnerReport):
            return f"{value.name}:{value.presence}"
        if isinstance(value, Sighting):
            return f"{value.id}:{value.power}{':doomed' * value.doomed}"
        if isinstance(value, MachineRef | RunnerRef):
            return value.id if isinstance(value, MachineRef) else value.name
        if isinstance(value, Size):
            return f"{value.name}:{value.cpu:g}x{value.ram:g}"
        if isinstance(value, Reconfigured):
            pools = value.spec.pools.values()
            return "Reconfigured " + ", ".join(
                f"{p.name}(cap={p.max_machines} min_idle={p.warm.rule.min_idle}"
                f"{f' shapes={p.shapes}' if p.shapes else ''})"
                for p in pools
            )
        if is_dataclass(value):
            pairs = ((f.name, getattr(value, f.name)) for f in fields(value))
            shown = (f"{name}={self._text(v)}" for name, v in pairs if v not in ("", (), None))
            return f"{type(value).__name__}({' '.join(shown)})"
        if isinstance(value, Mapping):
            return " ".join(f"{self._text(key)}={item}" for key, item in value.items())
        if isinstance(value, tuple | frozenset):
            items = sorted(value) if isinstance(value, frozenset) else value
            return f"[{' '.join(map(self._text, items))}]"
        if isinstance(value, float):
            return f"{value - self.began_at if value > self.began_at / 2 else value:.1f}"
        return str(value)


def _short(text: str) -> str:
    return text.replace(f"{PREFIX}-", "")


@cache
def _speller(cls: Any) -> Callable[[Any], object]:
    """Return how to put a value in JSON: every field, in a form that no hash seed changes."""
    if cls is frozenset:
        return sorted
    if cls is DemandCounted:
        return lambda event: (cls.__name__, event.forge, list(event.waiting.items()), event.jobs)
    return attrgetter("__class__.__name__", *(field.name for field in fields(cls)))


_ENCODER = JSONEncoder(default=lambda value: _speller(value.__class__)(value), check_circular=False)
