"""Follow a forge's scope that has been renamed since the config was written."""

import logging

from hostler.util.text import printable


class ScopeName:
    """A scope's configured name, and in `now` the name that the forge last gave it."""

    def __init__(self, forge: str, kind: str, configured: str) -> None:
        self._forge, self._kind, self._configured = forge, kind, configured
        self.now = configured

    @property
    def has_changed(self) -> bool:
        return self.now.lower() != self._configured.lower()

    def seen(self, name: str) -> bool:
        """Record the name that the forge uses.

        If it is a new one, log a warning and return True.
        """
        if name.lower() == self.now.lower():
            return False
        self.now = name
        for message in self.advice():
            logging.getLogger("hostler").warning(message, extra={"kind": "scope.renamed"})
        return True

    def advice(self) -> list[str]:
        message = (
            f"{self._kind}:{self._configured} of forge {self._forge} is now called {self.now}; "
            "hostler follows it only until something else takes the old name, so set "
            f'scope = "{self._kind}:{self.now}"'
        )
        return [printable(message)] if self.has_changed else []
