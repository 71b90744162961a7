"""Text from outside, made fit for a log or a terminal."""


def printable(text: str) -> str:
    """One line, with whatever a terminal would act on or hide spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
