"""`audit`: what an attack does to a model that the user already has."""

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._tabular.models.linear.inputs import Columns, attacked_columns, row_weights
from saddlecast._tabular.threats import Threat

from .attacking import attack_model
from .foreign import Inputs, Model
from .result import Audit


def audit(
    model: Model,
    X: Inputs,
    y: ArrayLike,
    *,
    threat: Threat | None = None,
    radius: float | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threshold: float | None = None,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    task: str | None = None,
    time_limit: float | None = None,
    effort: float = 1.0,
    seed: int | None = 0,
    progress: bool = True,
) -> Audit:
    """Take each row to its worst score, by changing the model's raw inputs, and measure the harm.

    The attack is exact for linear models and for sums of trees, behind the usual preprocessing. For any other model it
    is a search. The result's `exact` and `message` say which, and why.

    Args:
        model: A fitted classifier or regressor, a pipeline, a `Booster` of LightGBM or XGBoost, or a function from rows
            to predictions or to one class's probability.
        X: Rows that the model was not trained on, as it takes them: a DataFrame, an array or a sparse matrix.
        y: Their labels or targets.
        threat: What the attacker may do. By default the model's own, unless `norm` or `exempt` is given.
        radius: With a threat, a factor on its amounts. Without, how far the numeric columns of a row may move, in
            their own units; or, for a model from `train`, in the units that it was trained in.
        norm: How that move is measured: `"l2"` or `"linf"`. By default `"l2"`, or that of a model of this package.
        exempt: Columns that a radius leaves alone: positions, names or a mask. By default such a model's own.
        threshold: For two classes, predict `pos_label` from this score up. By default the model's `predict` decides.
        pos_label: The class that scores, recall and precision refer to. Of numbers it is by default the greater. Of
            words it is the threat's one attacker, or else the second.
        sample_weight: A weight for each row.
        task: `"classification"` or `"regression"`, for a model that does not say which it does.
        time_limit: Seconds after which the rows that are still unproved get a bound, and a search stops. By default
            600; `math.inf` sets no limit.
        effort: A factor on the length of a search.
        seed: Seeds a search.
        progress: Whether a slow attack shows a bar on a terminal.

    Examples:
        >>> import pandas as pd
        >>> from sklearn.linear_model import LogisticRegression
        >>> X, y = pd.DataFrame({"debt": [1.0, 2.0, 3.0, 6.0, 7.0, 9.0]}), ["good"] * 3 + ["bad"] * 3
        >>> threat = Threat({"debt": {"down": 2, "min": 0}}, attackers=["bad"])
        >>> result = audit(LogisticRegression().fit(X, y), X, y, threat=threat)
        >>> result
        Audit(accuracy 1, and 0.8333 under attack; AUC 1, and 1, exact)
        >>> result.worst_rows()
          true prediction attacked_prediction      changes
        3  bad        bad                good  debt: 6 → 4
    """
    weights = None if sample_weight is None else row_weights(sample_weight, np.shape(X)[0])
    attacked = None if exempt is None else attacked_columns(exempt, np.shape(X)[1], getattr(X, "columns", None))
    campaign = attack_model(
        model,
        X,
        y,
        threat=threat,
        radius=radius,
        norm=norm,
        attacked=attacked,
        task=task,
        threshold=threshold,
        pos_label=pos_label,
        time_limit=time_limit,
        effort=effort,
        seed=seed,
        progress=progress,
    )
    return Audit(campaign, weights)
