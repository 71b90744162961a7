"""Sends one message to one target, through Apprise."""

import logging
import re
from urllib.parse import unquote

from hostler.config.notify import NotifyConfig
from hostler.errors import Unavailable
from hostler.util.redaction import Redactor
from hostler.util.text import printable

TIMEOUT = 30.0
# Where a chat would read a job's or a repository's name as a mention or a link with a false face.
_MARKUP = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#]|\w+:)|\](?=\()")
_ZERO_WIDTH_SPACE = "\u200b"


def send(target: NotifyConfig, title: str, body: str, kind: str = "info") -> None:
    """Send plain text, or raise `Unavailable`. It blocks. `kind` is Apprise's type of notice."""
    text = _MARKUP.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", "\n".join(map(printable, body.split("\n"))))
    with target.service().notify(
        text, title, kind, body_format="text", timeout=TIMEOUT, log_level=logging.WARNING
    ) as result:
        if result:
            return
        said = "; ".join(dict.fromkeys(entry.message for entry in result.logs()))
    url = target.url.get_secret_value()
    parts = re.split(r"[/:@?&=]", url.partition("://")[2])
    raise Unavailable(Redactor([url, *parts, *map(unquote, parts)])(said)[:300] or "no answer")
