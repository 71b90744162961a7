"""Write the state diagrams of docs/internals/states.md from the core's transition tables."""

import re
from pathlib import Path
from typing import Any

from hostler.core.model import transitions

PAGE = Path(__file__).parent.parent / "docs/internals/states.md"
BLOCK = re.compile(r"(<!-- states: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def diagram(table: transitions.Table[Any]) -> str:
    """Return a table as a Mermaid diagram. A move that most states share is listed below it."""
    moves = [(old, on, new) for old, row in table.items() for on, new in row.items()]
    lines, notes = ["```mermaid", "stateDiagram-v2"], []
    for trigger, new in dict.fromkeys(move[1:] for move in moves):
        olds = [old for old, *rest in moves if rest == [trigger, new]]
        if len(olds) > 3:
            states = ", ".join(f"`{old}`" for old in olds)
            notes.append(f"- To `{new}` when {trigger.value}: from {states}.")
            olds = olds[-1:]
        lines += [f"    {old} --> {new}: {trigger.value}" for old in olds]
    lines.append("```")
    if notes:
        lines += ["", "The diagram shows these moves only once:", "", *notes]
    return "\n".join(lines) + "\n"


def updated(page: str) -> str:
    return BLOCK.sub(lambda m: m[1] + diagram(getattr(transitions, m[2])) + m[3], page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
