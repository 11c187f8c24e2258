"""The exact fit to n rows of a Gaussian mixture with diagonal covariances, as n and d grow together.

Class c has the share πᶜ, the mean μᶜ and the variances kᶜ. The equations are those of the cavity method. From the law
of a left-out score, `one_row` gives each class's

    ω = E g        α = E ∂g/∂u        β = −E ∂g/∂u*        I = E g²        σ = E ∂F/∂reach

where u* is the teacher's score. With bars for means over the classes, and rⱼ = radius·budgetⱼ, `one_weight` has

    pull = mean(β·kⱼ·X*ⱼ − ω·μⱼ)        scatter² = mean(I·kⱼ)/n        stiffness = mean(α·kⱼ) + λ

An ℓ2 attack adds σ̄·rⱼ²/reach to the stiffness, and an ℓ∞ attack sets the threshold σ̄·rⱼ. The weights' law gives back
that of each class's score, the reach, and Vᶜ = Σⱼ kᶜⱼ·E[∂wⱼ/∂pull]/n. An intercept is fixed by ω̄ = 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.population import GaussianPopulation
from saddlecast.losses import ScoreLaw, Supervision, expect

from .curve import Point, Regime
from .exact_fit import Objective
from .fixed_point import fixed_point
from .one_row import AttackedLoss, slope_moments, training_figures
from .one_weight import WeightLaw, shrunk, thresholded
from .target_law import target_law

# Floors keep the fixed point finite where the fit is zero, recovers the teacher, interpolates or separates.
_LEAST_SIZE = 1e-7  # Of a score's std and of the weights' norm, relative to their typical sizes.
_NEGLIGIBLE_SIZE = 1e-4  # Weights this small are held up by that floor alone.
_LEAST_RIDGE = 1e-7  # Relative to the n-th largest variance. It selects the interpolating fit of least norm.


class Unknowns(NamedTuple):
    """The first four have an entry for each class. The error is the score less the teacher's."""

    error_means: Array
    loadings: Array
    stds: Array
    responses: Array
    dual_norm: float
    mean_error: float
    """Over all classes. An intercept sets it freely."""

    def packed(self) -> Array:
        logarithms = np.log([*self.stds, *self.responses, self.dual_norm])
        return np.concatenate([self.error_means, self.loadings, logarithms, [self.mean_error]])

    @classmethod
    def unpacked(cls, vector: Array) -> "Unknowns":
        means, loadings, log_stds, log_responses = vector[:-2].reshape(4, -1)
        return cls(means, loadings, np.exp(log_stds), np.exp(log_responses), np.exp(vector[-2]), vector[-1])


class RowAverages(NamedTuple):
    """For each class, times its share: ω, α, β, I and σ."""

    slope: Array
    curvature: Array
    teacher_pull: Array
    squared_slope: Array
    reach_slope: Array


@dataclass(frozen=True)
class Solved:
    point: Point
    doubt: float
    """About the relative error that a finite n and d cause."""


