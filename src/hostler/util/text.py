"""Make untrusted text safe for a log, a terminal or a spreadsheet."""

import re

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA = re.compile(r"'* *[=+\-@]")


def printable(text: str) -> str:
    """Return the text as one line, with control and invisible characters escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert_cell(text: str) -> str:
    """Return the text as a cell of a CSV file that no spreadsheet will run."""
    text = printable(text)
    return f"'{text}" if FORMULA.match(text) else text
