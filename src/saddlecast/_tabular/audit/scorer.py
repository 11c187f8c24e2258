"""A scorer for scikit-learn's searches, under which every candidate meets the same attack."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from saddlecast._core.checks import choice, real
from saddlecast._core.phrases import suggestion
from saddlecast._norms import as_norm
from saddlecast._tabular.models.linear.evaluation import robust_score
from saddlecast._tabular.models.linear.inputs import Columns, attacked_columns, row_weights
from saddlecast._tabular.models.linear.scores import NotLinearError, final_step
from saddlecast._tabular.threats import Threat, refuse_norm, require_threat

if TYPE_CHECKING:
    from .metrics import Metrics

_OF_CLASSIFIERS = ("accuracy", "balanced_accuracy", "recall", "precision", "confusion")
_OF_REGRESSORS = ("r2", "neg_mean_squared_error", "neg_mean_absolute_error")
_METRICS = [prefix + name for prefix in ("", "clean_") for name in (*_OF_CLASSIFIERS, *_OF_REGRESSORS)]


def robust_scorer(
    *,
    radius: float | None = None,
    norm: str | None = None,
    exempt: Columns | None = None,
    threat: Threat | None = None,
    metric: str | Sequence[str] | None = None,
    pos_label: Any = None,
) -> Callable[..., Any]:
    """A `scoring=` for grid search and cross-validation, under which every candidate meets the same attack.

    The attack is exact for a linear candidate, and is the search of [`audit`][saddlecast.audit] for any other.

    Args:
        radius: The size of the attack, whatever radius a candidate was trained at. It acts on the inputs of a
            pipeline's last step. With a threat it is a factor on the amounts.
        norm: `"l2"` or `"linf"`.
        exempt: Columns that the attacker cannot change. By default those that each candidate exempts.
        threat: An attack on the raw columns, in place of `norm` and `exempt`.
        metric: `"accuracy"`, `"balanced_accuracy"`, `"recall"`, `"precision"` or `"confusion"`; or `"r2"`,
            `"neg_mean_squared_error"` or `"neg_mean_absolute_error"`. With `"clean_"` in front, it is taken without the
            attack. A list gives a dictionary of scores from one attack, as does `"confusion"`, which has a key
            `confusion_<true>_as_<predicted>` for each cell. The default is accuracy, or R².
        pos_label: The class whose recall or precision is meant. By default the threat's one attacker, or else the
            second of two classes, or else the mean over all.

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
    size = real("radius", 1.0 if radius is None else radius, low=0)
    return _Scorer(size, None if threat else as_norm(norm or "l2").name, exempt, threat, metric or None, pos_label)


@dataclass(frozen=True)
class _Scorer:
    radius: float
    norm: str | None
    exempt: Columns | None
    threat: Threat | None
    metric: str | Sequence[str] | None
    pos_label: Any

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        attacked = None
        if self.threat is None:
            estimator, X = final_step(estimator, X)
            if self.metric is None:  # The closed form keeps sparse rows sparse.
                ball: dict[str, Any] = {"radius": self.radius, "norm": self.norm, "exempt": self.exempt}
                with suppress(NotLinearError):
                    return robust_score(estimator, X, y, **ball, sample_weight=sample_weight)
            attacked = attacked_columns(self.exempt, np.shape(X)[1], getattr(X, "columns", None))
            attacked = getattr(estimator, "attacked_", attacked) if self.exempt is None else attacked

        from .attacking import attack_model  # A fit does without the libraries that it loads.

        weights = None if sample_weight is None else row_weights(sample_weight, np.shape(X)[0])
        found = attack_model(estimator, X, y, threat=self.threat, radius=self.radius, norm=self.norm, attacked=attacked)
        scores = self._scores(found.metrics(found.predicted, weights))
        default = next(iter(scores))
        clean = self._scores(found.metrics(found.worst.loss.clean, weights))
        scores |= {f"clean_{name}": score for name, score in clean.items()}
        chosen: dict[str, float] = {}
        for name in [self.metric or default] if isinstance(self.metric, str | None) else self.metric:
            if not (keys := [key for key in scores if key == name or key.startswith(f"{name}_")]):
                raise ValueError(f"The metric {name!r} does not suit this {type(estimator).__name__}. Try {default!r}.")
            chosen |= {key: scores[key] for key in keys}
        return chosen.popitem()[1] if isinstance(self.metric, str | None) and len(chosen) == 1 else chosen

    def _scores(self, metrics: "Metrics") -> dict[str, float]:
        """Every score that suits the task, with the default first. A ratio over no rows is 0, as in scikit-learn."""
        from .metrics import RegressionMetrics

        if isinstance(metrics, RegressionMetrics):
            return dict(zip(_OF_REGRESSORS, (metrics.r2, -metrics.error, -metrics.mean_absolute_error), strict=True))
        classes = metrics.confusion.index.tolist()
        meant = classes[1:] if len(classes) == 2 else classes
        if self.pos_label is not None:
            meant = [label for label in classes if label == self.pos_label or str(label) == str(self.pos_label)]
            if not meant:
                raise ValueError(f"pos_label {self.pos_label!r} is not a class. {suggestion(self.pos_label, classes)}")
        ratios = (ratio[ratio.index.isin(meant)].fillna(0).mean() for ratio in (metrics.recall, metrics.precision))
        cells = [f"confusion_{true}_as_{predicted}" for true, predicted in itertools.product(classes, repeat=2)]
        values = [metrics.accuracy, metrics.balanced_accuracy, *ratios, *metrics.confusion.to_numpy().flat]
        return dict(zip([*_OF_CLASSIFIERS[:-1], *cells], map(float, values), strict=True))
