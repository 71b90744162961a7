"""Parsing a shape, checking it against a pool's rules, and finding the sizes that fit it."""

from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostler.core import shapes
from hostler.core.model.problem_keys import ProblemKey, ProblemKind
from hostler.core.shapes import Amounts, BadShape, Shape, ShapeRules
from hostler.core.sizes import Catalog, Size


def test_a_label_has_a_base_and_every_key():
    base, text = shapes.split(
        "team/linux/cpu=8/ram=0.5/disk=80/arch=arm64/gpu=0/spot=true/image=a.1"
    )
    assert base == "team/linux"
    assert shapes.parse(text) == Shape(8, 0.5, 80, "arm64", 0, True, "a.1")
    assert str(shapes.parse(text)) == text
    assert (
        shapes.split("team/linux") is shapes.split("cpu=8") is shapes.split("cpu=8/ram=1") is None
    )


@pytest.mark.parametrize(
    "text",
    [
        *("", "cpu", "cpu=", "cpu=0", "cpu=-1", "cpu=1e3", "cpu=inf", "cpu=nan", "cpu=٣", "cpu=01"),
        *("cpu=1/", "cpu=1/cpu=1", "CPU=1", "cpu= 1", "cpu=1\n", "cpu=1_0", "ram=4g", "gpu=0.5"),
        *(
            "arch=amd64",
            "spot=yes",
            "image=a:b",
            "image=A",
            "image=../a",
            "network=host",
            "a" * 200,
        ),
    ],
)
def test_a_malformed_shape_is_refused(text):
    with pytest.raises(BadShape):
        shapes.parse(text)


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from([*Shape._fields, *"=/.019x-", "true", "x64"]), max_size=9))
def test_whatever_parses_is_spelled_so_that_it_parses_the_same(pieces):
    try:
        shape = shapes.parse("".join(pieces))
    except BadShape:
        return
    assert shapes.parse(str(shape)) == shape


def test_rules_refuse_what_they_do_not_list_and_say_what_they_allow():
    rules = ShapeRules(Amounts((1, 2, 8)), Amounts(min=0.1, max=32), menu=(Shape(cpu=64.0),))
    refusals = {
        text: rules.refusal(shapes.parse(text))
        for text in ("cpu=8/ram=0.5", "cpu=64", "cpu=4", "ram=33", "image=a", "cpu=64/ram=1")
    }
    assert list(refusals.values()) == [
        *("", "", "cpu=4 is not allowed", "ram=33 is not allowed"),
        *("image may not be asked for", "cpu=64 is not allowed"),
    ]
    assert str(rules) == "cpu 1, 2 or 8; ram 0.1 to 32; the menu cpu=64"


SMALL = Size("small", 2, 4, 40, "x64", price=1.0)
CLOUD = Catalog(
    SMALL,
    types=(
        Size("nano", 2, 0.5, 20, "x64", price=0.1),
        SMALL,
        Size("dear", 8, 16, 80, "x64", price=9.0),
        Size("cheap", 8, 32, 160, "x64", price=5.0),
        Size("cheap", 8, 32, 160, "x64", spot=True, price=2.0),
        Size("arm", 8, 32, 160, "arm64", price=3.0),
        Size("gpu", 8, 32, 160, "x64", gpu=1, price=4.0),
        Size("huge", 96, 768, 900, "x64", price=60.0),
    ),
)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cpu=8", ["cheap", "dear"]),  # never a GPU, another architecture or a far dearer type
        ("cpu=1", ["small"]),  # the memory that it leaves out is the pool's
        ("ram=0.5", ["nano"]),
        ("cpu=4/disk=100", ["cheap"]),
        ("arch=arm64", ["arm"]),
        ("gpu=1", ["gpu"]),
        ("cpu=64/spot=true", ["huge"]),
        ("cpu=128", []),
    ],
)
def test_a_catalogue_gives_the_cheapest_types_that_have_at_least_the_shape(text, names):
    assert [size.name for size in shapes.sizes_for(shapes.parse(text), CLOUD)] == names


def test_spot_is_given_only_when_it_is_asked_for():
    assert [size.price for size in shapes.sizes_for(Shape(cpu=8, spot=True), CLOUD)] == [2.0]


def test_a_provider_that_makes_any_size_makes_just_that_within_its_limits():
    host = Catalog(Size(ram=2, arch="x64"), limits=(Size(cpu=4, ram=inf, arch="x64"),))
    assert shapes.sizes_for(Shape(cpu=3), host) == (Size(cpu=3, ram=2, arch="x64"),)
    for shape in (Shape(cpu=5), Shape(disk=1), Shape(arch="arm64"), Shape(gpu=1)):
        assert shapes.sizes_for(shape, host) == ()


@pytest.mark.parametrize("kind", [kind for kind in ProblemKind if "pool" in kind.fields])
def test_a_subpools_problem_is_read_back_with_the_same_names(kind):
    names = {"pool": "small[team/linux/cpu=8,self-hosted]", "forge": "main", "provider": "box"}
    key = kind(*(names[field] for field in kind.fields))
    assert vars(ProblemKey.from_id(str(key))) == vars(key)
