import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.jit import kernel

from ._loss import BaseLoss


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
        own, exponentials = scores[..., labels, np.arange(labels.size)], np.exp(np.maximum(scores, -40))
        total = exponentials.sum(axis=-2)
        correct = (own == 0) / np.maximum(np.count_nonzero(scores == 0, axis=-2), 1)
        return Softmaxed(np.log(total) - own, exponentials / total[..., None, :], correct)


@kernel
def softmax_slopes(scores: NDArray[np.floating], labels: NDArray[np.int64], reaches: Array, flows: Array) -> None:
    """Replace each row of scores by the attacked loss's gradient p − e_y, and add its p to row y of `flows`."""
    for i in range(labels.size):
        row, y, top, total = scores[i], labels[i], -np.inf, 0.0
        for j in range(row.size):
            top = max(top, row[j] + reaches[y, j])
        for j in range(row.size):
            row[j] = math.exp(max(row[j] + reaches[y, j] - top, -40.0))
            total += row[j]
        for j in range(row.size):
            row[j] /= total
            flows[y, j] += row[j]
        row[y] -= 1
