"""Estimates of what the ODE on real rows leaves out, each as a share of the risk.

With h = γ/d, row k's score has a variance sₖ², which adds about eₖ = ½|αₖ|sₖ² to its loss. The ODE neglects:

- Whole steps. Along direction j, the next order in h is ½h·Gⱼ² for the mean and ½Aⱼvⱼ·hAⱼ/(1 − hAⱼ) for the variance.
  The pole is at half the true edge, hAⱼ = 2, since the Hessian's diagonal can understate its largest eigenvalue.
- A row's own step, which covers ηₖ = h|αₖ|‖aₖ‖²/(batch size) of the way to its optimum. Unless ηₖ is small, the score
  moves in a few large jumps and is not normal: eₖηₖ.
- The covariance off its diagonal, which arises as the rows' curvatures differ from their mean ᾱ: eₖ·|αₖ − ᾱ|/(αₖ + ᾱ).
"""

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.population import States

from .model import RowModel

# The weights of the last two terms, tuned with benchmarks/awkward_tables.py.
_OWN_STEP = 0.25
_UNEVEN_CURVATURE = 2.5
_NEGLIGIBLE_RISK = 1e-9  # Of the risk at zero. Real runs reach zero too, unless a step overshoots its row.


def neglected_terms(model: RowModel, states: States, step: Array) -> tuple[Array, Array]:
    """At each state, the first term by direction, and the weighted sum of the others by row.

    `step` has a row for each state: h, or one h for each coordinate.
    """
    targets = model.training.targets
    attack = model.attack_at(model.criterion.training_radius.largest_end)
    reach = attack.linearised(states.offsets, states.covariances)
    matrix, scores, stds = model.scores(model.training, states.offsets, states.covariances)
    found = np.array(list(map(model.expectations, scores, stds, reach.reaches)))
    risks, _, curvatures, abs_slopes, _ = np.abs(found).swapaxes(0, 1)
    abs_slope = abs_slopes.mean(axis=1, keepdims=True)

    ridges = model.criterion.ridge * model.population.attacked
    gradient, diagonal, _ = np.swapaxes([matrix.means(one[[1, 2, 4]]) for one in found], 0, 1)
    gradient = gradient + abs_slope * reach.gradients + ridges * states.offsets
    diagonal = diagonal + abs_slope * reach.curvatures + ridges
    whole_steps = 0.5 * step * (gradient**2 + diagonal**2 * states.covariances / (1 - step * diagonal).clip(1e-9))

    _, step_lengths = matrix.scores(states.offsets[:1], step + 0 * ridges)
    own = curvatures * step_lengths**2 / model.batch_size
    excess = 0.5 * curvatures * stds**2 / targets.size
    typical = curvatures.mean(axis=1, keepdims=True)
    uneven = np.abs(curvatures - typical) / (curvatures + typical + 1e-300)

    floor = _NEGLIGIBLE_RISK * np.abs(model.criterion.scalar_loss.value(0.0, targets)).mean()
    risk = risks.mean(axis=1, keepdims=True) + floor * (own.max(axis=1, keepdims=True) < 2) + 1e-300
    return whole_steps / risk, (_OWN_STEP * own + _UNEVEN_CURVATURE * uneven) * excess / risk
