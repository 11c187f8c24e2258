"""Attacks as single scores: for scikit-learn's searches, and for a linear model at many radii.

All act on a pipeline's raw inputs, as `audit` does, so that a score does not depend on the choice of scaler.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from saddlecast._core.checks import choice, real
from saddlecast._norms import as_norm
from saddlecast._tabular.models.linear import evaluation
from saddlecast._tabular.models.linear.inputs import Columns
from saddlecast._tabular.models.linear.scores import NotLinearError
from saddlecast._tabular.threats import EncodedThreat, Threat, refuse_norm, require_threat

from .foreign import Inputs, Model

if TYPE_CHECKING:
    from .metrics import Metrics
    from .result import Audit

_OF_LABELS = ("accuracy", "balanced_accuracy", "recall", "precision", "confusion")
_OF_REGRESSORS = ("r2", "neg_mean_squared_error", "neg_mean_absolute_error")
_OF_TWO_CLASSES = {
    "auc": ("auc", 1),
    "roc_auc": ("auc", 1),
    "average_precision": ("average_precision", 1),
    "neg_log_loss": ("log_loss", -1),
    "neg_false_alarm_rate": ("false_alarm_rate", -1),
}
_METRICS = [prefix + name for prefix in ("", "clean_") for name in (*_OF_LABELS, *_OF_TWO_CLASSES, *_OF_REGRESSORS)]


def robust_scorer(
    *,
    radius: float | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | None = None,
    metric: str | Sequence[str] | None = None,
    pos_label: object = None,
    threshold: float | None = None,
    time_limit: float | None = None,
) -> Callable[..., Any]:
    """A `scoring=` for grid search and cross-validation, under which every candidate meets the same attack.

    The attack is that of [`audit`][saddlecast.audit], on the raw columns, before any step of a pipeline.

    Args:
        radius: The size of the attack, in the columns' own units, whatever radius a candidate was trained at. With a
            threat it is a factor on the amounts.
        norm: `"l2"`, the default, or `"linf"`.
        exempt: Columns that the attacker cannot change. By default those that a candidate exempts, if it has no steps.
        threat: What the attacker may do, in place of `norm` and `exempt`.
        metric: `"accuracy"`, `"balanced_accuracy"`, `"recall"`, `"precision"` or `"confusion"`; for two classes also
            `"roc_auc"` (or `"auc"`), `"average_precision"`, `"neg_log_loss"` or `"neg_false_alarm_rate"`; or `"r2"`,
            `"neg_mean_squared_error"` or `"neg_mean_absolute_error"`. With `"clean_"` in front, it is taken without the
            attack. A list gives a dictionary of scores from one attack, as does `"confusion"`, which has a key
            `confusion_<true>_as_<predicted>` for each cell. The default is accuracy, or R².
        pos_label: The class whose recall, precision or threshold is meant. By default the threat's one attacker, or
            else the second of two classes, or else the mean over all.
        threshold: Predict `pos_label` from this score up. By default each candidate's `predict` decides.
        time_limit: As in `audit`, for each call.

    Examples:
        >>> from sklearn.model_selection import GridSearchCV
        >>> from saddlecast import AdversarialRegressor
        >>> grid = {"radius": [0.05, 0.1, 0.2]}
        >>> search = GridSearchCV(AdversarialRegressor(), grid, scoring=robust_scorer(radius=0.1))
    """
    if threat is None and radius is None:
        raise TypeError("robust_scorer needs a radius or a threat.")
    if threat is not None:
        require_threat(threat)
        refuse_norm(norm, exempt)
        if pos_label is None and len(attackers := threat.attackers or []) == 1:
            pos_label = attackers[0]
    for name in [metric] if isinstance(metric, str) else metric or ():
        choice("metric", name, _METRICS)
    return _Scorer(
        radius=real("radius", 1.0 if radius is None else radius, low=0),
        norm=None if threat else as_norm(norm or "l2").name,
        exempt=exempt,
        threat=threat,
        metric=metric or None,
        pos_label=pos_label,
        threshold=threshold,
        time_limit=time_limit,
    )


def robust_error(
    model: Model,
    X: Inputs,
    y: ArrayLike,
    *,
    radius: ArrayLike | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | EncodedThreat | None = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The mean squared error, or the error rate, when every row is attacked as hard as the radius allows.

    Args:
        model: A fitted linear regressor or classifier, from this package or from scikit-learn; or a pipeline or a
            search that ends in one. A radius or a threat acts on the raw columns, before any step. With neither, the
            attack is the one that the last step was trained against.
        X: The rows: an array, a DataFrame or a sparse matrix.
        y: Their targets or labels.
        radius: The size of the attack, or an array of sizes. By default, the model's own `radius_`; or with
            `threat`, whose amounts it scales, 1. For a model from `train` it is in the units that it was trained in.
        norm: `"l2"` or `"linf"`. By default the model's own, or `"l2"` if it has none.
        exempt: Columns that the attacker cannot change: positions, names or a mask. By default the model's own.
        threat: A [`Threat`][saddlecast.Threat] in the place of the norm. By default the model's own, unless `norm` is
            given.
        sample_weight: A weight for each row.

    Returns:
        A number, or an array with one entry a radius. Radius 0 gives the ordinary error.

    Examples:
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = [[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0]
        >>> robust_error(LinearRegression().fit(X, y), X, y, radius=[0, 0.5, 1]).round(6)
        array([0., 1., 4.])
    """
    attack: dict[str, Any] = {"norm": norm, "exempt": exempt, "threat": threat, "sample_weight": sample_weight}
    if not _needs_audit(model, radius, threat):
        return evaluation.robust_error(model, X, y, radius=radius, **attack)
    return _at_each_radius(lambda robust: robust.error, model, X, y, radius, attack)


