"""The one way in which code outside the core reads its state.

`Core.queries` is a `Queries`. It gives the live records by id, and hands out a `PoolQueries` or a
`ForgeQueries` for questions about one pool or forge. Nothing here changes the state, and callers
must not change the records that they are given. An answer holds until the core's next step, so
read what belongs together before any `await`.

Answers come from the same functions that the planner uses, so `status`, `why`, the dashboard and
the metrics agree with what hostler does. The exception is `stalls.py`, which is a check on the
planner, and so counts for itself.

Read `root.py` first, then `pools.py` and `forges.py`.
"""

from hostler.core.model.state import PoolMode, WarmLevel
from hostler.core.queries.counts import is_queued
from hostler.core.queries.forges import ForgeQueries, QuotaPosition
from hostler.core.queries.job_progress import Progress
from hostler.core.queries.levels import ALL, Levels
from hostler.core.queries.machines import Idleness, Use
from hostler.core.queries.overview import ForgeOverview, Overview, PoolOverview
from hostler.core.queries.pools import PoolQueries
from hostler.core.queries.root import Queries
from hostler.core.scaling.blockers import Blocker, BlockerKind

__all__ = [
    "ALL",
    "Blocker",
    "BlockerKind",
    "ForgeOverview",
    "ForgeQueries",
    "Idleness",
    "Levels",
    "Overview",
    "PoolMode",
    "PoolOverview",
    "PoolQueries",
    "Progress",
    "Queries",
    "QuotaPosition",
    "Use",
    "WarmLevel",
    "is_queued",
]
