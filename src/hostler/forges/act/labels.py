"""Parse labels: `name`, `name:host` or `name:docker://image`. Only the name reaches the forge."""

import re
from collections.abc import Sequence

HOST = "host"  # the place of a job that runs on the machine itself


def is_name(text: str) -> bool:
    """Return whether the runner programs would read all of this as a label's name."""
    return text == text.strip() != "" and text.isprintable() and not re.search(r"[:,?()]", text)


def parse_labels(labels: Sequence[str], schemes: Sequence[str], bare: str = HOST) -> dict[str, str]:
    """Return each label's target by name: "host", or an image. A bare name gets `bare`.

    The target is always spelled out, because the two runners have different defaults.
    """
    if not labels:
        raise ValueError("the pool needs at least one label")
    targets: dict[str, str] = {}
    for label in labels:
        name, colon, target = label.strip().partition(":")
        target = target if colon else bare
        if not is_name(name):
            raise ValueError(f"the label {label!r} needs a name without any of , ? ( )")
        if not re.fullmatch(rf"host|({'|'.join(schemes)})://[!-~]+", target):
            forms = ", ".join(f'"{name}:{scheme}://IMAGE"' for scheme in schemes)
            raise ValueError(f'the label {label!r} must be one of "{name}", "{name}:host", {forms}')
        if targets.setdefault(name, target) != target:
            raise ValueError(f"the label {name!r} is given twice, with different meanings")
    return targets
