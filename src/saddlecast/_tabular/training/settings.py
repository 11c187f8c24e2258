"""What the user asks of a training run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `train_table` that are not about the table. It describes them."""

    radius: float | str = "auto"
    norm: str | None = None
    ridge: float | str = "auto"
    multi_class: str | None = None
    class_weight: Mapping[Any, float] | str | None = None
    threshold: Mapping[Any, float] | float | None = None
    solver: str = "exact"
    tol: float = 1e-6
    epochs: int | str = "auto"
    holdout: float = 0.2
    seed: int = 0
