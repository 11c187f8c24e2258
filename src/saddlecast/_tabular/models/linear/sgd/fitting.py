"""Fitting by SGD, to a whole table or to a stream of chunks."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._core.outcome import ComputationError, Status, warn
from saddlecast._core.phrases import plural
from saddlecast._solvers.design.matrix import FACTOR_WIDTH
from saddlecast._solvers.exact.problem import StoppingRule
from saddlecast._tabular.models.linear.automatic import column_scales
from saddlecast._tabular.models.linear.fitters import ExactFitter
from saddlecast._tabular.models.linear.training import LinearFit, SGDSettings, TrainingSet, refuse_endless

from .run import SGDRun

# These constants are tuned.
_PILOT_ROWS = 1000
_LEAST_STEPS = 200_000
_ROUGH = StoppingRule(tol=0.01, max_iter=30)
_LARGEST_GAP = 0.1  # A run that ends above it has not converged.
_DIVERGENCE = 100.0  # This many times the objective of the zero model, at which a run starts.
_FEWEST_TO_JUDGE = 10  # On fewer rows, a large objective may be chance.
_SLOW_DOWN = "Lower learning_rate, or leave it 'auto'."


class SGDFitter:
    """The first rows, the pilot sample, set the coordinates, the default radius and the schedule.

    Until there are enough of them to do that well they are kept, and each new chunk starts the run afresh on them all.
    """

    def __init__(self, settings: SGDSettings, seed: int) -> None:
        self.settings = settings
        self._seed = seed
        self._scales: Array | None = None
        self._pilot: TrainingSet | None = None
        self.run: SGDRun | None = None

    def fit(self, training: TrainingSet) -> LinearFit:
        """Make every pass over a whole table."""
        rows = len(training.weights)
        epochs = self.settings.epochs or max(-(-_LEAST_STEPS // rows), 5)
        refuse_endless(epochs, rows)
        self._choose_scales(training)
        training = self._rescaled(training)
        self.run = run = SGDRun(training, self.settings, rows, rows * epochs, self._seed)
        run.take(training, epochs)
        fit = self._report(run, training, epochs)
        return _certified(fit) if fit.status.success and training.table.shape[1] <= FACTOR_WIDTH else fit

    def add(self, training: TrainingSet) -> LinearFit:
        """Make one pass over a chunk."""
        run = self.run
        rows = self.settings.stream_rows
        if run is None or self._pilot is not None:
            training = _concatenate([training] if self._pilot is None else [self._pilot, training])
            enough = len(training.weights) >= min(rows or _PILOT_ROWS, _PILOT_ROWS)
            horizon = rows * (self.settings.epochs or 1) if rows and enough else None
            self._pilot = None if enough else training
            self._choose_scales(training)
            training = self._rescaled(training)
            self.run = run = SGDRun(training, self.settings, rows or len(training.weights), horizon, self._seed)
        else:
            training = self._rescaled(training)
        before = run.rows
        run.take(training, 1)
        if rows and run.horizon and before <= run.horizon < run.rows:
            warn(
                f"The schedule was to end after {run.horizon:,} rows, and {run.rows:,} have come. SGD goes on at a "
                "higher rate, which leaves more noise in the model. Raise stream_rows or epochs."
            )
        return self._report(run, training, 1)

    def _choose_scales(self, pilot: TrainingSet) -> None:
        """The default radius is for standardised columns, but a given rate is for the columns as they are."""
        if self.settings.radius is None and self.settings.learning_rate is None:
            self._scales = column_scales(pilot)

    def _rescaled(self, training: TrainingSet) -> TrainingSet:
        return training if self._scales is None else training.rescaled(self._scales)

    def _report(self, run: SGDRun, training: TrainingSet, passes: int) -> LinearFit:
        with np.errstate(over="ignore", invalid="ignore"):
            coefficients, intercepts = run.model
            objective = training.objective(coefficients, intercepts, run.radius)
        if not np.isfinite(objective):
            raise ComputationError(f"SGD overflowed within {run.rows:,} steps. {_SLOW_DOWN}")
        message = f"SGD has taken {run.rows:,} rows. Its distance from the optimum has not been measured."
        fit = LinearFit(training, coefficients, intercepts, run.radius, objective, np.nan, passes, Status.OK, message)
        if self.settings.learning_rate is not None:
            start = training.objective(0 * coefficients, 0 * intercepts, 0.0)
            if objective > _DIVERGENCE * start > 0 and len(training.weights) >= _FEWEST_TO_JUDGE:
                message = f"SGD is diverging: its objective has grown from {start:.3g} to {objective:.3g}. {_SLOW_DOWN}"
                return replace(fit, status=Status.DIVERGED, message=message)
        return fit


def _certified(fit: LinearFit) -> LinearFit:
    """The fit with its duality gap. The lower bound comes from a few iterations of the exact solver."""
    rough = ExactFitter(fit.training, _ROUGH).fit(fit.radius)
    bound = rough.objective * (1 - rough.gap)
    gap = max(1 - bound / fit.objective, 0.0) if fit.objective else 0.0
    epochs = plural(fit.iterations, "epoch")
    if gap <= _LARGEST_GAP:
        message = f"After {epochs}, the objective is within a relative {gap:.1e} of the optimum."
        return replace(fit, gap=gap, message=message)
    message = (
        f"After {epochs} of SGD the relative duality gap is {gap:.2g}, so the model may be far from "
        "the optimum. Standardise the columns, raise epochs, or use solver='exact'."
    )
    return replace(fit, gap=gap, status=Status.EXHAUSTED, message=message)


def _concatenate(parts: list[TrainingSet]) -> TrainingSet:
    """The parts as one. A short one is copied even if it is alone, since its caller may reuse the arrays."""
    if len(parts) == 1 and len(parts[0].weights) >= _PILOT_ROWS:
        return parts[0]
    tables = [part.table for part in parts]
    stacked = (
        sparse.vstack(list(map(sparse.csr_array, tables))) if any(map(sparse.issparse, tables)) else np.vstack(tables)
    )
    targets = [np.concatenate(pieces) for pieces in zip(*(part.targets for part in parts), strict=True)]
    weights = np.concatenate([part.weights for part in parts])
    return replace(parts[0], table=stacked, targets=targets, weights=weights, attacking=weights > 0)
