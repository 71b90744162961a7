"""A pool's `shapes` table: the machines that its jobs may ask for."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hostler.config.problems import quoted
from hostler.core import shapes
from hostler.core.shapes import Amounts, ShapeRules
from hostler.settings import Settings, split_commas

MAX_LISTED = 100
MAX_AMOUNT = 100_000
LEAST = {"cpu": 0.1, "ram": 0.1, "disk": 1.0, "gpu": 0.0}  # in a range with no `min`


def _as_list(value: Any) -> Any:
    """Take a single value as a list of one."""
    value = split_commas(value)
    return value if isinstance(value, list | tuple) else [value]


def _number(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and value.strip()[-1:].isalpha()):
        raise ValueError("must be a number with no unit; sizes are in GB, such as 0.5 or 32")
    return value


Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT), BeforeValidator(_number)]


class Allowed(Settings):
    values: Annotated[tuple[Amount, ...], Field(max_length=MAX_LISTED)] = ()
    """The values that are allowed. A plain list in place of this table means the same."""
    min: Amount | None = None
    """The least that is allowed, with `max`."""
    max: Amount | None = None
    """The most that is allowed."""

    @model_validator(mode="after")
    def _a_list_or_a_range(self) -> Self:
        if bool(self.values) == (self.max is not None) or (self.values and self.min is not None):
            raise ValueError("must list the values, such as [2, 4], or be like { max = 8 }")
        if (self.min or 0) > (self.max or 0):
            raise ValueError("has a `min` above its `max`")
        for value in self.values:
            if round(value, 3) != value:
                raise ValueError(f"no label can ask for {value:g}; write at most three decimals")
        return self

    def amounts(self, key: str) -> Amounts:
        least = min(LEAST[key], self.max or 0) if self.min is None else self.min
        return Amounts(tuple(sorted(set(self.values))), least, self.max or 0.0)


def as_allowed(value: Any) -> Any:
    """Take a list, or a single value, as a table with those `values`."""
    return value if isinstance(value, dict | Allowed) else {"values": _as_list(value)}


def images_by_name(value: Any) -> Any:
    """Take a list of images as a table that names each after itself."""
    if isinstance(value, dict) or not all(isinstance(each, str) for each in _as_list(value)):
        return value
    return {image.strip(): image.strip() for image in _as_list(value)}


def _image_names(images: dict[str, str]) -> dict[str, str]:
    for name, image in images.items():
        if not shapes.IMAGE_NAME.fullmatch(name):
            raise ValueError(
                f"{quoted(name)} cannot be part of a label, which has only lower-case letters, "
                f"digits and . _ + -; give it a name, as in {{ node = {quoted(image)} }}"
            )
        if not image.strip():
            raise ValueError(f"the image of {quoted(name)} is empty")
    return images


def _menu_entry(text: str) -> str:
    try:
        shapes.parse(text.strip())
    except shapes.BadShape as error:
        raise ValueError(f'must be like "cpu=8/ram=32": {error}') from None
    return text.strip()


def _above_zero(allowed: Allowed | None) -> Allowed | None:
    if allowed and (0 in allowed.values or allowed.max == 0):
        raise ValueError("must be above 0")
    return allowed


def _whole(allowed: Allowed | None) -> Allowed | None:
    if allowed and any(each and each % 1 for each in (*allowed.values, allowed.min, allowed.max)):
        raise ValueError("must be whole numbers")
    return allowed


AllowedCounts = Annotated[Allowed | None, BeforeValidator(as_allowed), AfterValidator(_whole)]
AllowedAmounts = Annotated[Allowed | None, BeforeValidator(as_allowed), AfterValidator(_above_zero)]


class ShapesConfig(Settings):
    cpu: AllowedAmounts = None
    """The numbers of CPUs: a list such as `[2, 4, 8]`, or a range such as `{ max = 8 }` or
    `{ min = 2, max = 8 }`. A range with no `min` begins at 0.1."""
    ram: AllowedAmounts = None
    """The memory, in GB, as a list or a range."""
    disk: AllowedAmounts = None
    """The sizes of the disk, in GB, as a list or a range. A range with no `min` begins at 1."""
    arch: Annotated[tuple[Literal["x64", "arm64"], ...], BeforeValidator(_as_list)] = ()
    """The architectures, of `"x64"` and `"arm64"`."""
    gpu: AllowedCounts = None
    """The numbers of GPUs, as a list or a range. A range with no `min` begins at 0."""
    spot: Annotated[tuple[bool, ...], BeforeValidator(_as_list)] = ()
    """Whether a job may ask for spot capacity, for on-demand capacity, or with `[true, false]` for
    either."""
    image: Annotated[
        dict[str, str], BeforeValidator(images_by_name), AfterValidator(_image_names)
    ] = Field(default_factory=dict, max_length=MAX_LISTED)
    """The images, by the name that a label uses, such as `{ node22 = "node:22" }`. A list will do
    where each image's own name can be part of a label."""
    menu: Annotated[
        tuple[Annotated[str, AfterValidator(_menu_entry)], ...], BeforeValidator(_as_list)
    ] = Field(default=(), max_length=MAX_LISTED)
    """Whole shapes that are allowed, such as `["cpu=8/ram=32"]`. With GitHub's scale sets these are
    the only ones, and each is a set of its own."""
    max_in_use: int = Field(default=ShapeRules().max_in_use, ge=1, le=1000)
    """The most shapes that may have machines or queued jobs at once, besides those of the menu. A
    job with a further one waits."""

    @model_validator(mode="after")
    def _allows_something(self) -> Self:
        if not self.allowed_keys:
            raise ValueError("allows nothing; list a key, such as cpu = [2, 4], or remove it")
        for entry in self.menu:
            if (image := shapes.parse(entry).image) and image not in self.image:
                raise ValueError(f"the menu names the image {quoted(image)}, which `image` lacks")
        return self

    @property
    def allowed_keys(self) -> tuple[str, ...]:
        """The keys that a job may ask for, by themselves or on the menu."""
        on_menu = {key for entry in self.menu for key in shapes.parse(entry).asked()}
        return tuple(key for key in shapes.Shape._fields if getattr(self, key) or key in on_menu)

    def rules(self) -> ShapeRules:
        amounts = {key: each.amounts(key) for key in LEAST if (each := getattr(self, key))}
        return ShapeRules(
            **amounts,
            arch=self.arch,
            spot=self.spot,
            image=self.image,
            menu=tuple(map(shapes.parse, self.menu)),
            max_in_use=self.max_in_use,
        )
