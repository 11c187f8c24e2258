"""What the user asks of a training run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from saddlecast._core.checks import choice, real
from saddlecast._tabular.models import KIND_NAMES

ByClass = Mapping[Any, float]
"""A number for some classes, under their labels."""

_FOR_LINEAR = {"ridge": "auto", "multi_class": None, "solver": "exact"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `train_table` that are not about the table. It describes them."""

    model: str = "auto"
    radius: float | str = "auto"
    norm: str | None = None
    ridge: float | str = "auto"
    multi_class: str | None = None
    class_weight: ByClass | str | None = None
    threshold: ByClass | float | None = None
    solver: str = "exact"
    tol: float = 1e-6
    epochs: int | str = "auto"
    holdout: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        choice("model", self.model, ("auto", *KIND_NAMES))
        real("holdout", self.holdout, low=0, high=1)
        if self.model == "boosting" and self.linear_flag:
            raise ValueError(f"{self.linear_flag} is for the linear model, so it cannot go with --model boosting.")

    @property
    def linear_flag(self) -> str:
        """A flag that was given and that only the linear model has, if there is one."""
        given = [name for name, default in _FOR_LINEAR.items() if getattr(self, name) != default]
        return f"--{given[0].replace('_', '-')}" if given else ""
