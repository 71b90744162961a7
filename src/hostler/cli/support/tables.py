"""Formats the tables and ages that several commands print."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hostler.util.text import printable


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Return a table whose cells are plain text: markup and escapes in them have no effect."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(heading, no_wrap=heading != "note", overflow="fold")
    for row in rows:
        made.add_row(*(Text(printable(str(cell))) for cell in row))
    return made


def print_table(
    headings: Iterable[str], rows: Iterable[Iterable[object]], whole: bool = False
) -> None:
    """With `whole`, no cell is cut to fit a terminal, which then wraps the lines."""
    console = Console()
    if whole or not console.is_terminal:
        console.width = 4000  # a line for each row, for grep
    console.print(table(headings, rows))


def rough_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
