"""The drift and the diffusion on real rows, with C kept as its diagonal v.

Row k's score is taken to be N(aₖᵀm, Σⱼ aₖⱼ²vⱼ). With the loss's expectations ω = E g, α = E ∂g/∂u and I = E g² there,

    G = mean(ωₖaₖ) + κm          Aⱼ = mean(αₖaₖⱼ²) + κ          Qⱼ = mean(Iₖaₖⱼ²)/(d·batch size)
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DataTerms, DriftDiffusion, State
from saddlecast._forecasting.population.population import MEASURES, Measurements, Model, States
from saddlecast._forecasting.problem.problem import criterion_of

from .design import FLOAT32_ERROR, Design, ScaledMatrix

_SCORES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class RowModel(Model):
    training: Design
    held_out: Design | None

    exact_hessian = True

    @property
    def squared_target(self) -> float:
        return float(np.mean(self.training.targets**2))

    def data_terms(self, means: Array, variances: Array, reaches: Array, *, epochs: bool = False) -> DataTerms:
        matrix, (scores,), (stds,) = self._scores(self.training, means, variances)
        found = self._expectations(scores, stds, reaches[0])
        sums = matrix.means(found[[1, 2, 4]])[:, None]
        squared_means = matrix.means(found[[1, 1, 1]] ** 2)[-1:] if epochs else sums[2]
        risk, _, _, slope, squared_slope = found.mean(axis=1, keepdims=True)
        return DataTerms(float(risk[0]), sums[0], sums[1], sums[2], squared_means, slope, squared_slope, found[2])

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        directions, scores = self.training.leading(self.leading_rank)
        return directions, (scores * terms.sample_curvatures) @ scores.T / scores.shape[1]

    def measure(self, states: States) -> Measurements:
        reaches = self.attack.reaches(states.offsets, states.covariances)
        measured: Measurements = {}
        for prefix, design in (("", self.training), ("validation.", self.held_out)):
            if design is not None:
                table, size = np.zeros((len(MEASURES), reaches.size)), max(_SCORES_AT_ONCE // design.targets.size, 1)
                for some in (slice(first, first + size) for first in range(0, reaches.size, size)):
                    self._measure(design, states.offsets[some], states.covariances[some], reaches[some], table[:, some])
                measured |= self._named(table, prefix)
        return measured

    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        """The exact one, since rows at a kink bend it in as many directions as there are columns."""
        features, mean, variances = self.training.double.entries, state.offset[None], state.covariance[None]
        (scores,), (stds,) = self.training.double.scores(mean, variances)
        (reach,), (gradient,), (curvature,) = self.attack.linearised(mean, variances)
        nudge = 1e-4 * np.mean(stds**2) ** 0.5
        here, further = (self._expectations(scores, stds, reach + more) for more in (0.0, nudge))
        mixed, in_reach, slope = (further[1] - here[1]) / nudge, (further[3] - here[3]).mean() / nudge, here[3].mean()
        if reach and not self.attack.norm.sparsifying:  # Then the reach is straight along its own gradient.
            in_reach -= slope / reach
        cross = np.outer(mixed @ features / scores.size, gradient)
        diagonal = np.diag(slope * curvature + self.problem.ridge * self.population.attacked)
        of_rows = (features.T * (here[2] / scores.size)) @ features
        return of_rows + diagonal + cross + cross.T + in_reach * np.outer(gradient, gradient)

    def _expectations(self, scores: Array, stds: Array, reach: Any) -> Array:
        return self.problem.loss._expectations(scores, stds, self.training.targets, reach, self.tolerance)

    def _scores(self, design: Design, means: Array, variances: Array) -> tuple[ScaledMatrix, Array, Array]:
        """The design in a precision that meets the tolerance, and the mean and the std of each state's scores."""
        if design.suits_single(self.tolerance):
            scores, stds = design.single.scores(means, variances)
            residuals = np.abs(scores - design.targets).sum(axis=1)  # A close fit cancels most of their digits.
            if np.all(FLOAT32_ERROR * np.abs(scores).sum(axis=1) <= 0.1 * self.tolerance * residuals):
                return design.single, scores, stds
        return design.double, *design.double.scores(means, variances)

    def _measure(self, design: Design, means: Array, variances: Array, reaches: Array, table: Array) -> None:
        """Fill in the `MEASURES` of some states. Exact iterates have no variances, and get no sharpness."""
        loss, targets, sharpest = self.problem.loss, design.targets, self.population.second_moments.argmax()
        if not variances.any():
            scores = means @ design.double.entries.T if means.any() else np.zeros((len(means), targets.size))
            for row, moved in ((0, reaches), (2, 0 * reaches)):
                table[row] = loss._worst_case(scores, targets, moved)[0].mean(axis=1)
                table[row + 1] = 0.5 + 0.5 * np.sign(targets * scores - moved[:, None]).mean(axis=1)
            return
        matrix, scores, stds = self._scores(design, means, variances)
        top = (matrix.entries[:, sharpest] * matrix.scales[sharpest]) ** 2 + self.problem.radius**2
        for i, (score, std) in enumerate(zip(scores, stds, strict=True)):
            if not std.any():
                self._measure(design, means[i : i + 1], variances[:0], reaches[i : i + 1], table[:, i : i + 1])
                continue
            for row, reach in ((2, 0.0), (0, reaches[i])):
                found = loss._expectations(score, std, targets, reach, self.tolerance)
                table[row, i] = found[0].mean()
                if criterion_of(self.problem).classifies:
                    table[row + 1, i] = ndtr((targets * score - reach) / (std + 1e-140)).mean()
            table[4, i] = found[2] @ top / top.size