class StateEquations:
    """Solves one problem at one size after another, each from the solution before."""

    def __init__(self, objective: Objective, population: GaussianPopulation, supervision: Supervision) -> None:
        self._objective = objective
        self._supervision = supervision
        self._classes = population.classes
        self._intercept = population.intercept
        self._sparsifying = objective.norm.sparsifying
        columns = slice(population.size - population.intercept)
        self._spectra = population.spectra[:, columns]
        self._teacher = population.teacher[columns]
        # A compressed coordinate counts as `multiplicity` in sums of variances, and as `signs` in sums of means.
        self._signs = population.signs[columns]
        self._multiplicity = population.shares[columns] * population.dimension
        self._budgets = np.ones(self._teacher.size) if objective.budgets is None else objective.budgets
        self._means = population.class_means[:, columns]
        if population.intercept:
            self._means = self._means - population.weights @ self._means
        self._targets = [
            target_law(supervision, *of_class)
            for of_class in zip(
                population.labels, self._classes.teacher_means, self._classes.teacher_variances, strict=True
            )
        ]
        mean_squares = self._classes.teacher_means**2 + self._classes.teacher_variances + supervision.noise_std**2
        self._score_scale = 1.0 if objective.classifies else np.sqrt(population.weights @ mean_squares) or 1.0
        pooled = population.weights @ self._spectra
        self._norm_scale = float(self._score_scale * np.sqrt(population.dimension / (pooled @ self._multiplicity)))
        descending = np.argsort(-pooled)[: np.count_nonzero(pooled)]
        self._ranked = pooled[descending]
        self._ranks = np.cumsum(self._multiplicity[descending])
        self._latest: Array | None = None

    def solve(self, rows: int) -> Solved | None:
        """None if no fixed point is found."""

        def update(vector: Array) -> Array:
            unknowns = Unknowns.unpacked(vector)
            averages = self._row_averages(unknowns)
            return self._implied(unknowns, averages, self._weights(unknowns, averages, rows), rows).packed()

        starts = [self._cold_start(rows)] if self._latest is None else [self._latest, self._cold_start(rows)]
        for start in starts:
            with np.errstate(all="ignore"):
                found = fixed_point(update, start, _scales)
            if found is not None:
                self._latest = found.point
                return self._measured(Unknowns.unpacked(found.point), rows, found.amplification)
        return None

    def _cold_start(self, rows: int) -> Array:
        ones = np.ones(len(self._targets))
        response = min(self._ranks[-1] / rows, 1.0)
        return Unknowns(0 * ones, 0 * ones, self._score_scale * ones, response * ones, self._norm_scale, 0.0).packed()

    def _ridge(self, rows: int) -> float:
        place = min(int(np.sum(self._ranks < rows)), self._ranks.size - 1)
        return self._objective.ridge or _LEAST_RIDGE * self._ranked[place]

    def _trained(self, dual_norm: float) -> AttackedLoss:
        objective = self._objective
        reaches = objective.training_radius * dual_norm, objective.radius * dual_norm
        return AttackedLoss(self._supervision.loss, objective.clean_share, *reaches)

    def _row_laws(self, unknowns: Unknowns, c: int) -> Array:
        """A `RowLaw` for each of a class's cases."""
        cases = self._targets[c]
        laws = np.empty((cases.z.size, 4))
        laws[:, 0] = cases.targets
        laws[:, 1] = cases.anchors + unknowns.error_means[c] + unknowns.loadings[c] * cases.z
        laws[:, 2:] = unknowns.stds[c], unknowns.responses[c]
        return laws

    def _row_averages(self, unknowns: Unknowns) -> RowAverages:
        trained = self._trained(unknowns.dual_norm)
        by_class = []
        for c, cases in enumerate(self._targets):
            moments = slope_moments(trained, self._row_laws(unknowns, c), cases.probabilities)
            slope, curvature, squared_slope, reach_slope = moments @ cases.probabilities
            teacher_pull = curvature
            if cases.teacher_std:  # Stein's lemma: E gz = α·(std + loading) − β·std.
                with_z = (moments[0] - slope) @ (cases.probabilities * cases.z)
                teacher_pull += (curvature * unknowns.loadings[c] - with_z) / cases.teacher_std
            by_class.append((slope, curvature, teacher_pull, squared_slope, reach_slope))
        return RowAverages(*np.transpose(by_class) * self._classes.weights)

    def _weights(self, unknowns: Unknowns, averages: RowAverages, rows: int) -> WeightLaw:
        pull = averages.teacher_pull @ self._spectra * self._teacher - averages.slope @ self._means
        scatter = np.sqrt(averages.squared_slope @ self._spectra / rows)
        stiffness = averages.curvature @ self._spectra + self._ridge(rows)
        penalty = self._objective.training_radius * averages.reach_slope.sum()
        if self._sparsifying:
            return thresholded(pull, scatter, stiffness, penalty * self._budgets)
        return shrunk(pull, scatter, stiffness + penalty / unknowns.dual_norm * self._budgets**2)

    def _score_laws(self, weights: WeightLaw, mean_error: float) -> list[ScoreLaw]:
        error = weights.mean - self._teacher
        signed = self._signs * error
        means = self._means @ signed + mean_error
        variances = self._spectra @ (signed * error + self._multiplicity * weights.variance)
        covariances = self._spectra @ (signed * self._teacher)
        teacher = self._classes.teacher_means, self._classes.teacher_variances
        return list(map(ScoreLaw, means, variances, covariances, *teacher))

    def _squares(self, weights: WeightLaw) -> Array:
        return self._signs * weights.mean**2 + self._multiplicity * weights.variance

    def _dual_norm(self, weights: WeightLaw) -> float:
        if weights.size is not None:
            return float(self._budgets @ weights.size)
        return float(np.sqrt(np.abs(self._budgets**2 @ self._squares(weights))))

    def _implied(self, unknowns: Unknowns, averages: RowAverages, weights: WeightLaw, rows: int) -> Unknowns:
        mean_error = 0.0
        if self._intercept:
            curvature = max(averages.curvature.sum(), averages.reach_slope.sum() / self._score_scale / 10)
            mean_error = unknowns.mean_error - averages.slope.sum() / curvature
        laws = self._score_laws(weights, mean_error)
        loadings, variances = np.transpose([cases.split(law) for cases, law in zip(self._targets, laws, strict=True)])
        return Unknowns(
            error_means=np.array([law.error_mean for law in laws]),
            loadings=loadings,
            stds=np.sqrt(variances + (_LEAST_SIZE * self._score_scale) ** 2),
            responses=self._spectra @ (self._multiplicity * weights.response) / rows + _LEAST_SIZE**2,
            dual_norm=float(np.hypot(self._dual_norm(weights), _LEAST_SIZE * self._norm_scale)),
            mean_error=mean_error,
        )

    def _measured(self, unknowns: Unknowns, rows: int, amplification: float) -> Solved:
        """The doubt has a term for the rows, which a phase transition amplifies, and one for the weights (tuned)."""
        objective = self._objective
        weights = self._weights(unknowns, self._row_averages(unknowns), rows)
        of_rows = max(amplification, amplification**2 / 4) / rows
        doubt = of_rows + self._fluctuation(weights) / 4
        if objective.can_separate:
            _, as_trained = self._figures(unknowns, weights, as_trained=True)
            if self._ridge(rows) * self._squares(weights).sum() > 0.1 * as_trained[0]:  # Only the floor holds it back.
                return Solved(Point.separable("equations"), doubt)
        new, training = self._figures(unknowns, weights)
        attacked = objective.training_radius and self._budgets.any()
        if not attacked or self._dual_norm(weights) > _NEGLIGIBLE_SIZE * self._norm_scale:
            return Solved(Point(new=new, training=training, regime=Regime.FITTED, method="equations"), doubt)
        if max(unknowns.stds.max(), np.abs(unknowns.error_means).max()) < _NEGLIGIBLE_SIZE:
            new[2:] = training[2:] = 0.5  # Every score is a tie.
        return Solved(Point(new=new, training=training, regime=Regime.ZERO, method="equations"), of_rows)

    def _figures(self, unknowns: Unknowns, weights: WeightLaw, *, as_trained: bool = False) -> tuple[Array, Array]:
        """The `Scorecard` on new rows and on the training rows, at the measured radius or at that of training."""
        trained = self._trained(unknowns.dual_norm)
        if as_trained:
            trained = trained._replace(reach=trained.training_reach)
        new = []
        training = []
        for c, law in enumerate(self._score_laws(weights, unknowns.mean_error)):
            cases = self._targets[c]
            label = self._classes.labels[c]
            attacked, clean = (expect(self._supervision, law, label, reach) for reach in (trained.reach, 0.0))
            new.append((attacked.risk, clean.risk, clean.accuracy, attacked.accuracy))
            by_case = training_figures(trained, self._row_laws(unknowns, c), cases.probabilities)
            training.append(by_case @ cases.probabilities)
        return self._classes.weights @ new, self._classes.weights @ training

    def _fluctuation(self, weights: WeightLaw) -> float:
        """The relative variance, from sample to sample, of the scores' variance. The equations take it to be zero."""
        pooled = self._classes.weights @ self._spectra
        error = weights.mean - self._teacher * (not self._objective.classifies)
        kurtosis = 1 / np.maximum(weights.nonzero, 1e-300)
        terms = weights.variance * (2 * self._signs * error**2 + self._multiplicity * weights.variance * kurtosis)
        total = pooled @ (self._signs * error**2 + self._multiplicity * weights.variance)
        if not self._objective.classifies:
            total += self._supervision.noise_std**2
        return float(pooled**2 @ terms / (total**2 + 1e-300))


def _scales(vector: Array) -> Array:
    """A factor of e in each positive unknown, and the size of the error in the others."""
    unknowns = Unknowns.unpacked(vector)
    sizes = np.sqrt(unknowns.error_means**2 + unknowns.loadings**2 + unknowns.stds**2)
    return np.concatenate([sizes, sizes, np.ones(2 * sizes.size + 1), [sizes.max()]])
