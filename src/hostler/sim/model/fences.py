"""Add fenced pools to a scenario, and check whose jobs their machines serve."""

from dataclasses import replace

from hostler.core.spec import PoolSpec, WarmRule, WarmSpec
from hostler.sim.model.faults import Dice
from hostler.sim.model.invariants import Violation
from hostler.sim.model.scenario import SHUT_OUT, Scenario
from hostler.sim.model.truth import TrueMachine

# Values of `repos`, each with the repositories that it admits.
ADMITTED = {
    ("acme/app",): {"acme/app"},
    ("acme/l*", "beta"): {"acme/lib", "Beta/Site"},
}


def with_fences(scenario: Scenario, dice: Dice) -> Scenario:
    """Fence some pools at random and, as the config does, every pool of a forge with a list."""
    often = dice.chance(0.3)
    pools = {n: _fenced(scenario, p, dice, often) for n, p in scenario.spec.pools.items()}
    return replace(scenario, spec=replace(scenario.spec, pools=pools))


def _fenced(scenario: Scenario, pool: PoolSpec, dice: Dice, often: bool) -> PoolSpec:
    forges = scenario.spec.forges
    fenced = frozenset(name for name in pool.offers if forges[name].allow or forges[name].deny)
    if often and all(scenario.profiles[name].webhooks != "counts" for name in pool.offers):
        repos = dice.pick(list(ADMITTED)) if dice.chance(0.4) else ()
        dedicates = pool.max_uses != 1 and dice.chance(0.8)
        pool = replace(pool, repos=repos, dedicates=dedicates)
        fenced = frozenset(pool.offers) if repos or dedicates else fenced
    if not fenced:
        return pool
    bare = WarmSpec(WarmRule(idle_time=pool.warm.rule.idle_time))
    warm = replace(pool.warm, listening=False) if pool.calls_home else bare
    return replace(pool, fenced=fenced, warm=warm)


def admits(pool: PoolSpec, repo: str) -> bool:
    return not pool.repos or repo in ADMITTED[pool.repos]


def check_job(machine: TrueMachine, forge: str, repo: str, listed: bool) -> None:
    """Check that a job was allowed on the machine. `listed` says whether its forge has a list."""
    if forge in machine.pool.fenced and (
        not admits(machine.pool, repo) or (listed and repo == SHUT_OUT)
    ):
        raise Violation(4, f"a job of {repo} got past the fence, onto {machine.id}", machine.id)


def check_caller(machine: TrueMachine) -> None:
    if machine.pool.repos:
        raise Violation(4, f"a caller got past the fence, onto {machine.id}", machine.id)
    check_tenant(machine, "callers")


def check_tenant(machine: TrueMachine, tenant: str) -> None:
    first = machine.tenant = machine.tenant or tenant
    if machine.pool.dedicates and first != tenant:
        raise Violation(4, f"{machine.id} has served {first}, and now {tenant}", machine.id)
