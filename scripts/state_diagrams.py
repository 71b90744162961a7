"""Write the state diagrams of docs/internals/states.md from the core's transition tables."""

import re
from pathlib import Path
from typing import Any

from hostler.core.model import transitions

PAGE = Path(__file__).parent.parent / "docs/internals/states.md"
BLOCK = re.compile(r"(<!-- states: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def diagram(table: transitions.Table[Any]) -> str:
    """Return a table as a Mermaid diagram. States that share a move get one box for it."""
    moves = [(old, on, new) for old, row in table.items() for on, new in row.items() if old != new]
    lines = ["```mermaid", "stateDiagram-v2"]
    for trigger, new in dict.fromkeys(move[1:] for move in moves):
        olds = [old for old, *rest in moves if rest == [trigger, new]]
        if len(olds) > 3:
            lines.append(f'    state "any of: {", ".join(olds)}" as before_{new}')
            olds = [f"before_{new}"]
        lines += [f"    {old} --> {new}: {trigger.value}" for old in olds]
    return "\n".join([*lines, "```", ""])


def updated(page: str) -> str:
    return BLOCK.sub(lambda m: m[1] + diagram(getattr(transitions, m[2])) + m[3], page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
