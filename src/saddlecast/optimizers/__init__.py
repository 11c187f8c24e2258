"""Optimizers for `forecast`, `simulate`, `plan` and `sweep`, with the names, units and defaults of `torch.optim`.

`lr` is a number, or a schedule or function of the step's number, from 0. `weight_decay` acts on every weight, the
intercept too, and is no part of the objective that the curves report.
"""

from ._adam import Adam, AdamW
from ._names import named_optimizer as named_optimizer
from ._optimizer import (
    Optimizer,
    UpdateRule as UpdateRule,
    WeightMoments as WeightMoments,
    find_step_sizes as find_step_sizes,
    step_covariances as step_covariances,
    take_step as take_step,
)
from ._plain import moment_slopes as moment_slopes, sde_step as sde_step, sgd_step as sgd_step
from ._sgd import SGD

# The names for users. The others serve the rest of the package, and may change.
__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
