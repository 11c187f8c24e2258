"""`fit_gaussian`: the Gaussian problem that matches a data set, from one pass over its rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import pinvh

from saddlecast._core.checks import Array, require_memory
from saddlecast._core.moments import RunningMoments
from saddlecast._forecasting.problem.data import CellNames, Gaussian, Samples, names_of
from saddlecast._forecasting.problem.heavy_rows import HeavyRows
from saddlecast._forecasting.problem.problem import (
    Origin,
    Problem,
    attack_and_ridge_of,
    cached,
    check_problem,
    criterion_of,
    with_origin,
)
from saddlecast._forecasting.problem.targets import numeric_targets

_BLOCK_FLOATS = 2**21
_NEGLIGIBLE_MEAN = 1e-7  # In standard deviations. Centring in single precision leaves this much.


def fit_gaussian(problem: Problem, *, pooled: bool = True) -> Problem:
    """The Gaussian problem with the same moments as a problem on `Samples`.

    For regression it has the features' mean and covariance, the least-squares solution as its teacher, and the spread
    of that solution's residuals as its noise. For labels it has each class's weight and mean.

    Its forecasts take milliseconds, which suits sweeps and plans. But real scores are seldom normal, so its risks can
    be far from the true ones. Check what matters with a forecast on the samples. Held-out rows are not carried over.

    Args:
        problem: A problem on `Samples`.
        pooled: Give both classes their pooled covariance. With each its own, a forecast costs O(d³) a step.
    """
    check_problem(problem)
    if not isinstance(samples := problem.data, Samples):
        raise ValueError("fit_gaussian takes a problem on Samples, and this one is Gaussian already.")
    if np.any(problem.start_intercept):
        raise ValueError("The intercept of a Gaussian fit starts at zero. Leave start_intercept out.")

    def fitted() -> Problem:
        fit = GaussianFit(
            classifies=criterion_of(problem).classifies,
            column_names=names_of(samples).columns,
            classes=len(problem.classes),
        )
        fit.add(samples.features, numeric_targets(problem, samples), names_of(samples).rows)
        kept = {name: getattr(problem, name) for name in ("fit_intercept", "loss", "start", "norm", "budgets")}
        return fit.problem(pooled=pooled, **kept)

    return cached(problem, ("Gaussian fit", bool(pooled)), fitted).replace(**attack_and_ridge_of(problem))


class GaussianFit:
    """Gathers the moments of rows that arrive in chunks. Labels must be ±1, or 1, 2, 3… given a number of `classes`."""

    def __init__(self, *, classifies: bool, column_names: Sequence[str] = (), classes: int = 0) -> None:
        self._classifies, self._column_names = classifies, column_names
        self._numbered = classes > 0
        labels: Sequence[Any] = range(1, classes + 1) or ((1.0, -1.0) if classifies else (None,))
        self._groups = {label: RunningMoments() for label in labels}
        self._heavy_rows: HeavyRows | None = None
        self.rows = 0

    def add(self, features: Array, targets: Array, row_numbers: NDArray[np.int64] | None = None) -> None:
        rows, d = features.shape
        require_memory(f"The Gaussian fit of {d:,} columns", 64 * d * d, "Use fewer columns.")
        numbers = self.rows + np.arange(rows) if row_numbers is None else row_numbers
        heavy = HeavyRows.of(features, CellNames(self._column_names, numbers))
        self._heavy_rows = heavy if self._heavy_rows is None else self._heavy_rows.merged(heavy)
        self.rows += rows
        size = max(_BLOCK_FLOATS // d, 256)
        for block in (slice(first, first + size) for first in range(0, rows, size)):
            for label, moments in self._groups.items():
                own = features[block]
                moments.add(own[targets[block] == label] if label else np.column_stack([own, targets[block]]))

    def problem(self, *, fit_intercept: bool, pooled: bool = True, radius: float = 0.0, **settings: Any) -> Problem:
        """The fitted problem. `settings` are further arguments of `Problem`."""
        if self._classifies:
            problem, intercept = Problem(self._classes(pooled), radius=radius, **settings), 0.0
        else:
            data, teacher, intercept, noise_std = self._regression(fit_intercept)
            problem = Problem(data, radius=radius, teacher=teacher, noise_std=noise_std, **settings)
            # With everything centred an intercept has nothing to learn, and without one the closed forms apply.
            fit_intercept &= data.mean is not None or intercept != 0
        assert self._heavy_rows is not None
        return with_origin(problem, Origin(self._heavy_rows, intercept), fit_intercept=fit_intercept)

    def _classes(self, pooled: bool) -> list[Gaussian]:
        groups = {label: group for label, group in self._groups.items() if group.count}
        shared = sum(group.scatter for group in groups.values()) / self.rows
        return [
            Gaussian(
                shared if pooled else one.scatter / one.count,
                mean=one.mean,
                weight=one.count,
                label=None if self._numbered else label,
            )
            for label, one in groups.items()
        ]

    def _regression(self, fit_intercept: bool) -> tuple[Gaussian, Array, float, float]:
        """The features, the teacher, its intercept and the noise."""
        moments = self._groups[None]
        covariance = moments.scatter / moments.count
        mean = np.where(np.abs(moments.mean) > _NEGLIGIBLE_MEAN * np.sqrt(covariance.diagonal()), moments.mean, 0.0)
        products = covariance if fit_intercept else covariance + np.outer(mean, mean)
        scales = np.sqrt(products.diagonal()[:-1])
        scales[scales == 0] = 1.0
        teacher = (
            pinvh(products[:-1, :-1] / np.outer(scales, scales), rtol=1e-12) @ (products[:-1, -1] / scales) / scales
        )
        unexplained = products[-1, -1] - teacher @ products[:-1, -1]
        noise_std = float(np.sqrt(unexplained)) if unexplained > 1e-13 * products[-1, -1] else 0.0
        data = Gaussian(covariance[:-1, :-1], mean=mean[:-1] if mean[:-1].any() else None)
        return data, teacher, float(mean[-1] - mean[:-1] @ teacher) if fit_intercept else 0.0, noise_std
