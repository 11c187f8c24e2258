"""The reasons to doubt the recursion. Each limit is tuned, on the cases of benchmarks/optimizer_forecasts.py."""

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.engine.trust import MOST_NEGLECTED, overshoot
from saddlecast._forecasting.population.population import Model, States
from saddlecast._forecasting.population.rows.closure import neglected_terms
from saddlecast._forecasting.population.rows.model import RowModel
from saddlecast._forecasting.problem.data import Samples, gaussians_in
from saddlecast._forecasting.problem.run import Run

from .solver import Pass

_SHARPEST = 0.5  # lr × the top curvature. Past this, the weights' correlations matter.
_LARGEST_SIGN_STEP = 0.5  # lr × E‖a‖₁, which is how far Adam's first steps can move a score.
_LARGEST_SHUFFLED_STEP = 0.15  # lr × E‖a‖²/(batch size), for least squares.
_LARGEST_VARIANCE_SHARE = 0.12  # The weights' correlations are neglected, unless the data's own are zero.
_WAY_OUT = "Lower the rate, or go by real runs (simulate)."


def doubts_about_recursion(run: Run, model: Model, passes: list[Pass]) -> list[str]:
    if not passes:
        return []
    problem, population, peak = run.problem, model.population, max(one.lr for one in passes)
    adaptive = not run.optimizer._rotation_equivariant
    gain = 1 / (1 - run.optimizer._rule().beta)  # In time, momentum carries a sample's step this many times as far.
    rate, unit = (peak * problem.dimension, 1.0) if run.optimizer._plain else (peak, gain * problem.dimension)
    if not adaptive and (reasons := overshoot(problem, run.batch_size, rate, unit)):
        return reasons
    moments = population.second_moments[: population.columns]
    correlated = population.basis is None and (not gaussians_in(problem.data) or not population.diagonal)
    tests = {
        "one step covers {:.0%} of the way along the sharpest direction": (
            max(one.lr * one.top_curvature for one in passes) * (not adaptive),
            _SHARPEST,
        ),
        "one step can move a score by {:.2g}": (
            peak * _mean_l1_norm(run, moments) if adaptive else 0,
            _LARGEST_SIGN_STEP,
        ),
        "a step of a shuffled epoch covers {:.0%} of the way to its own rows' fit": (
            peak * moments.sum() / run.batch_size * (run.shuffle and problem.loss._quadratic),
            _LARGEST_SHUFFLED_STEP,
        ),
        "the scatter of the weights makes {:.0%} of the risk": (
            max(one.variance_share for one in passes) * (problem.loss._multiclass or correlated),
            _LARGEST_VARIANCE_SHARE,
        ),
        "single rows and correlations between the weights may change the risk by {:.0%}": (
            _neglected(model, passes) if isinstance(model, RowModel) else 0,
            MOST_NEGLECTED,
        ),
    }
    causes = [cause.format(value) for cause, (value, limit) in tests.items() if value > limit]
    opening = f"The learning rate is large for this data: at lr = {peak:.3g},"
    return [f"{opening} {cause}. Real runs may be over 3% from the forecast. {_WAY_OUT}" for cause in causes[:1]]


def _mean_l1_norm(run: Run, second_moments: Array) -> float:
    if not isinstance(data := run.problem.data, Samples):
        return float(np.sqrt(2 / np.pi * second_moments).sum())
    some = data.features[:: 1 + len(data) // 2000]
    return float(np.abs(some).sum(axis=1).mean()) + run.problem.fit_intercept


def _neglected(model: RowModel, passes: list[Pass]) -> float:
    """The terms by row. The recursion takes whole steps, so it does not neglect those."""
    kept = [one.state for one in passes if one.state is not None]
    means, variances, steps = np.swapaxes(kept, 0, 1)
    with np.errstate(all="ignore"):  # A forecast that diverges can overflow here.
        by_row = neglected_terms(model, States(means, np.zeros(len(kept)), variances), steps)[1]
    return float(np.nan_to_num(by_row.sum(axis=1)).max())
