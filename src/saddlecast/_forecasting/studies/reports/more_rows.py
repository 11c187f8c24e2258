"""What more rows would gain, for the report on a table."""

import numpy as np

from saddlecast._core.outcome import ComputationError
from saddlecast._forecasting.problem.data import Samples
from saddlecast._forecasting.problem.problem import Problem
from saddlecast._forecasting.problem.targets import numeric_targets
from saddlecast._forecasting.theory.sample_size.exact_fit import Objective, exact_fit, task_of
from saddlecast._io.more_rows import MoreRows, NoEstimate
from saddlecast._solvers.leave_one_out.summary import Measure, rows_to_use, summarise


def more_rows(problem: Problem, *, rows: int = 0, seed: int = 0) -> MoreRows | None:
    """From the training and held-out rows together, which may be a sample of `rows`. None for Gaussian data."""
    if not isinstance(problem.data, Samples) or not problem.loss._convex:
        return None
    parts = [problem.data] if problem.validation is None else [problem.data, problem.validation]
    targets = np.concatenate([numeric_targets(problem, part) for part in parts])
    objective = Objective.of(problem)
    features = np.vstack([part.features for part in parts])
    used = rows_to_use(features, targets, objective.scores, seed)
    if isinstance(used, NoEstimate):
        return used
    features = features[used]
    measure = Measure.RATE if objective.classifies else Measure.RISK
    try:
        coefficients = exact_fit(objective, features, targets[used])
        task = task_of(objective, features, targets[used])
        return summarise(task, coefficients, rows=max(rows, len(targets)), measure=measure, seed=seed)
    except ComputationError as error:  # The rest of the report does not need this fit.
        return NoEstimate(f"There is no estimate of what more rows would gain. {error}")
