"""Checks on the entries of a model file, and the ones that every kind of model shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from saddlecast._core.checks import Array, finite_array
from saddlecast._io.tables.encoding import Role
from saddlecast._tabular.threats import Threat

Document = Mapping[str, Any]
"""Unchecked JSON."""


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a model file says outside the section of its kind."""

    columns: tuple[Role, ...]
    classes: tuple[str, ...]
    """Empty for a regression."""
    threat: Threat | None
    radius: float
    class_weight: dict[Any, float] | None
    threshold: float | None

    @property
    def scores(self) -> int:
        """How many numbers the model gives a row."""
        return len(self.classes) if len(self.classes) > 2 else 1


def numbers(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Finite numbers in this shape."""
    array = finite_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, not {array.shape}.")
    return array


def labels(name: str, value: object, *, at_least: int) -> tuple[str, ...]:
    """A list of different texts."""
    listed: list[Any] = value if isinstance(value, list) else [None]
    if not all(isinstance(label, str) for label in listed) or not at_least <= len(set(listed)) == len(listed):
        raise ValueError(f"{name} should be a list of {at_least} or more different texts.")
    return tuple(listed)
