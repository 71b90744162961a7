"""Parses HCL, and works out the expressions that need only variables and locals.

A parsed file has the form of Terraform's JSON, with each attribute as the text "${EXPRESSION}". So
one `Scope` evaluates both forms. What it cannot know stays a placeholder. No file is ever read.
"""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from itertools import chain
from textwrap import dedent
from typing import Any

import hcl2
from hcl2.utils import process_escape_sequences
from lark import Token, Tree, UnexpectedInput

from hostler.errors import ConfigError
from hostler.onboarding.importers import limits

SUFFIXES = (".tf", ".tfvars", ".hcl", ".tofu")
ATTRIBUTES = "(attributes)"  # the key for those outside any block, as in a .tfvars

Node = Tree[Token]

_INTERPOLATION = re.compile(r"(?<!\$)\$\{~?([^{}]*?)~?\}")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "&&": operator.and_,
    "||": operator.or_,
    "+": lambda a, b: float(a) + float(b),
    "-": lambda a, b: float(a) - float(b),
    "*": lambda a, b: float(a) * float(b),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "merge": lambda *maps: reduce(operator.or_, filter(None, maps), {}),
    "concat": lambda *lists: reduce(operator.add, lists, []),
    "coalesce": lambda *values: next((each for each in values if each not in (None, "")), None),
    "lookup": lambda table, key, default=None: table.get(key, default),
    "jsonencode": json.dumps,
    "yamlencode": json.dumps,  # which is YAML too
    "lower": str.lower,
    "upper": str.upper,
    **dict.fromkeys(("tolist", "toset", "tomap", "tostring", "tonumber"), lambda value: value),
}


def has_its_own_syntax(text: str) -> bool:
    """Whether text that begins like TOML has a table of several lines, and no TOML header."""
    return bool(re.search(r"[=\[] *\{ *\n|= *(null\b|<<)", text)) and "[[runners" not in text


def parse(text: str, name: str) -> dict[str, Any]:
    if len(text) > limits.MAX_HCL_BYTES:
        raise ConfigError(f"{name}: HCL is limited to {limits.MAX_HCL_BYTES // 1024} KiB")
    try:
        body = _body(_tree(text), text)
    except UnexpectedInput as error:
        place = f"line {error.line}, column {error.column}: " if error.line > 0 else ""
        raise ConfigError(f"{name}: {place}not valid HCL") from None
    blocks = {key: value for key, value in body.items() if not isinstance(value, str)}
    return blocks | {ATTRIBUTES: {key: body[key] for key in body if key not in blocks}}


def _tree(text: str) -> Node:
    return _parts(hcl2.parses_to_tree(text + "\n"))[0]


def _parts(node: Node) -> list[Node]:
    """Return a node's children, without punctuation and comments."""
    return [c for c in node.children if isinstance(c, Tree) and c.data != "new_line_or_comment"]


def _word(node: Node) -> str:
    return "".join(node.scan_values(lambda each: isinstance(each, Token))).strip(' \t"')


def _body(body: Node, text: str) -> dict[str, Any]:
    """Return the attributes and blocks. A block with no label may repeat, so it is in a list."""
    found: dict[str, Any] = {}
    for item in _parts(body):
        *names, value = _parts(item)
        *outer, name = map(_word, names)
        if item.data == "attribute":
            found[name] = f"${{{text[value.meta.start_pos : value.meta.end_pos]}}}"
            continue
        table = found
        for key in outer:
            if not isinstance(table.get(key), dict):
                table[key] = {}
            table = table[key]
        earlier = table[name] if isinstance(table.get(name), list) else []
        table[name] = _body(value, text) if outer else [*earlier, _body(value, text)]
    return found


class Unknown(str):
    """A value that only Terraform can know, as the text of its expression."""


