"""Chooses the machines that a live check boots, and turns their outcomes into advice."""

import asyncio
from collections.abc import Awaitable, Callable

from hostler.config import Config
from hostler.config.problems import dotted
from hostler.errors import HostlerError
from hostler.onboarding.trial.adapter_check import Finding, finding
from hostler.onboarding.trial.container_network import firewall_hints
from hostler.trials.machine import Say, try_machine
from hostler.trials.reports import Callback
from hostler.trials.script import Outcome

FREE_KINDS = ("local", "docker")  # whose machines appear on no bill
MAX_CONCURRENT_TRIALS = 4


async def check_machines(
    config: Config,
    find_callback: Callable[[], Awaitable[Callback]],
    skipped: set[str],
    billed_too: bool,
    say: Say,
) -> list[Finding]:
    """Try one machine for each pool and each of its providers, except those in `skipped`."""
    wanted, untried = [], []
    for pool, table in config.pools.items():
        for name in table.provider_names:
            provider = config.providers[name]
            if name in skipped or 0 in (table.max_machines, provider.max_machines):
                continue
            if billed_too or provider.kind in FREE_KINDS:
                wanted.append((pool, name))
            else:
                untried.append(_untried(pool, name, "it may cost money; --boot tries one"))
    if not wanted:
        return untried
    try:
        callback = await find_callback()
    except HostlerError as error:
        return untried + [_untried(*pair, f"it could not call here: {error}") for pair in wanted]
    turn = asyncio.Semaphore(MAX_CONCURRENT_TRIALS)

    async def check(pool: str, name: str) -> Finding:
        async with turn:
            say(f"{_place(pool, name)}: booting a trial machine")
            outcome = await try_machine(config, pool, name, callback, say)
        problem = "; ".join(_problems(config, name, outcome))
        return finding(config, _place(pool, name), problem or None, outcome.warnings)

    # Unlike `gather`, a group waits for every machine's deletion when it is cancelled.
    async with asyncio.TaskGroup() as group:
        checks = [group.create_task(check(*pair)) for pair in wanted]
    return [each.result() for each in checks] + untried


def _place(pool: str, provider: str) -> str:
    return dotted(("pools", pool, "provider", provider))


def _untried(pool: str, provider: str, why: str) -> Finding:
    return Finding(_place(pool, provider), None, (f"no machine was tried, since {why}",), False)


def _problems(config: Config, provider: str, outcome: Outcome) -> list[str]:
    problems = []
    url = config.callback_url(provider)
    if outcome.failure:
        problems.append(f"the trial machine failed: {outcome.failure}")
    if outcome.callback_error:
        key = f"providers.{provider}.url" if config.providers[provider].url else "server.url"
        problems.append(
            f"a machine cannot call {url}: {outcome.callback_error}; set {key} to an address that "
            f"leads from a machine to {config.server.listen}, or set providers.{provider}.url = "
            "false for machines that never call"
        )
    for name, cause in outcome.unreachable.items():
        forge = config.forges[name]
        remedy = f"set forges.{name}.runner_url to an address that a machine can reach"
        if forge.kind == "github":  # which tells each runner its own address
            remedy = "open the way, or set the pool's `proxy`"
        problems.append(
            f"a machine cannot reach {forge.runner_url or forge.url}: {cause}; {remedy}"
        )
    problems += firewall_hints(config, provider, outcome)
    for name, said in outcome.no_runner.items():
        problems.append(f"the runner for forges.{name} does not start: {said}")
    if outcome.left_behind:
        problems.append(f"{outcome.left_behind} could not be deleted; do so by hand")
    return problems
