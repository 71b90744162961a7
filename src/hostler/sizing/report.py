"""Advise on each job's size. The names here are those of the JSON of `hostler sizes`."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import fmean

from hostler.core import shapes
from hostler.core.shapes import Shape
from hostler.core.sizes import GB, Size
from hostler.core.spec import Source
from hostler.sizing import choice, needs
from hostler.sizing.pools import Pools
from hostler.sizing.runs import JobKey, Past, Run


class Verdict(StrEnum):
    CHANGE = "change"
    FITS = "fits"
    TOO_FEW_RUNS = "too_few_runs"
    NO_LABEL = "no_label"  # another size would suit it, and no label can ask for that


@dataclass(frozen=True, slots=True)
class Machine:
    name: str  # its type, if it has one
    cpu: float
    ram: float  # in GB
    price: float | None  # for an hour


@dataclass(frozen=True, slots=True)
class Uses:
    seconds: float  # of a run, on average
    cpu: float | None  # on average
    ram: float | None  # the highest peak, in GB
    disk: float | None
    out_of_memory: int  # runs


@dataclass(frozen=True, slots=True)
class Saving:
    """Over all the runs that were counted, had each lasted as long. Negative is a cost."""

    money: float | None
    scaled: bool  # the new price is the old one, in proportion to the sizes
    cpu_hours: float
    gb_hours: float
    seconds_a_run: float  # the most that more CPUs could save or, if negative, fewer could lose


@dataclass(slots=True)
class Advice:
    forge: str
    repo: str
    workflow: str
    name: str
    pool: str
    runs: int
    has: Machine
    uses: Uses
    verdict: Verdict
    reasons: list[str] = field(default_factory=list)
    label: str = ""  # to write
    replaces: str = ""
    gets: Machine | None = None
    saving: Saving | None = None


@dataclass(frozen=True, slots=True)
class Report:
    jobs: list[Advice]
    left_out: dict[str, int]  # runs, by reason
    config: dict[str, str]  # by pool with no shapes: the lines that would allow its labels
    notes: list[str]


def report(past: Past, pools: Pools) -> Report:
    """Return the advice for every job: those that run out of memory first, then by saving."""
    jobs = sorted((_advice(key, runs, pools) for key, runs in past.runs.items()), key=_rank)
    specs = pools.spec.pools if pools.spec else {}
    unshaped: dict[str, list[Shape]] = {}
    for job in jobs:
        if (parts := shapes.split(job.label)) and not (
            job.pool in specs and specs[job.pool].shapes
        ):
            unshaped.setdefault(job.pool, []).append(shapes.parse(parts[1]))
    config = {pool: _config_lines(pool, asked) for pool, asked in sorted(unshaped.items())}
    return Report(jobs, dict((+past.left_out).most_common()), config, pools.notes)


def _rank(job: Advice) -> tuple[object, ...]:
    saving = job.saving or Saving(None, False, 0.0, 0.0, 0.0)
    worth = -(saving.money or 0.0), -(saving.cpu_hours + saving.gb_hours / 8)
    order = not job.uses.out_of_memory, not job.label, job.verdict is not Verdict.NO_LABEL
    return *order, *worth, job.forge, job.repo, job.workflow, job.name


def _advice(key: JobKey, runs: Sequence[Run], pools: Pools) -> Advice:
    pool = pools.spec.pools.get(runs[-1].pool) if pools.spec else None
    last = choice.present_run(runs, pool)
    need = needs.of(runs, last)
    has = _machine(last.size, last.price or None)
    advice = Advice(*key, last.pool, len(runs), has, _uses(runs), Verdict.TOO_FEW_RUNS)
    if need is None:
        whole = len(runs) - advice.uses.out_of_memory
        advice.reasons = [f"too few runs to tell: {whole} of {needs.MIN_RUNS}"]
        return advice
    advice.reasons = list(need.reasons)
    advice.verdict = Verdict.NO_LABEL if need.reasons else Verdict.FITS
    if obstacle := _obstacle(last, pools):
        if need.reasons:
            advice.reasons.append(obstacle)
        return advice
    chosen = choice.choose(
        last, key.forge, need, pool, pools.catalogs.get((last.pool, last.provider))
    )
    base, written = choice.written(last, pool)
    if chosen.shape == written:
        if need.reasons:
            advice.reasons.append(f"pool {last.pool} has no machine that suits it better")
        return advice
    if chosen.size.ram < need.ram or chosen.size.cpu < need.cpu:
        advice.reasons.append(f"pool {last.pool} allows less than it needs")
    if chosen.size is last.size:
        advice.reasons.append("hostler has already grown it to this size")
    sources: Iterable[Source] = pool.sources if pool else ()
    source = next((each for each in sources if each.provider == last.provider), None)
    price, scaled = choice.price(last, chosen.size, source)
    advice.verdict, advice.gets = Verdict.CHANGE, _machine(chosen.size, price)
    advice.label, advice.replaces = shapes.label(base, chosen.shape), shapes.label(base, written)
    advice.saving = _saving(runs, advice.gets, scaled)
    return advice


def _obstacle(run: Run, pools: Pools) -> str:
    """Return why no label can give this job another machine, or ""."""
    if pools.spec is None:
        return ""
    pool = pools.spec.pools.get(run.pool)
    if pool is None:
        return f"pool {run.pool} has left the config"
    if pool.slots_per_machine > 1:
        return f"the machines of pool {run.pool} have several slots"
    if run.provider in pools.fixed:
        return f"provider {run.provider} cannot make machines to a shape"
    return ""


def _machine(size: Size, price: float | None) -> Machine:
    return Machine(size.name, size.cpu, size.ram, price)


def _uses(runs: Sequence[Run]) -> Uses:
    def highest(sizes: Iterable[int | None]) -> float | None:
        return max((size / GB for size in sizes if size is not None), default=None)

    return Uses(
        fmean([run.usage.seconds for run in runs if run.usage.seconds] or [0.0]),
        needs.mean_cpus(runs),
        highest(run.usage.peak_memory for run in runs),
        highest(run.usage.disk for run in runs),
        sum(run.out_of_memory for run in runs),
    )


def _saving(runs: Sequence[Run], gets: Machine, scaled: bool) -> Saving:
    def hours_of(differences: Iterable[float]) -> float:
        return sum(by * run.usage.seconds for by, run in zip(differences, runs, strict=True)) / 3600

    money = None
    if gets.price is not None and (old := runs[-1].price):
        money = hours_of((run.price or old) - gets.price for run in runs)
    return Saving(
        money,
        scaled,
        hours_of(run.size.cpu - gets.cpu if run.size.cpu else 0.0 for run in runs),
        hours_of(run.size.ram - gets.ram for run in runs),
        0.0 - fmean(needs.extra_time(run, gets.cpu) for run in runs),
    )


def _config_lines(pool: str, asked: Sequence[Shape]) -> str:
    name = pool if re.fullmatch(r"[\w-]+", pool, re.ASCII) else json.dumps(pool)
    lines = [f"[pools.{name}.shapes]"]
    for key in ("cpu", "ram"):
        if values := sorted({getattr(shape, key) for shape in asked} - {None}):
            lines.append(f"{key} = [{', '.join(f'{value:g}' for value in values)}]")
    return "\n".join(lines)
