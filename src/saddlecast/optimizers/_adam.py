import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from saddlecast._core.checks import Array, positive, real

from ._optimizer import Optimizer, Settings, UpdateRule, below_one


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba's method. At step k, with `betas` = (β₁, β₂) and a gradient g that includes `weight_decay`·w,

    b ← β₁b + (1 − β₁)g,   ν ← β₂ν + (1 − β₂)g²,   w ← w − lr·(b/(1 − β₁ᵏ))/(√(ν/(1 − β₂ᵏ)) + eps).
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    _rotation_equivariant = False
    _decoupled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise TypeError(f"betas must be two numbers, such as (0.9, 0.999), not {self.betas!r}.")
        for i, beta in enumerate(self.betas):
            below_one(f"betas[{i}]", beta)
        positive("eps", self.eps)
        real("weight_decay", self.weight_decay, low=0)

    @staticmethod
    def _step_sizes(
        lr: float, step: int, settings: Settings, gradient: Array, variance: Array, memory: Array, out: Array
    ) -> None:
        first, second, eps = settings
        rate, unbiased = lr / (1 - first**step), 1 / (1 - second**step)
        for j in range(out.size):
            memory[j] = second * memory[j] + (1 - second) * (gradient[j] * gradient[j] + variance[j])
            out[j] = rate / (math.sqrt(memory[j] * unbiased) + eps)

    def _rule(self) -> UpdateRule:
        beta, second = map(float, self.betas)
        decay = float(self.weight_decay)
        return UpdateRule(
            step_sizes_address=self._address(),
            settings=(beta, second, float(self.eps)),
            beta=beta,
            c=1 - beta,
            e=beta,
            f=1 - beta,
            coupled_decay=0.0 if self._decoupled else decay,
            decoupled_decay=decay if self._decoupled else 0.0,
            white_share=(1 - beta) ** 0.25,  # As for SGD with momentum.
        )

    def _natural_rate(self, second_moments: Array, batch_size: int) -> float:
        """A step of this size in every weight, with random signs, moves a score by a few hundredths of √batch size."""
        return 0.03 * math.sqrt(batch_size / second_moments.sum())


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with Loshchilov and Hutter's decoupled weight decay: each step first takes w ← (1 − lr·weight_decay)·w."""

    weight_decay: float = 1e-2

    _decoupled = True
