"""`fit_gaussian`: the Gaussian problem that matches a data set, from one pass over its rows."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import pinvh

from saddlecast._core.checks import Array, require_memory
from saddlecast._core.moments import RunningMoments
from saddlecast._forecasting.population import population_of
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.problem.curves import Curves, provenance_of, told
from saddlecast._forecasting.problem.data import CellNames, Gaussian, Samples, names_of
from saddlecast._forecasting.problem.heavy_rows import HeavyRows
from saddlecast._forecasting.problem.problem import (
    Origin,
    Problem,
    attack_and_ridge_of,
    cached,
    check_problem,
    criterion_of,
    origin_of,
    with_origin,
)
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast._solvers.sgd.rates import Rule

_OF_THE_DATA = {"data", "teacher", "link", "noise_std", "fit_intercept", "validation"}
_FURTHEST_FIT = 0.03
_BLOCK_FLOATS = 2**21
_NEGLIGIBLE_MEAN = 1e-7  # In standard deviations. Centring in single precision leaves this much.


def fit_gaussian(problem: Problem, *, pooled: bool = True) -> Problem:
    """The Gaussian problem with the same moments as a problem on `Samples`.

    For regression it has the features' mean and covariance, the least-squares solution as its teacher, and the spread
    of that solution's residuals as its noise. For labels it has each class's weight and mean.

    Real scores are seldom normal, so its risks can be far from the true ones. The default `forecast`, `sweep` and
    `plan` therefore answer for the rows themselves. `method="ode"` gives the fit's own curves in milliseconds, and
    warns if they are far from the rows'. `simulate` and the theory take the Gaussians. Held-out rows are dropped.

    Args:
        problem: A problem on `Samples`.
        pooled: Give both classes their pooled covariance. With each its own, a forecast costs O(d³) a step.
    """
    check_problem(problem)
    samples = problem.data
    if not isinstance(samples, Samples):
        raise ValueError("fit_gaussian takes a problem on Samples, and this one is Gaussian already.")
    if np.any(problem.start_intercept):
        raise ValueError("The intercept of a Gaussian fit starts at zero. Leave start_intercept out.")

    def fitted() -> Problem:
        names = names_of(samples)
        classifies = criterion_of(problem).classifies
        fit = GaussianFit(classifies=classifies, column_names=names.columns, classes=len(problem.classes))
        fit.add(samples.features, numeric_targets(problem, samples), names.rows)
        settings = _settings_of(problem)
        return fit.problem(fit_intercept=problem.fit_intercept, pooled=pooled, rows=problem, **settings)

    return cached(problem, ("Gaussian fit", bool(pooled)), fitted).replace(**attack_and_ridge_of(problem))


def as_trained(problem: Problem) -> Problem:
    """For a Gaussian fit, the same settings on the rows that it was fitted to. Any other problem is itself."""
    origin = origin_of(problem)
    rows = origin.rows if origin else None
    if rows is None:
        return problem
    on_rows = cached(problem, "rows of the fit", lambda: rows.replace(validation=None, **_settings_of(problem)))
    return on_rows.replace(**attack_and_ridge_of(problem))


def on_real_rows(run: Run) -> Run:
    """The run on `as_trained`, unless it asks about the teacher or the class means, which only the fit has."""
    partners = [one.against for one in run.statistics.values() if isinstance(getattr(one, "against", None), str)]
    if run.rates.rule == Rule.POLYAK_TEACHER or {"teacher", "mean"} & set(partners):
        return run
    problem = as_trained(run.problem)
    return run if problem is run.problem else dataclasses.replace(run, problem=problem)


def with_fit_checked(run: Run, curves: Curves) -> Curves:
    """The theory's curves, with a warning if they are those of a Gaussian fit that is far from its rows."""
    gap = _gap_from_rows(run.problem)
    if gap <= _FURTHEST_FIT:
        return curves
    warning = (
        f"These are the curves of a Gaussian fit, whose risk is {gap:.0%} from that of its rows at the same weights. "
        "Leave method out to get the curves of training on the rows."
    )
    provenance = provenance_of(curves)
    return told(curves, dataclasses.replace(provenance, warnings=(*provenance.warnings, warning)))


def _gap_from_rows(problem: Problem) -> float:
    """The relative difference in adversarial risk at the fit's optimum, or as near to it as the search got."""
    rows = as_trained(problem)
    if rows is problem or not criterion_of(problem).training_radius.settles:
        return 0.0
    found = minimizer(problem)
    weights, intercept = found.population.to_user(found.vector)
    real = population_of(rows, eigenbasis=False)
    risks = []
    for one, population, vector in (
        (problem, found.population, found.vector),
        (rows, real, real.from_user(np.asarray(weights), intercept)),
    ):
        risks.append(population.model(criterion_of(one)).measure(States.exact(vector[None]))["adversarial_risk"][0])
    on_fit, on_rows = risks
    return float(abs(on_fit - on_rows) / (abs(on_rows) + 1e-9 * real.model(criterion_of(rows)).objective_scale))


def _settings_of(problem: Problem) -> dict[str, Any]:
    """The arguments that a fit and its rows have in common."""
    names = inspect.signature(Problem).parameters.keys() - _OF_THE_DATA
    return {name: getattr(problem, name) for name in names}


class GaussianFit:
    """Gathers the moments of rows that arrive in chunks. Labels must be ±1, or 1, 2, 3… given a number of `classes`."""

    def __init__(self, *, classifies: bool, column_names: Sequence[str] = (), classes: int = 0) -> None:
        self._classifies = classifies
        self._column_names = column_names
        self._numbered = classes > 0
        labels: Sequence[float | None] = range(1, classes + 1) or ((1.0, -1.0) if classifies else (None,))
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

    def problem(
        self,
        *,
        fit_intercept: bool,
        pooled: bool = True,
        rows: Problem | None = None,
        radius: float = 0.0,
        **settings: Any,
    ) -> Problem:
        """The fitted problem. `rows` is the one that it stands for, and `settings` are further arguments."""
        if self._classifies:
            problem, intercept = Problem(self._classes(pooled), radius=radius, **settings), 0.0
        else:
            data, teacher, intercept, noise_std = self._regression(fit_intercept)
            problem = Problem(data, radius=radius, teacher=teacher, noise_std=noise_std, **settings)
            # With everything centred an intercept has nothing to learn, and without one the closed forms apply.
            fit_intercept &= data.mean is not None or intercept != 0
        assert self._heavy_rows is not None
        return with_origin(problem, Origin(self._heavy_rows, intercept, rows), fit_intercept=fit_intercept)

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
