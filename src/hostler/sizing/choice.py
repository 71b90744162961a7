"""Choose the label that comes nearest to a job's need, among those that its pool allows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hostler.core import shapes
from hostler.core.shapes import Amounts, BadShape, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size
from hostler.core.spec import PoolSpec, Source
from hostler.sizing.needs import CPU_STEPS, RAM_STEPS, Need, step_up
from hostler.sizing.runs import Run

_ANY = ShapeRules(cpu=Amounts(max=CPU_STEPS[-1]), ram=Amounts(max=RAM_STEPS[-1]))


class Choice(NamedTuple):
    shape: Shape
    size: Size  # of the machine that it would get


def written(run: Run, pool: PoolSpec | None) -> tuple[str, Shape]:
    """Return the base and the shape of the label by which the job asks for its pool."""
    labels = sorted(label for label in run.labels if not label.startswith("("))
    for base, text in filter(None, map(shapes.split, labels)):
        with suppress(BadShape):
            return base, shapes.parse(text)
    own = pool.labels if pool else ()
    named = [label for label in own if label in labels] or list(own) or labels
    return next((label for label in named if label != "self-hosted"), run.pool), Shape()


def _given(run: Run, pool: PoolSpec | None) -> Shape:
    return shapes.parse(run.shape) if run.shape else written(run, pool)[1]


def present_run(runs: Sequence[Run], pool: PoolSpec | None) -> Run:
    """Return the latest run on the job's own size of machine.

    A job that was never killed can land on a machine that `grow_on_oom` made for another.
    """
    if any(run.out_of_memory for run in runs):
        return runs[-1]
    asked = written(runs[-1], pool)[1]
    return next((run for run in reversed(runs) if _given(run, pool) == asked), runs[-1])


def choose(
    run: Run, forge: str, need: Need, pool: PoolSpec | None, catalog: Catalog | None
) -> Choice:
    """Return the smallest allowed machine that meets the need, or else the one that comes closest.

    The machine of `run` wins a tie. A pool with no shapes allows any here.
    """
    present = Choice(_given(run, pool), run.size)
    rules = pool.shapes if pool else None
    menu_only = bool(pool and any(forge in offers for offers in pool.menu_offers.values()))
    options = [present]
    for shape in _shapes(present, need, rules or _ANY, menu_only):
        if not (rules and rules.refusal(shape)) and (size := _size(shape, present, catalog)):
            options.append(Choice(shape, size))

    def merit(option: Choice) -> tuple[float, float, float]:
        size = option.size
        return min(size.ram, need.ram), min(size.cpu, need.cpu), -_bulk(size)

    return max(options, key=merit)


def _shapes(present: Choice, need: Need, rules: ShapeRules, menu_only: bool) -> Iterator[Shape]:
    """Yield the shapes that differ from the present one only in CPUs and memory."""
    shape, has = present
    if not menu_only:
        cpu = shape.cpu if need.cpu == has.cpu else _allowed(need.cpu, rules.cpu, CPU_STEPS)
        ram = shape.ram if need.ram == has.ram else _allowed(need.ram, rules.ram, RAM_STEPS)
        yield shape._replace(ram=ram or shape.ram)
        yield shape._replace(cpu=cpu or shape.cpu)
        yield shape._replace(cpu=cpu or shape.cpu, ram=ram or shape.ram)
        # A catalogue's types come with both, so a key that is left out may keep the old type.
        yield shape._replace(
            cpu=_allowed(need.cpu, rules.cpu, CPU_STEPS),
            ram=_allowed(need.ram, rules.ram, RAM_STEPS),
        )
    yield from (each for each in rules.menu if each._replace(cpu=shape.cpu, ram=shape.ram) == shape)


def _allowed(value: float, amounts: Amounts | None, steps: tuple[float, ...]) -> float | None:
    if amounts is None:
        return None
    return amounts.at_least(value if amounts.listed else step_up(value, steps))


def _size(shape: Shape, present: Choice, catalog: Catalog | None) -> Size | None:
    """Return the machine that a shape would get, or None if there is none or it is not known."""
    if shape == present.shape:
        return None
    made = next(iter(shapes.sizes_for(shape, catalog)), None) if catalog else Size()
    if made is None:
        return None
    kept = Size(
        cpu=0.0 if present.shape.cpu else present.size.cpu,
        ram=0.0 if present.shape.ram else present.size.ram,
    )
    made = made._replace(
        cpu=made.cpu or shape.cpu or kept.cpu, ram=made.ram or shape.ram or kept.ram
    )
    is_known = made.ram and (made.cpu or not present.size.cpu)
    return made if is_known else None


def _bulk(size: Size) -> float:
    """Stand in for a price. Clouds charge about as much for 8 GB as for a CPU."""
    return size.cpu + size.ram / 8


def price(run: Run, size: Size, source: Source | None) -> tuple[float | None, bool]:
    """Return a machine's hourly price, if any is known, and whether it is only scaled."""
    if source and (size.price is not None or source.cpu_price or source.ram_price):
        return source.price_of(size) or None, False
    if not run.price:
        return None, False
    return run.price * _bulk(size) / _bulk(run.size), True