class Scope:
    """Evaluates expressions. `names` holds the tables `var` and `local`, themselves unevaluated."""

    def __init__(self, names: Mapping[str, Mapping[str, Any]], file: str) -> None:
        self.names = dict(names)
        self.used: dict[str, None] = {}  # such as "var.region"
        self._file = file
        self._open: set[str] = set()
        self._trees: dict[str, Node | None] = {}
        self._steps = self._letters = 0

    def resolve(self, value: Any) -> Any:
        """Evaluate the texts of a value in the form of Terraform's JSON."""
        self._spend(value)
        if isinstance(value, dict):
            return {key: self.resolve(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resolve(item) for item in value]
        if not isinstance(value, str) or "${" not in value:
            return value
        if value.startswith("${") and value.endswith("}") and self._parsed(value[2:-1]):
            return self._expression(value[2:-1])
        return self._template(value)

    def _spend(self, value: object) -> None:
        self._steps += 1
        self._letters += len(value) if isinstance(value, str) else 0
        if self._steps > limits.MAX_VALUES or self._letters > limits.MAX_BYTES:
            raise ConfigError(f"{self._file}: with its references spelled out, it is too large")

    def _parsed(self, text: str) -> Node | None:
        if text not in self._trees:
            self._letters += 8 * len(text)  # parsing is the slow part
            self._spend(text)
            try:
                self._trees[text] = _parts(_parts(_tree(f"x = {text}"))[0])[-1]
            except UnexpectedInput:
                self._trees[text] = None
        return self._trees[text]

    def _expression(self, text: str) -> Any:
        node = self._parsed(text)
        return self._value(node) if node else Unknown(f"${{{text}}}")

    def _template(self, text: str) -> Any:
        pieces = _INTERPOLATION.split(text)  # each second one is an expression
        return _joined([self._expression(p) if n % 2 else p for n, p in enumerate(pieces)])

    def _value(self, node: Node) -> Any:
        self._spend(node)
        try:
            return self._evaluate(node, _parts(node))
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            is_reference = re.fullmatch(r"[\w.\[\]-]+", words := _word(node))
            return Unknown(f"${{{words if is_reference else '(expression)'}}}")

    def _known(self, node: Node) -> Any:
        if isinstance(value := self._value(node), Unknown):
            raise LookupError
        return value

    def _evaluate(self, node: Node, parts: list[Node]) -> Any:
        match node.data:
            case "expr_term" | "interpolation":
                return self._value(parts[0])
            case "int_lit" | "float_lit" | "literal_value":
                return json.loads(_word(node))
            case "string":
                return _joined(list(self._pieces(parts)))
            case "heredoc_template" | "heredoc_template_trim":
                lines = "".join(str(node.children[0]).splitlines(keepends=True)[1:-1])
                return self._template(dedent(lines) if node.data.endswith("trim") else lines)
            case "tuple":
                return [self._value(part) for part in parts]
            case "object":
                return {self._key(key): self._value(value) for key, value in map(_parts, parts)}
            case "get_attr_expr_term" if _word(parts[0]) in self.names:
                return self._named(_word(parts[0]), _word(parts[1]).removeprefix("."))
            case "get_attr_expr_term":
                return self._known(parts[0])[_word(parts[1]).removeprefix(".")]
            case "index_expr_term":
                return self._known(parts[0])[self._known(_parts(parts[1])[0])]
            case "conditional":
                return self._value(parts[1 if self._known(parts[0]) in (True, "true") else 2])
            case "unary_op":
                value = self._known(parts[0])
                return -value if node.children[0] == "-" else value not in (True, "true")
            case "binary_op":
                sign, right = _parts(parts[1])
                value = _OPERATORS[_word(sign)](self._known(parts[0]), self._known(right))
                return int(value) if isinstance(value, float) and value.is_integer() else value
            case "function_call":
                arguments = chain.from_iterable(map(_parts, parts[1:]))
                made = _FUNCTIONS[_word(parts[0])](*map(self._known, arguments))
                self._spend(made)
                return made
        raise LookupError

    def _pieces(self, parts: list[Node]) -> Iterator[Any]:
        for (piece,) in (part.children for part in parts):
            yield self._value(piece) if isinstance(piece, Tree) else process_escape_sequences(piece)

    def _key(self, key: Node) -> str:
        is_bare = re.fullmatch(r"[\w-]+", _word(key))
        return _word(key) if is_bare else str(self._known(_parts(key)[0]))

    def _named(self, table: str, name: str) -> Any:
        value, reference = self.names[table][name], f"{table}.{name}"
        if reference in self._open:
            raise LookupError
        self.used[reference] = None
        self._open.add(reference)
        try:
            return self.resolve(value)
        finally:
            self._open.remove(reference)


def _joined(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    text = "".join(each if isinstance(each, str) else json.dumps(each) for each in pieces)
    return Unknown(text) if any(isinstance(each, Unknown) for each in pieces) else text
