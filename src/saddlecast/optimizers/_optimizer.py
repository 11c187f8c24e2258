"""What an optimizer is. Each is one form of the update, for a gradient g and a momentum buffer b,

    w′ = (1 − η·decoupled_decay)·w − ℓ∘(e·b + f·g)          b′ = β·b + c·g

with its own coefficients and its own step sizes ℓ. This file has that step, and the step of its first two moments.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from numba import types

from saddlecast._core.checks import Array, real
from saddlecast._kernels.jit import address_of, caller, kernel
from saddlecast.schedules import PerStep

Settings = tuple[float, float, float]
_FLOAT, _VECTOR = types.float64, types.float64[::1]
_STEP_SIZES = types.void(_FLOAT, types.int64, types.UniTuple(_FLOAT, 3), _VECTOR, _VECTOR, _VECTOR, _VECTOR)
_call_step_sizes = caller(_STEP_SIZES)


class UpdateRule(NamedTuple):
    """An optimizer as kernels take it."""

    step_sizes_address: int
    settings: Settings
    beta: float
    c: float
    e: float
    f: float
    coupled_decay: float  # It joins the gradient.
    decoupled_decay: float
    white_share: float  # χ, the share of a sign term's residual variance that acts as independent noise.


class WeightMoments(NamedTuple):
    """The joint normal law of each weight w and its buffer b."""

    mean: Array
    variance: Array
    buffer_mean: Array
    buffer_variance: Array
    covariance: Array
    memory: Array  # What the step sizes keep between steps.


@dataclass(frozen=True)
class Optimizer(ABC):
    """What all optimizers share.

    A built-in one is a subclass in a file of its own, with its coefficients and a function that Numba can compile:
    `_step_sizes(lr, step, settings, gradient, variance, memory, out)` writes ℓ for the step of that number, from 1.
    In a forecast the gradient is a mean, and comes with a variance.
    """

    lr: float | Callable[[float], float] = 1e-3

    _rotation_equivariant: ClassVar[bool]

    def __post_init__(self) -> None:
        if not callable(self.lr):
            real("lr", self.lr, low=0)

    @staticmethod
    @abstractmethod
    def _step_sizes(
        lr: float, step: int, settings: Settings, gradient: Array, variance: Array, memory: Array, out: Array
    ) -> None: ...

    @abstractmethod
    def _rule(self) -> UpdateRule: ...

    @abstractmethod
    def _natural_rate(self, second_moments: Array, batch_size: int) -> float:
        """A learning rate of the right order for columns with these mean squares, from which a search can start."""

    @property
    def _plain(self) -> bool:
        """Whether it is SGD with nothing added."""
        return False

    @property
    def _schedule(self) -> PerStep:
        return self.lr if isinstance(self.lr, PerStep) else PerStep(self.lr)

    def _address(self) -> int:
        return address_of(type(self)._step_sizes, _STEP_SIZES)


@kernel
def find_step_sizes(
    rule: UpdateRule, lr: float, step: int, gradient: Array, variance: Array, memory: Array, out: Array
) -> None:
    """ℓ. A forecast takes it not to be random, and a real run passes a variance of zero."""
    _call_step_sizes(rule.step_sizes_address, (lr, step, rule.settings, gradient, variance, memory, out))


@kernel
def take_step(rule: UpdateRule, lr: float, sizes: Array, gradient: Array, weights: Array, buffer: Array) -> None:
    """The update is linear, so means take the same step."""
    kept = 1 - lr * rule.decoupled_decay
    for j in range(weights.size):
        weights[j] = kept * weights[j] - sizes[j] * (rule.e * buffer[j] + rule.f * gradient[j])
        buffer[j] = rule.beta * buffer[j] + rule.c * gradient[j]


@kernel
def step_covariances(rule: UpdateRule, lr: float, sizes: Array, with_gradient: Array, moments: WeightMoments) -> None:
    """The rows of `with_gradient` are the gradient's covariances with the weight, with the buffer and with itself."""
    _, _, beta, c, e, f, _, decay, _ = rule
    kept = 1 - lr * decay
    _, variance, _, buffer_variance, covariance, _ = moments
    for j in range(sizes.size):
        # Each name is a covariance of two among w, b, g and the move m = ℓ(e·b + f·g).
        wg = with_gradient[0, j]
        bg = with_gradient[1, j]
        gg = with_gradient[2, j]
        wb = covariance[j]
        bb = buffer_variance[j]
        mw = sizes[j] * (e * wb + f * wg)
        mb = sizes[j] * (e * bb + f * bg)
        mg = sizes[j] * (e * bg + f * gg)
        variance[j] = max(kept * (kept * variance[j] - 2 * mw) + sizes[j] * (e * mb + f * mg), 0.0)
        covariance[j] = kept * (beta * wb + c * wg) - beta * mb - c * mg
        buffer_variance[j] = beta * (beta * bb + 2 * c * bg) + c * c * gg


def below_one(name: str, value: float) -> None:
    if real(name, value, low=0) >= 1:
        raise ValueError(f"{name} must be under 1, not {value:g}.")