def robust_score(
    model: Model,
    X: Inputs,
    y: ArrayLike,
    *,
    radius: ArrayLike | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | EncodedThreat | None = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The model's `score` under the strongest attack: R² for a regressor, and accuracy for a classifier.

    The arguments are those of [`robust_error`][saddlecast.linear.robust_error].
    """
    attack: dict[str, Any] = {"norm": norm, "exempt": exempt, "threat": threat, "sample_weight": sample_weight}
    if not _needs_audit(model, radius, threat):
        return evaluation.robust_score(model, X, y, radius=radius, **attack)
    figure = "accuracy" if is_classifier(model) else "r2"
    return _at_each_radius(lambda robust: getattr(robust, figure), model, X, y, radius, attack)


def _parts(model: Model) -> list[Model]:
    """The steps that change the rows, and then the last estimator."""
    if hasattr(model, "best_estimator_"):
        return _parts(model.best_estimator_)
    if isinstance(model, Pipeline):
        return [step for _, step in model.steps[:-1] if step not in (None, "passthrough")] + _parts(model[-1])
    return [model]


def _needs_audit(model: Model, radius: ArrayLike | None, threat: object) -> bool:
    """Whether the attack must be carried through some steps. Without them the closed form keeps sparse rows sparse."""
    return len(_parts(model)) > 1 and (isinstance(threat, Threat) or (radius is not None and threat is None))


def _at_each_radius(
    figure: Callable[["Metrics"], float], model: Model, X: Inputs, y: ArrayLike, radius: Any, attack: dict[str, Any]
) -> Any:
    from .auditing import audit  # A fit does without the libraries that it loads.

    final = _parts(model)[-1]
    if attack["threat"] is None and getattr(final, "threat", None) is None:
        attack["norm"] = attack["norm"] or getattr(final, "norm_", None)
    values = []
    for size in np.ravel(radius).tolist():
        # A closed form takes no notice of the time limit, which only cuts short a search whose result is refused.
        result = audit(model, X, y, radius=size, time_limit=1e-9, progress=False, **attack)
        if result.method != "linear" or not result.exact:
            raise NotLinearError(f"This model has no closed form for its worst case, so use audit. {result.message}")
        values.append(figure(result.robust))
    return np.array(values) if np.ndim(radius) else values[0]


@dataclass(frozen=True, kw_only=True)
class _Scorer:
    radius: float
    norm: str | None
    exempt: Columns | None
    threat: Threat | None
    metric: str | Sequence[str] | None
    pos_label: object
    threshold: float | None
    time_limit: float | None

    def __call__(self, estimator: Model, X: Inputs, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        attack: dict[str, Any] = {"radius": self.radius, "norm": self.norm, "exempt": self.exempt}
        if self.threat is None and self.metric is None and self.threshold is None and len(_parts(estimator)) == 1:
            with suppress(NotLinearError):
                return evaluation.robust_score(estimator, X, y, **attack, sample_weight=sample_weight)

        from .auditing import audit

        attack |= {"threat": self.threat, "threshold": self.threshold, "time_limit": self.time_limit}
        result = audit(estimator, X, y, **attack, pos_label=self.pos_label, sample_weight=sample_weight, progress=False)
        scores = self._scores(result, result.robust, "robust_")
        default = next(iter(scores))
        scores |= {f"clean_{name}": score for name, score in self._scores(result, result.clean, "").items()}
        chosen: dict[str, float] = {}
        for name in [self.metric or default] if isinstance(self.metric, str | None) else self.metric:
            if not (keys := [key for key in scores if key == name or key.startswith(f"{name}_")]):
                raise ValueError(f"The metric {name!r} does not suit this {type(estimator).__name__}. Try {default!r}.")
            chosen |= {key: scores[key] for key in keys}
        return chosen.popitem()[1] if isinstance(self.metric, str | None) and len(chosen) == 1 else chosen

    def _scores(self, result: "Audit", metrics: "Metrics", prefix: str) -> dict[str, float]:
        """Every score that suits the task, with the default first. A ratio over no rows is 0, as in scikit-learn."""
        from .adapters import find_class
        from .metrics import RegressionMetrics

        if isinstance(metrics, RegressionMetrics):
            return dict(zip(_OF_REGRESSORS, (metrics.r2, -metrics.error, -metrics.mean_absolute_error), strict=True))
        classes = metrics.confusion.index.tolist()
        meant = classes[1:] if len(classes) == 2 else classes
        if self.pos_label is not None:
            meant = [find_class(self.pos_label, classes)]
        scores = {"accuracy": metrics.accuracy, "balanced_accuracy": metrics.balanced_accuracy}
        for name, ratio in (("recall", metrics.recall), ("precision", metrics.precision)):
            scores[name] = float(ratio[ratio.index.isin(meant)].fillna(0).mean())
        cells = zip(itertools.product(classes, repeat=2), metrics.confusion.to_numpy().flat, strict=True)
        scores |= {f"confusion_{true}_as_{predicted}": float(count) for (true, predicted), count in cells}
        for name, (figure, sign) in _OF_TWO_CLASSES.items():
            if hasattr(result, prefix + figure):
                scores[name] = sign * getattr(result, prefix + figure)
        return scores
