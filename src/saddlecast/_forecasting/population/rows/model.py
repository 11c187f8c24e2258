"""The drift and the diffusion on real rows, with C kept as its diagonal v.

Row k's score is taken to be N(aₖᵀm, Σⱼ aₖⱼ²vⱼ). With the loss's expectations ω = E g, α = E ∂g/∂u and I = E g² there,

    G = mean(ωₖaₖ) + κm          Aⱼ = mean(αₖaₖⱼ²) + κ          Qⱼ = mean(Iₖaₖⱼ²)/(d·batch size)
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from saddlecast._core.checks import Array
from saddlecast._forecasting.population.drift import DataTerms, DriftDiffusion, State
from saddlecast._forecasting.population.population import MEASURES, Measurements, Model, States
from saddlecast._kernels.jit import kernel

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

    def data_terms(self, means: Array, variances: Array, reaches: Array) -> DataTerms:
        matrix, (scores,), (stds,) = self.scores(self.training, means, variances)
        risks, slopes, curvatures, abs_slopes, squared_slopes = self.expectations(scores, stds, reaches[0])
        gradient, curvature, squares = matrix.means(np.array([slopes, curvatures, squared_slopes]))[:, None]
        return DataTerms(
            risk=float(risks.mean()),
            gradient=gradient,
            curvature=curvature,
            squares=squares,
            slopes=abs_slopes.mean(keepdims=True),
            squared_slopes=squared_slopes.mean(keepdims=True),
            sample_curvatures=curvatures,
        )

    def measure(self, states: States) -> Measurements:
        reaches = self.attack.reaches(states.offsets, states.covariances)
        measured: Measurements = {}
        for prefix, design in (("", self.training), ("validation.", self.held_out)):
            if design is None:
                continue
            table = np.zeros((len(MEASURES), reaches.size))
            at_once = max(_SCORES_AT_ONCE // design.targets.size, 1)
            for first in range(0, reaches.size, at_once):
                some = slice(first, first + at_once)
                table[:, some] = self._measure(design, states.offsets[some], states.covariances[some], reaches[some])
            measured |= self._named(table, prefix)
        return measured

    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        """The exact one, since rows at a kink bend it in as many directions as there are columns."""
        features = self.training.double.entries
        mean = state.offset[None]
        variances = state.covariance[None]
        (scores,), (stds,) = self.training.double.scores(mean, variances)
        (reach,), (gradient,), (curvature,) = self.training_attack.linearised(mean, variances)
        _, slopes, curvatures, abs_slopes, _ = self.expectations(scores, stds, reach)

        # The second derivatives that involve the reach are differences.
        nudge = 1e-4 * np.mean(stds**2) ** 0.5
        _, nudged_slopes, _, nudged_abs_slopes, _ = self.expectations(scores, stds, reach + nudge)
        mixed = (nudged_slopes - slopes) / nudge
        in_reach = (nudged_abs_slopes - abs_slopes).mean() / nudge
        if reach and not self.criterion.norm.sparsifying:  # Then the reach is straight along its own gradient.
            in_reach -= abs_slopes.mean() / reach

        cross = np.outer(mixed @ features / scores.size, gradient)
        diagonal = np.diag(abs_slopes.mean() * curvature + self.criterion.ridge * self.population.attacked)
        of_rows = (features.T * (curvatures / scores.size)) @ features
        return of_rows + diagonal + cross + cross.T + in_reach * np.outer(gradient, gradient)

    def expectations(self, scores: Array, stds: Array, reach: float) -> Array:
        """The training loss's `Moments` as five rows, with a column for each training row."""
        return self.criterion.scalar_loss._blended_expectations(
            scores, stds, self.training.targets, reach, self.tolerance, self.criterion.clean_share
        )

    def scores(self, design: Design, means: Array, variances: Array) -> tuple[ScaledMatrix, Array, Array]:
        """The design in a precision that meets the tolerance, and the mean and the std of each state's scores."""
        if design.suits_single(self.tolerance):
            scores, stds = design.single.scores(means, variances)
            residuals = np.abs(scores - design.targets).sum(axis=1)  # A close fit cancels most of their digits.
            if np.all(FLOAT32_ERROR * np.abs(scores).sum(axis=1) <= 0.1 * self.tolerance * residuals):
                return design.single, scores, stds
        return design.double, *design.double.scores(means, variances)

    def _measure(self, design: Design, means: Array, variances: Array, reaches: Array) -> Array:
        """The `MEASURES` of some states, as rows."""
        if not variances.any():
            return self._measure_exact(design, means, reaches)
        loss = self.criterion.scalar_loss
        targets = design.targets
        matrix, all_scores, all_stds = self.scores(design, means, variances)
        sharpest = self.population.second_moments.argmax()
        top = (matrix.entries[:, sharpest] * matrix.scales[sharpest]) ** 2 + self.criterion.radius**2
        table = np.zeros((len(MEASURES), reaches.size))
        for i, (scores, stds) in enumerate(zip(all_scores, all_stds, strict=True)):
            if not stds.any():
                table[:, [i]] = self._measure_exact(design, means[[i]], reaches[[i]])
                continue
            for row, reach in ((2, 0.0), (0, reaches[i])):
                risks, _, curvatures, _, _ = loss._expectations(scores, stds, targets, reach, self.tolerance)
                table[row, i] = risks.mean()
                if self.criterion.classifies:
                    table[row + 1, i] = ndtr((targets * scores - reach) / (stds + 1e-140)).mean()
            table[4, i] = curvatures @ top / top.size
        return table

    def _measure_exact(self, design: Design, weights: Array, reaches: Array) -> Array:
        """The same for weights with no variance, which get no sharpness."""
        targets = design.targets
        scores = weights @ design.double.entries.T if weights.any() else np.zeros((len(weights), targets.size))
        table = np.zeros((len(MEASURES), reaches.size))
        for row, moved in ((0, reaches), (2, 0 * reaches)):
            table[row] = self.criterion.scalar_loss._risks(scores, targets, moved)
            if self.criterion.classifies:
                table[row + 1] = _accuracies(scores, targets, moved)
        return table


@kernel
def _accuracies(scores: Array, labels: Array, reaches: Array) -> Array:
    """For each row of scores, the share whose margin exceeds that row's reach. A tie counts as a half."""
    accuracies = np.empty(reaches.size)
    for i in range(reaches.size):
        row = scores[i]
        signs = 0.0
        for k in range(labels.size):
            signs += np.sign(labels[k] * row[k] - reaches[i])
        accuracies[i] = 0.5 + 0.5 * signs / labels.size
    return accuracies
