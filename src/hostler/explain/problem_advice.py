"""Turn the core's problems into findings, each with its remedy."""

from dataclasses import replace

from hostler.core.model.problem_keys import ProblemKey, ProblemKind, machine_backoffs
from hostler.core.model.reasons import Message, Reason
from hostler.core.model.records import Problem
from hostler.core.reports import FaultKind
from hostler.core.shapes import pool_name
from hostler.explain import config_keys
from hostler.explain.answer import Cause, Finding
from hostler.explain.view import View
from hostler.explain.words import duration, quote

_OF_ITS_JOB = {Reason.JOB_FAILED: Cause.FAILED, Reason.JOB_OUT_OF_MEMORY: Cause.OUT_OF_MEMORY}


def of_state(view: View) -> Finding | None:
    """Explain that the state cannot be written, if that is so."""
    if not view.runtime.stalled:
        return None
    summary = f"hostler starts nothing until its state can be written: {view.runtime.stalled}."
    advice = "Free the disk, or bring the database back; hostler then goes on by itself."
    return Finding(Cause.STATE_UNWRITABLE, summary, advice)


def of_reading(view: View, forge: str) -> Finding | None:
    """Explain why a forge's polls fail, if they do."""
    problem = view.queries.problems.get(ProblemKind.READ_JOBS(forge))
    if problem is None:
        return None
    return _of_forge(view, forge, problem, "read" if problem.failures else "read in full")


def of_runners(view: View, forge: str, pool: str) -> Finding | None:
    """Explain what went wrong with the pool's last runner, unless one has worked since."""
    problems = view.queries.problems
    if problem := problems.get(ProblemKind.REGISTER(forge)):
        return _of_forge(view, forge, problem, "asked for a runner")
    if problem := problems.get(ProblemKind.RUNNER_START(forge, pool)):
        summary = (
            f"Runners in pool {pool} have failed to start since {view.clock(problem.since)}: "
            f"{_detail(problem)}."
        )
        advice = f"Check that the machines can run forges.{forge}.runner and reach the forge."
        return Finding(Cause.RUNNER_FAILS, summary, advice, pool, problem.since)
    return None


def of_repo(view: View, forge: str, repo: str) -> Finding | None:
    """Explain why a fenced pool cannot register a runner with this repository, if it cannot."""
    problem = view.queries.problems.get(ProblemKind.REGISTER_IN_REPO(forge, repo))
    doing = f"asked for a runner for {quote(repo)}"
    return _of_forge(view, forge, problem, doing) if problem else None


def _of_forge(view: View, forge: str, problem: Problem, doing: str) -> Finding:
    since = f"since {view.clock(problem.since)}, when {doing}: {_detail(problem)}."
    if "CERTIFICATE_VERIFY_FAILED" in problem.message:
        advice = f"Set forges.{forge}.ca_file to the CA that signed its certificate, and reload."
        return Finding(
            Cause.FORGE_UNREACHABLE, f"Forge {forge} has not been trusted {since}", advice
        )
    if problem.fault == FaultKind.MISCONFIGURED:
        advice = f"Fix the token or scope of forges.{forge}, and reload."
        return Finding(Cause.FORGE_REFUSES, f"Forge {forge} has refused hostler {since}", advice)
    if problem.fault == FaultKind.THROTTLED:
        advice = f"Raise forges.{forge}.poll, or use a token that nothing else uses."
        return Finding(Cause.RATE_LIMIT, f"Forge {forge} has throttled hostler {since}", advice)
    advice = f"Check that the forge is up, and that hostler can reach forges.{forge}.url."
    summary = f"Forge {forge} has not answered properly {since}"
    return Finding(Cause.FORGE_UNREACHABLE, summary, advice)


def of_machines(view: View, pool: str, provider: str) -> Finding | None:
    """Explain what went wrong with the pool's last machine there, unless one has worked since."""
    found = map(view.queries.problems.get, machine_backoffs(pool, provider))
    problem = max(filter(None, found), key=lambda problem: problem.failed_at, default=None)
    if problem is None:
        return None
    since, detail = view.clock(problem.since), _detail(problem)
    if problem.fault == FaultKind.NO_CAPACITY:
        summary = f"Provider {provider} has had no capacity since {since}: {detail}."
        advice = f"Ask for more quota, or give pool {pool} another size or a further provider."
        return Finding(Cause.NO_CAPACITY, summary, advice)
    if problem.fault == FaultKind.THROTTLED:
        summary = f"Provider {provider} has throttled hostler since {since}: {detail}."
        return Finding(
            Cause.RATE_LIMIT, summary, f"Set or lower pools.{pool_name(pool)}.create_rate."
        )
    if problem.id.kind is ProblemKind.CREATE:
        summary = f"Provider {provider} has failed to create machines since {since}: {detail}."
        config = view.runtime.setup.config
        advice = config_keys.advice_on_create(config, pool_name(pool), provider, detail)
        return Finding(Cause.CREATE_FAILS, summary, advice)
    cause = problem.message.detail
    reason = cause if isinstance(cause, Message) else Reason.OTHER(text=cause)
    finding = of_failure(view, pool, provider, reason)
    times = f"{problem.failures} times in a row" if problem.failures > 1 else "once"
    failures = f"Machines of pool {pool} on {provider} have failed {times} since {since}"
    summary = f"{failures}. The last time, {finding.summary}."
    return replace(finding, summary=summary, failing_pool=pool, failing_since=problem.since)


def of_failure(view: View, pool: str, provider: str, reason: Message) -> Finding:
    """Explain why the core gave up on one machine. The summary is a clause."""
    if reason.code is Reason.BOOT_TIMEOUT:
        url = view.runtime.setup.callback_urls.get(provider)
        advice = (
            f"Check that the machines can reach {url} and have curl; if they are only slow, raise "
            f"pools.{pool_name(pool)}.boot_timeout."
        )
        return Finding(Cause.NEVER_CALLED_HOME, quote(reason), advice)
    if reason.code is Reason.RUNNER_BOOT_TIMEOUT:
        advice = (
            "Check that the machines can reach the forge; if they are only slow, raise "
            f"pools.{pool_name(pool)}.boot_timeout."
        )
        return Finding(Cause.RUNNER_FAILS, quote(reason), advice)
    if reason.code is Reason.BOOTSTRAP_FAILED:
        advice = config_keys.advice_on_setup(view.runtime.setup.config, pool_name(pool), reason)
        return Finding(Cause.SETUP_FAILS, quote(reason), advice)
    if reason.code in _OF_ITS_JOB:
        return Finding(_OF_ITS_JOB[reason.code], quote(reason))
    if reason.code in (Reason.JOB_TIME_LIMIT, Reason.LEASE_TIME_LIMIT):
        advice = f"If jobs need longer, raise pools.{pool_name(pool)}.max_job_time."
        return Finding(Cause.STOPPED, quote(reason), advice)
    advice = f"Check the image of pool {pool}, and what else may stop machines on {provider}."
    return Finding(Cause.MACHINE_FAILS, quote(reason), advice)


def next_try(view: View, keys: tuple[ProblemKey, ...]) -> str:
    """Return a sentence on when the first of these backoffs ends, if one holds."""
    problem = view.queries.backoff(keys)
    return f" The next try is in {duration(problem.until - view.now)}." if problem else ""


def _detail(problem: Problem) -> str:
    """Return the adapter's or the machine's own words, without the core's summary."""
    return quote(problem.message.detail or problem.message)
