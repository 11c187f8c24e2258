import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import inlined, kernel

from ._loss import BaseLoss

_LEAST_EXPONENT = -40.0  # Subnormal numbers are many times slower.


class Softmaxed(NamedTuple):
    losses: Array
    probabilities: Array
    correct: Array  # A tie between several classes is shared among them.


@dataclass(frozen=True)
class Softmax(BaseLoss):
    """Cross-entropy over any number of classes, each with its own weights wⱼ and its own score uⱼ.

    Under attack it is log Σⱼ exp(uⱼ − u_y + ρⱼ), where the reach ρⱼ = δ‖wⱼ − w_y‖* is how far class j can gain on the
    true class y. That bounds the loss under any one attack from above, and gives the exact robust accuracy.
    """

    name = "softmax"
    _needs_labels = _bounded_slope = _multiclass = True
    _attains_minimum = False

    @staticmethod
    def _of(scores: Array, labels: NDArray[np.intp]) -> Softmaxed:
        """For scores of shape (…, classes, samples), which include any reach, and each sample's class."""
        scores = scores - scores.max(axis=-2, keepdims=True)
        own = scores[..., labels, np.arange(labels.size)]
        exponentials = np.exp(np.maximum(scores, _LEAST_EXPONENT))
        total = exponentials.sum(axis=-2)
        correct = (own == 0) / np.maximum(np.count_nonzero(scores == 0, axis=-2), 1)
        return Softmaxed(np.log(total) - own, exponentials / total[..., None, :], correct)


@kernel
def softmax_slopes(
    scores: NDArray[np.floating], labels: NDArray[np.int64], reaches: Array, clean_share: float, flows: Array
) -> None:
    """Replace each row of scores by the training loss's gradient c·p₀ + (1 − c)·p − e_y.

    p and p₀ are the probabilities with and without the attack. (1 − c)·p is also added to row y of `flows`.
    """
    classes = scores.shape[1]
    attacked = np.empty(classes)
    clean = np.zeros(classes)
    no_reaches = np.zeros(classes)
    for i in range(labels.size):
        row = scores[i]
        y = labels[i]
        _probabilities(row, reaches[y], 1 - clean_share, attacked)
        if clean_share:
            _probabilities(row, no_reaches, clean_share, clean)
        for j in range(classes):
            flows[y, j] += attacked[j]
            row[j] = clean[j] + attacked[j] - (j == y)


@inlined
def _probabilities(scores: NDArray[np.floating], reaches: Array, share: float, out: Array) -> None:
    """The softmax of scores + reaches, scaled to add up to `share`."""
    top = -np.inf
    for j in range(out.size):
        top = max(top, scores[j] + reaches[j])
    total = 0.0
    for j in range(out.size):
        out[j] = math.exp(max(scores[j] + reaches[j] - top, _LEAST_EXPONENT))
        total += out[j]
    for j in range(out.size):
        out[j] *= share / total
