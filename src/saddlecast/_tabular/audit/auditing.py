"""`audit`: what an attack does to a model that the user already has."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._io.storage import PathLike
from saddlecast._tabular.models.linear.inputs import Columns, attacked_columns, row_weights
from saddlecast._tabular.threats import Threat

from .attacking import attack_model
from .findings import Findings


class Audit(Findings):
    """What `audit` found.

    Attributes:
        exact: True if it is proved that no worse attack exists. Otherwise the figures come from a search: each attack
            is real, but a stronger one may do more harm.
        message: How the attack was found, as a sentence.
        clean: The figures on the rows as they are. A classifier has `accuracy`, `balanced_accuracy`, `confusion`, and
            for each class `recall` and `precision`. A regressor has `error` (the mean square), `mean_absolute_error`,
            `root_mean_squared_error` and `r2`.
        robust: The same under attack.
        attacked: The worst row found for each row, shaped like `X`. A search leaves a misclassified row as it is.
        predictions: The model's predictions for `X`.
        attacked_predictions: Those for `attacked`.
        harmed: Which rows the attack turns from right to wrong or, in a regression, takes further from their target.
    """

    def save(self, folder: PathLike) -> None:
        """Write `report.html`, `summary.json`, and `attacked.csv` with each worst row and its predictions."""
        from .report import write_audit  # It loads Matplotlib.

        write_audit(Path(folder), self)


def audit(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    threat: Threat | None = None,
    radius: float | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    sample_weight: ArrayLike | None = None,
    task: str | None = None,
    effort: float = 1.0,
    seed: int | None = 0,
    progress: bool = True,
) -> Audit:
    """Attack the raw inputs of a fitted model, before any of its preprocessing, and measure the harm.

    The attack is exact for a linear model behind affine steps and one-hot encoders. For any other it is a search.

    Args:
        model: A fitted classifier or regressor, a pipeline, or a function from rows to predictions.
        X: Rows that the model was not trained on, as it takes them: a DataFrame or an array.
        y: Their labels or targets.
        threat: What the attacker may do. By default the model's own, unless `norm` or `exempt` is given.
        radius: With a threat, a factor on its amounts. Without, how far the numeric columns of a row may move, in
            their own units.
        norm: How that move is measured: `"l2"` or `"linf"`. By default `"l2"`, or that of an estimator of this package
            that takes the columns as they are.
        exempt: Columns that a radius leaves alone: positions, names or a mask. By default such an estimator's own.
        sample_weight: A weight for each row.
        task: `"classification"` or `"regression"`, for a model that does not say which it does.
        effort: A factor on the length of the search.
        seed: Seeds the search.
        progress: Whether a slow search shows a bar on a terminal.

    Examples:
        >>> import pandas as pd
        >>> from sklearn.linear_model import LogisticRegression
        >>> X, y = pd.DataFrame({"debt": [1.0, 2.0, 3.0, 6.0, 7.0, 9.0]}), ["good"] * 3 + ["bad"] * 3
        >>> threat = Threat({"debt": {"down": 2, "min": 0}}, attackers=["bad"])
        >>> result = audit(LogisticRegression().fit(X, y), X, y, threat=threat)
        >>> result
        Audit(accuracy 1, and 0.8333 under attack, exact)
        >>> result.worst_rows()
          true prediction attacked_prediction      changes
        3  bad        bad                good  debt: 6 → 4
    """
    weights = None if sample_weight is None else row_weights(sample_weight, np.shape(X)[0])
    attacked = None if exempt is None else attacked_columns(exempt, np.shape(X)[1], getattr(X, "columns", None))
    search: dict[str, Any] = {"task": task, "effort": effort, "seed": seed, "progress": progress}
    found = attack_model(model, X, y, threat=threat, radius=radius, norm=norm, attacked=attacked, **search)
    return Audit(found, weights)
