"""The GARM provider: it runs GARM's external provider executables, unchanged, to get machines.

hostler passes its boot script as the executable's runner install template. Executables report most
errors only in words, so much of this package tells "not found" from an outage.

- `provider.py`: the port. Start here.
- `program.py`: run one command of the executable.
- `wire.py`: the JSON and the error texts of interface v0.1.0.
"""

from hostler.providers.garm.provider import Garm

__all__ = ["Garm"]
