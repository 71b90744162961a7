"""EC2's query protocol: flat parameters in, XML out."""

import re
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from aiohttp import web


class Refusal(Exception):
    def __init__(self, code, message="", status=400):
        super().__init__(code)
        self.code, self.message, self.status = code, message or code, status

    def reply(self):
        error = {"Errors": {"Error": {"Code": self.code, "Message": self.message}}}
        return web.Response(status=self.status, text=xml("Response", error | {"RequestID": "1"}))


def xml(name, value):
    if isinstance(value, dict):
        inner = "".join(xml(key, item) for key, item in value.items())
    elif isinstance(value, list):
        inner = "".join(xml("item", item) for item in value)
    else:
        inner = escape(str(value))
    return f"<{name}>{inner}</{name}>"


def parsed(text):
    return ElementTree.fromstring(re.sub(r' xmlns="[^"]*"', "", text, count=1))


def replace_child(parent, name, value):
    for old in parent.findall(name):
        parent.remove(old)
    parent.append(ElementTree.fromstring(xml(name, value)))


def values(form, prefix):
    """Of PREFIX.1, PREFIX.2 and so on."""
    return [v for key, v in form.items() if re.fullmatch(rf"{re.escape(prefix)}\.\d+", key)]


def take_tables(form, prefix):
    """Remove PREFIX.N.KEY from the form, and return a table for each N."""
    tables = {}
    for key in [key for key in form if key.startswith(f"{prefix}.")]:
        number, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        tables.setdefault(number, {})[rest] = form.pop(key)
    return list(tables.values())


def flat(prefix, tables):
    return {f"{prefix}.{n}.{k}": v for n, table in enumerate(tables, 1) for k, v in table.items()}
