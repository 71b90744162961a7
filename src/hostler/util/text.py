"""Make untrusted text safe for a log or a terminal."""


def printable(text: str) -> str:
    """Return the text as one line, with control and invisible characters escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
