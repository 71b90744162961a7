"""Shell that writes a TOML file, in which some values are known only on the machine."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from shlex import quote

from pydantic import SecretStr

_QUOTED = r"""quoted() { printf '"%s"' "$(printf %s "$1" | sed 's/[\\"]/\\&/g')"; }
"""


@dataclass(frozen=True, slots=True)
class Text:
    """A TOML string whose value is that of a shell word."""

    word: str


@dataclass(frozen=True, slots=True)
class Texts:
    """Items of a TOML list: one string for each field that these shell words expand to, or none."""

    words: str


def write_table(file: str, heading: str, table: Mapping[str, object]) -> str:
    """Return shell that writes a table to a private file.

    It also defines the shell function `quoted`, which makes a TOML or JSON string.
    """
    words, literal = [], f"{heading}\n"
    for key, value in table.items():
        for piece in (f"{key} = ", *_pieces(value), "\n"):
            if isinstance(piece, str):
                literal += piece
            else:
                words += [quote(literal), _word(piece)]
                literal = ""
    words.append(quote(literal))
    return f"{_QUOTED}(umask 077 && printf %s {' '.join(words)} >{file}) || exit 1\n"


def secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(item)


def _word(piece: Text | Texts) -> str:
    if isinstance(piece, Texts):
        return f'"$(for each in {piece.words}; do quoted "$each"; printf ,; done)"'
    return f'"$(quoted {piece.word})"'


def _pieces(value: object) -> Iterator[str | Text | Texts]:
    if isinstance(value, Text | Texts):
        yield value
    elif isinstance(value, dict):
        yield "{"
        for number, (key, item) in enumerate(value.items()):
            yield from (", " if number else "", *_pieces(key), " = ", *_pieces(item))
        yield "}"
    elif isinstance(value, list):
        yield "["
        for item in value:
            yield from (*_pieces(item), "" if isinstance(item, Texts) else ",")
        yield "]"
    else:
        plain = value.get_secret_value() if isinstance(value, SecretStr) else value
        yield json.dumps(plain, ensure_ascii=False).replace("\x7f", "\\u007f")
