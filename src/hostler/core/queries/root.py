"""Questions about the whole installation, and the way to those about its parts."""

from collections import Counter
from collections.abc import Mapping

from hostler.core.accounting import backoff
from hostler.core.handlers import lease_api, site_changes
from hostler.core.model.problem_keys import ProblemKey
from hostler.core.model.records import Job, Lease, Machine, Problem, Runner
from hostler.core.model.state import State
from hostler.core.queries import counts, levels, machines, overview, stalls
from hostler.core.queries.forges import ForgeQueries
from hostler.core.queries.pools import PoolQueries
from hostler.core.spec import Site, Spec


class Queries:
    """A read-only view of the core's state. The mappings hold the live records, by id."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.prefix = state.ids.prefix  # begins the id of every machine and runner
        self.machines: Mapping[str, Machine] = state.machines
        self.leases: Mapping[str, Lease] = state.leases
        self.runners: Mapping[str, Runner] = state.runners
        self.jobs: Mapping[str, Job] = state.jobs
        self.problems: Mapping[str, Problem] = state.problems

    @property
    def spec(self) -> Spec:
        """The config that is in force."""
        return self._state.spec

    def pools(self) -> list[PoolQueries]:
        """Return the pools of the config, and those that have left it but still have machines."""
        pools = (PoolQueries(self._state, pool) for pool in counts.roots(self._state))
        return [pool for pool in pools if pool.is_shown]

    def pool(self, name: str) -> PoolQueries:
        """Return a pool that the config has, or a live record's `pool` or `subpool`."""
        return PoolQueries(self._state, self._state.pools[name])

    def find_pool(self, name: str) -> PoolQueries:
        """Return the pool that a caller has named, or raise `PoolNotFound`."""
        return PoolQueries(self._state, lease_api.find_pool(self._state, name))

    def find_machine(self, machine_id: str) -> Machine:
        """Return the machine that a caller has named, or raise `MachineNotFound`."""
        return lease_api.find_machine(self._state, machine_id)

    def forges(self) -> list[ForgeQueries]:
        return [ForgeQueries(self._state, forge) for forge in self._state.forges.values()]

    def forge(self, name: str) -> ForgeQueries | None:
        """Return a forge of the config. A past job may name one that has been removed."""
        forge = self._state.forges.get(name)
        return ForgeQueries(self._state, forge) if forge else None

    def machines_by_pool(self, provider: str) -> Counter[str]:
        """Count a provider's machines by pool. Orphans have an empty pool name."""
        return Counter(m.pool for m in self._state.providers[provider].machines.values())

    def occupants(self, machine: Machine) -> list[tuple[Lease, Runner | None]]:
        """Return the leases on a machine, each with its runner. A caller's lease has none."""
        return machines.occupants(self._state, machine)

    def use_of(self, machine: Machine) -> machines.Use:
        return machines.use_of(self._state, machine)

    def idleness(self, machine: Machine) -> machines.Idleness:
        """Return what keeps a ready machine with no lease from being deleted."""
        return machines.idleness(self._state, machine)

    def is_kept(self, machine: Machine) -> bool:
        """Whether the machine has failed, and stays for inspection under `keep_failed`."""
        return machines.is_kept(machine)

    def backoff(self, keys: tuple[ProblemKey, ...]) -> Problem | None:
        """Return the first of these problems whose backoff has not run out."""
        return backoff.blocking(self._state, keys)

    def overview(self) -> overview.Overview:
        return overview.overview(self._state)

    def levels(self, queued_jobs: int) -> dict[str, levels.Levels]:
        """Return how much is queued, busy and idle, by pool and under `ALL`."""
        return levels.levels(self._state, queued_jobs)

    def kept_back(self) -> dict[str, list[Job]]:
        """Return, by pool, the queued jobs that a per-job backoff or a quota holds back."""
        return counts.kept_back(self._state)

    def oldest_waits(self, now: float) -> dict[str, float]:
        """Return, by pool, how long its oldest job or caller has waited."""
        return counts.oldest_waits(self._state, now)

    def stalled(self, now: float) -> Counter[str]:
        """Count, by pool, those who wait beside free headroom. Any at all is a bug."""
        return stalls.stalled(self._state, now)

    def is_site_recorded(self, provider: str, site: Site) -> bool:
        """Whether the state already says that the provider points at this region or account."""
        return site_changes.is_recorded(self._state, provider, site)

    def site_differences(self, provider: str, site: Site) -> Site:
        """Return the provider's recorded values that `site` contradicts."""
        return site_changes.differences(self._state, provider, site)

    def machines_at_stake(self, provider: str, left: Site) -> list[Machine]:
        """Return the machines that a move away from these recorded values would abandon."""
        return site_changes.at_stake(self._state, provider, left)
