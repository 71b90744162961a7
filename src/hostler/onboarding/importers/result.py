"""The config that an import builds, and its report of what was changed or left out."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unicodedata import combining, normalize

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from hostler.config import parse
from hostler.config.checks import LEFT_TO_FILL_IN
from hostler.config.loading import MAX_TABLES
from hostler.config.problems import Place, dotted
from hostler.config.reading import MAX_BYTES
from hostler.errors import ConfigError
from hostler.onboarding.config_builder import ConfigBuilder, Key
from hostler.onboarding.importers.limits import MAX_SECRETS
from hostler.onboarding.importers.placeholders import FILL_IN, blanked
from hostler.onboarding.importers.secrecy import secrets_in, without_secrets
from hostler.onboarding.importers.source import Source
from hostler.util.redaction import MIN_SECRET_LENGTH
from hostler.util.text import printable

NO_MATCH = "hostler has no such setting"
NOT_KNOWN = "the import does not know this key; look for it in hostler's config reference"
MAY_BE_SECRET = "it may hold a secret; copy it by hand"
MAX_FIX_ROUNDS = 20  # rounds of leaving out what hostler's own checks refuse


@dataclass(frozen=True, slots=True)
class Note:
    place: str
    text: str


class Result:
    """Collects what the translators write.

    `scope` and `labels` come from the user, for a format that does not hold them.
    """

    def __init__(self, scope: str | None, labels: Sequence[str]) -> None:
        self.scope = scope
        self.labels = list(labels)
        self.builder = ConfigBuilder()
        self.to_do: list[Note] = []  # places in the new config
        self.changed: list[Note] = []  # places in the old settings, as in `left`
        self.left: list[Note] = []
        self.variables: dict[str, str] = {}  # what each must hold
        self.unresolved: dict[str, str] = {}  # by place in the old settings; see `Source`
        self.gaps: list[str] = []  # what is missing and belongs to no one key
        self._secrets: set[str] = set()
        self._claimed: set[str] = set()  # unresolved places that a key of the config stands for
        self._stand_ins: dict[Key, object] = {}  # for checking keys that are left to fill in
        self._size = 0  # roughly, of all that was put
        self._origins: dict[Key, str] = {}
        self._shared: dict[tuple[str, str], str] = {}

    def keep_out(self, data: object, file: str) -> None:
        """Learn the secrets in a part of the old settings, so that `put` leaves them out."""
        self._secrets |= {each for each in secrets_in(data) if len(each) >= MIN_SECRET_LENGTH}
        if len(self._secrets) > MAX_SECRETS:
            raise ConfigError(printable(f"{file}: more than {MAX_SECRETS:,} secrets"))

    def put(self, key: Key, value: object, origin: str = "") -> None:
        """Set a key from the old settings, without secrets. An empty value is left out.

        `origin` names the old setting, for the report. If that holds a placeholder, the key is left
        for the user to fill in.
        """
        self._size += len(repr(value))
        if self._size > MAX_BYTES:  # one setting may be copied to every pool
            limit = f"the limit of {MAX_BYTES // 2**20} MiB"
            raise ConfigError(f"{origin or dotted(key)}: the config would be larger than {limit}")
        dropped: list[Place] = []
        blanks: dict[Place, str] = {}
        value = blanked(value, blanks, key=key[-1])
        value = without_secrets(value, self._secrets, key, dropped)
        for place in dropped:
            below = dotted(place[len(key) :])
            whole = origin or dotted(key)
            self.left.append(Note(printable(f"{whole}.{below}".rstrip(".")), MAY_BE_SECRET))
        # A schedule is a list of tables, in which a text cannot stand.
        if key[-1] != "schedule" and (words := self.unresolved.get(origin)):
            self._claimed.add(origin)
            self._stand_ins[key] = value or None
            blank = [*value, FILL_IN] if isinstance(value, list) else FILL_IN
            self.guess(key, blank, _unresolved(origin, words))
        elif value not in (None, "", [], {}):
            self.builder.put(key, value)
            self._origins[key] = origin
            for place, words in blanks.items():
                what = _unresolved("it", words)
                self.to_do.append(Note(printable(dotted((*key, *place))), what))

    def copy(self, table: Key, source: Source, **keys: str) -> None:
        """Copy values that need no translating. Each keyword is our key, and its value theirs."""
        for ours, theirs in keys.items():
            self.put((*table, ours), source.value(theirs), source.place(theirs))

    def secret(self, key: Key, variable: str, meaning: str) -> None:
        """Read a key from an environment variable, numbering its name if that is taken."""
        name, number = variable, 1
        while self.variables.setdefault(name, meaning) != meaning:
            name = f"{variable}_{(number := number + 1)}"
        self.builder.put(key, f"env:{name}")

    def guess(self, key: Key, value: object, what: str) -> None:
        """Set a key that the old settings do not give, and list it for the user to fill in."""
        self.builder.put(key, value, f"{FILL_IN}: {what}")
        self.to_do.append(Note(dotted(key), what))

    def put_or_guess(
        self, key: Key, value: object, guess: object, what: str, origin: str = ""
    ) -> None:
        """Set a key that the config needs. A value that is refused is an error."""
        self.put(key, value, origin)
        self._origins.pop(key, None)
        if self.builder.get(*key) is None:
            self.guess(key, guess, what)
        elif key in self._stand_ins:
            self._stand_ins[key] = value or guess

    def lacks(self, place: str, what: str) -> None:
        """Report missing or unknown settings. The config fails `check` until that is seen to."""
        self.to_do.append(Note(place, what))
        self.gaps.append(f"{FILL_IN}: {place}: {what}")

    def leave(self, source: Source, key: str, reason: str) -> None:
        """Report that a setting was not carried over."""
        if source.raw(key) is not None:
            self.left.append(Note(source.place(key), reason))

    def leave_whole(self, source: Source, reason: str) -> None:
        source.skip_all()
        self.left.append(Note(source.place(), reason))

    def change(self, source: Source, key: str, text: str) -> None:
        """Report that a setting was carried over with another value or meaning."""
        self.changed.append(Note(source.place(key), text))

    def leave_the_rest(self, source: Source, reasons: Mapping[str, str]) -> None:
        """Report every unread setting. `reasons` maps patterns for `Source.unread` to why."""
        for pattern, reason in (*reasons.items(), ("*", NOT_KNOWN)):
            for table, key in list(source.unread(pattern)):
                self.leave(table, key, reason)

    def new(self, section: str, wish: str) -> Key:
        """Add a table with a valid, unused name close to `wish`, and return its key."""
        if len(self.builder.get(section) or ()) >= MAX_TABLES:
            raise ConfigError(f"a config holds at most {MAX_TABLES} {section}")
        if any(secret in wish for secret in self._secrets):
            wish = ""
        wish = "".join(c for c in normalize("NFKD", wish) if not combining(c))
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", wish)[:50].strip("-_.") or section.removesuffix("s")
        name, number = stem, 1
        while self.builder.get(section, name) is not None:
            name = f"{stem}-{(number := number + 1)}"
        self.builder.put((section, name), {})
        return section, name

    def shared(self, section: str, wish: str, identity: object) -> tuple[Key, bool]:
        """Like `new`, but once for each `identity`. Also return whether the table is new."""
        if first := (known := (section, repr(identity))) not in self._shared:
            self._shared[known] = self.new(section, wish)[1]
        return (section, self._shared[known]), first

    def link(self, pool: Key, forge: Key, provider: Key) -> tuple[Key, Key]:
        """Make the pool use the forge and the provider. Return the keys of its options for each."""
        self.builder.update(pool, forges=[forge[1]], providers=[provider[1]])
        return (*pool, "forge", forge[1]), (*pool, "provider", provider[1])

    def finish(self) -> tuple[str, ...]:
        """Drop the imported values that keep the config from loading. Return its warnings."""
        for place, words in self.unresolved.items():
            if place not in self._claimed:
                self.lacks(place, f"{_unresolved('it', words)}, and takes it as not set")
        for _ in range(MAX_FIX_ROUNDS):
            if not self.builder.get("pools"):
                reasons = (f"{note.place}: {note.text}" for note in (*self.to_do, *self.left))
                raise ConfigError("there is no pool that hostler can serve", *reasons)
            try:
                return parse(self._with_secrets(self._with_stand_ins()), Path(), "").warnings
            except ConfigError as error:
                problems = error.problems
            if not self._drop_refused(problems):
                break
        raise ConfigError(*(f"the config would not load: {problem}" for problem in problems))

    def _drop_refused(self, problems: Sequence[str]) -> bool:
        dropped, paths = False, {key: dotted(key) for key in self._origins}
        for problem in problems:
            place, _, cause = problem.partition(": ")
            for key, origin in list(self._origins.items()):
                if origin and f"{place}.".startswith((f"{paths[key]}.", f"{paths[key]}[")):
                    del self.builder.get(*key[:-1])[key[-1]], self._origins[key]
                    self.left.append(Note(origin, f"as {place} it is refused: {cause}"))
                    dropped = True
        return dropped

    def _with_stand_ins(self) -> dict[str, Any]:
        trial = ConfigBuilder()
        trial.tables = deepcopy(self.builder.tables)
        for key, value in self._stand_ins.items():
            trial.get(*key[:-1]).pop(key[-1], None)
            trial.put(key, value)
        return trial.tables

    def _with_secrets(self, value: Any, key: str = "") -> Any:
        """Return the tables with placeholders for secrets and guesses, so they can be checked."""
        if isinstance(value, dict):
            return {name: self._with_secrets(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self._with_secrets(item, key) for item in value]
        if isinstance(value, str) and value.removeprefix("env:") in self.variables:
            return _any_private_key() if key == "private_key" else "a-placeholder"
        if value == FILL_IN and key in ("plain_http", "whole_instance"):
            return True
        return LEFT_TO_FILL_IN.sub("filled-in", value) if isinstance(value, str) else value


def _unresolved(place: str, words: str) -> str:
    return f"{place} holds {words}, which the import cannot resolve"


@cache
def _any_private_key() -> str:
    return (
        rsa.generate_private_key(65537, 1024)
        .private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        .decode()
    )
