"""`hostler`, but the local provider first notes the time of each create in the file argv[1]."""

import sys
import time
from pathlib import Path

from hostler.cli import main
from hostler.providers.local import Local

create = Local.create


async def timed_create(self, request):
    print(time.monotonic(), file=notes)
    return await create(self, request)


with Path(sys.argv.pop(1)).open("a", buffering=1) as notes:
    Local.create = timed_create
    main()
