"""Helpers for providers that have many keys."""

import subprocess
import sys

from hostler.adapters import PoolView
from hostler.testing.provider_conformance import Harness


class ChangingHarness(Harness):
    def with_keys(self, pool=None, **keys):
        """A provider with these keys changed, and this `PoolView`'s."""
        self.config = {**self.config, **keys}
        pool = dict(pool or {})
        options = self.adapter.PoolOptions.model_validate(pool.pop("options", {}))
        self.pool = PoolView("small", **pool, options=options)
        return self.provider()


class KeyedHarness(ChangingHarness):
    """For a service whose machines are all thrown away with it."""

    def having(self, **keys):
        """A provider with these keys too."""
        usual, self.config = self.config, self.config | keys
        try:
            return self.provider()
        finally:
            self.config = usual

    async def close(self):
        self._machines.clear()
        await super().close()


def check_without(module, kind, directory):
    """What `hostler check` says where a module is not installed."""
    (directory / "hostler.toml").write_text(f'[providers.box]\nkind = "{kind}"\n')
    script = f"import sys; sys.modules[{module!r}] = None; from hostler.cli import main; main()"
    command = [sys.executable, "-c", script, "check"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 2
    return done.stderr
