"""The simulation's own SGD, for training a real model on rows as they come."""

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._kernels.generator import new_generator
from saddlecast._norms import as_norm
from saddlecast.losses import Loss

from .rows import OrderedRows
from .stepper import Scheduled, SGDStepper, take_steps


def descend_rows(
    x: Array,
    features: Array,
    targets: Array,
    weights: Array,
    *,
    order: NDArray[np.int64],
    lengths: Array,
    loss: Loss,
    radius: float,
    norm: str,
    attacked: int,
) -> None:
    """Move `x` in place by one step for each row in `order`: `lengths[k]` times that row's weighted gradient.

    Only the first `attacked` columns are attacked, so an intercept is a last column of ones. Nothing is checked.
    """
    stepper = SGDStepper(
        sampler=OrderedRows(features, targets, weights, order),
        rate_rule=Scheduled(ridge=0.0),
        attack=as_norm(norm).compiled(attacked),
        loss=loss._compiled(moments=False),
        batch_size=1,
        unit=1.0,
    )
    unused_generator = new_generator(np.random.SeedSequence(0), size=0)
    take_steps(stepper, unused_generator, x, lengths, np.full(lengths.size, float(radius)))
