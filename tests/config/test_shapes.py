"""A pool's `shapes` table, and the provider's keys that go with it."""

import pytest

from hostler.core.shapes import Amounts, Shape, ShapeRules
from tests.config.support import AGENTLESS, config, errors, pool, setup

AT = "pools.small.shapes"


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("cpu = [8, 2, 2]", ShapeRules(cpu=Amounts((2, 8), 0))),
        ("cpu = 4", ShapeRules(cpu=Amounts((4,)))),
        ('cpu = "2, 8"', ShapeRules(cpu=Amounts((2, 8)))),
        ("ram = { max = 32 }", ShapeRules(ram=Amounts(min=0.1, max=32))),
        ("disk = { min = 50, max = 200 }", ShapeRules(disk=Amounts(min=50, max=200))),
        ('image = ["debian"]', ShapeRules(image={"debian": "debian"})),
        ('image = { node = "node:22" }', ShapeRules(image={"node": "node:22"})),
        ('menu = [" cpu=8/ram=32"]', ShapeRules(menu=(Shape(cpu=8, ram=32),))),
    ],
)
def test_the_table_becomes_the_pools_rules(line, rules):
    assert pool(f"{AT}.{line}").shapes == rules


@pytest.mark.parametrize(
    ("change", "place", "cause"),
    [
        (f"{AT} = {{}}", AT, "allows nothing"),
        (f'{AT}.ram = ["8GB"]', f"{AT}.ram", "a number with no unit"),
        (f"{AT}.ram = {{ min = 2 }}", f"{AT}.ram", "like { max = 8 }"),
        (f"{AT}.ram = {{ min = 9, max = 8 }}", f"{AT}.ram", "`min` above its `max`"),
        (f"{AT}.cpu = [0, 2]", f"{AT}.cpu", "above 0"),
        (f"{AT}.cpu = [nan]", f"{AT}.cpu", ""),
        (f"{AT}.ram = [0.0625]", f"{AT}.ram", "no label can ask for 0.0625"),
        (f"{AT}.gpu = [0.5]", f"{AT}.gpu", "whole numbers"),
        (f"{AT}.gpu = {{ max = 0.5 }}", f"{AT}.gpu", "whole numbers"),
        (f"{AT}.memory = [8]", f"{AT}.memory", "ram"),
        (f'{AT}.image = ["node:22"]', f"{AT}.image", "give it a name"),
        (f'{AT}.menu = ["linux/cpu=8"]', f"{AT}.menu", 'like "cpu=8/ram=32"'),
        (f'{AT}.menu = ["image=node"]', AT, "which `image` lacks"),
        (f"{AT}.gpu = [1]", f"{AT}.gpu", "cannot make a machine by its gpu"),
        (f'{AT}.menu = ["gpu=1"]', f"{AT}.menu", "cannot make a machine by its gpu"),
        (f"{AT}.cpu = 2\nforges.main.takes_shapes = false", AT, "cannot give a runner a shape"),
        ("pools.small.grow_on_oom = true", "pools.small.grow_on_oom", "needs a limit"),
        ("providers.box = { makes = [], max_cpus = 8 }", "providers.box.max_cpus", "does not say"),
        ("providers.box.max_memory = 64", "providers.box.max_memory", "write a unit"),
    ],
)
def test_a_mistake_is_named_with_its_place(change, place, cause):
    (error,) = errors(change)
    assert error.startswith(place) and cause in error, error


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (AGENTLESS, "call home; set providers.box.url"),
        ('providers.box = { kind = "local", network = "<unset>" }', "no limit on memory"),
    ],
)
def test_growth_that_can_never_happen_is_warned_of(change, cause):
    grows = f"pools.small.grow_on_oom = true\n{AT}.ram = [2]\n"
    assert config(grows).warnings == ()
    (warning,) = config(grows + change).warnings
    assert "pools.small.grow_on_oom: does nothing" in warning and cause in warning


def test_a_providers_caps_and_prices_reach_the_core():
    spec = setup('providers.box = { max_cpus = 8, max_memory = "64g", cpu_price = 2 }').spec
    assert (spec.providers["box"].max_cpus, spec.providers["box"].max_ram) == (8, 64)
    assert spec.pools["small"].sources[0].cpu_price == 2


def test_allowing_more_shapes_is_a_change_that_replaces_no_machine():
    before, after = pool(f"{AT}.cpu = [2]"), pool(f"{AT}.cpu = [2, 4]")
    assert before.digest != after.digest
    assert before.sources == after.sources == pool().sources
