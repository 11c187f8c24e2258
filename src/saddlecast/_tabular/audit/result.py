"""An attack's result, measured and put into words."""

import math
import warnings
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from saddlecast._core.checks import Array, Indices, count
from saddlecast._core.outcome import Status
from saddlecast._core.phrases import listing, plural
from saddlecast._io.storage import PathLike
from saddlecast._tabular.threats.region import Mask, batches

from .attacking import Campaign
from .figures import Figure, figures_of, intervals
from .foreign import Inputs
from .forms import column_names
from .metrics import ClassificationMetrics, Metrics, RegressionMetrics
from .seen_rows import seen_rows
from .subject import Answers

_RELIANCE_POINTS = 100_000  # The budget for `reliance`: 5,000 rows of 20 columns, for shares within about 0.01.


def _figure(name: str, version: str, meaning: str) -> Any:
    """A property that gives one figure, or says that the model has none such."""
    return property(lambda self: self._value(name, version), doc=meaning)


class Audit:
    """What `audit` found.

    A row's *score* is, for two classes, the probability of `pos_label`, or the decision function if the model gives no
    probabilities. For more classes it is the lead of the row's own class over its strongest rival: in probability
    for a forest, in log-probability for boosting, and otherwise in the decision function if there is one. For a
    regressor it is the prediction.

    Attributes:
        exact: True if every row's worst score is proved. Otherwise each attack is real, but a stronger one may exist.
        message: How the attack was found, or why it is not exact.
        method: `"linear"`, `"trees"` or `"search"`.
        status: `"ok"`, unless a proof is unfinished: `"exhausted"` if `time_limit` ran out, or else `"stalled"`.
        attacked: Every row at its worst score, whether or not its prediction changes, shaped like `X`.
        scores: Each row's score, or None for a classifier that gives only labels.
        worst_scores: Those of `attacked`.
        score_bounds: For each row, a score that no attack can make worse; or None after a search.
        pos_label: Of two classes, the one that scores, recall and precision refer to.
        predictions: The model's predictions for `X`, at `threshold` if one was given.
        attacked_predictions: Those for `attacked`.
        harmed: Which rows the attack turns from right to wrong or, in a regression, takes further from their target.
        clean: The figures of `predictions`. A classifier has `accuracy`, `balanced_accuracy`, `confusion`, and for each
            class `recall` and `precision`. A regressor has `error` (the mean square), `mean_absolute_error`,
            `root_mean_squared_error` and `r2`.
        robust: The same under attack.
        on_training_rows: True if `X` is the table that one of this package's models was trained on. The figures then
            flatter the model, and are not its robustness.
    """

    accuracy = _figure("accuracy", "clean", "A classifier's, on the rows as they are.")
    robust_accuracy = _figure("accuracy", "robust", "The same under attack.")
    auc = _figure("auc", "clean", "For two classes, the area under the ROC curve of `scores`.")
    robust_auc = _figure("auc", "robust", "That of `worst_scores`.")
    average_precision = _figure("average_precision", "clean", "For two classes, that of `scores`.")
    robust_average_precision = _figure("average_precision", "robust", "That of `worst_scores`.")
    log_loss = _figure("log_loss", "clean", "For two classes, that of `scores`, if they are probabilities.")
    robust_log_loss = _figure("log_loss", "robust", "That of `worst_scores`.")
    recall = _figure("recall", "clean", "The share of the rows of `pos_label` that are predicted so.")
    robust_recall = _figure("recall", "robust", "The same under attack.")
    false_alarm_rate = _figure("false_alarm_rate", "clean", "The share of the other rows that are predicted so.")
    robust_false_alarm_rate = _figure("false_alarm_rate", "robust", "The same under attack.")

    def __init__(self, campaign: Campaign, weights: Array | None = None) -> None:
        subject, outcome = campaign.subject, campaign.outcome
        self._campaign, self._subject = campaign, subject
        self._weights = np.ones(len(subject.true)) if weights is None else weights
        self.method: str = campaign.method
        self.attacked: Inputs = subject.form(self._rows) if campaign.is_polars else self._rows
        self.scores: Array | None = subject.clean.scores
        self.worst_scores: Array | None = outcome.answers.scores
        self.score_bounds: Array | None = outcome.bounds
        self.exact: bool = not self._unproved.any()
        self.status: Status = Status.OK
        if outcome.bounds is not None and not self.exact:
            self.status = Status.EXHAUSTED if campaign.timed_out else Status.STALLED
        self.pos_label: Hashable = None
        if subject.classes is not None and subject.positive is not None:
            self.pos_label = subject.classes.tolist()[subject.positive]
        self.predictions: np.ndarray = subject.clean.predicted
        self.attacked_predictions: np.ndarray = outcome.answers.predicted
        self.harmed: Mask = self._worsened
        if subject.classes is not None:
            self.harmed = subject.is_wrong(self.attacked_predictions) & ~subject.is_wrong(self.predictions)
        self.clean: Metrics = self._metrics(self.predictions, weights)
        self.robust: Metrics = self._metrics(self.attacked_predictions, weights)
        self._seen = seen_rows(subject)
        self.on_training_rows: bool = self._seen.is_training_table
        self.message: str = " ".join(filter(None, [self._seen.caution, self._how]))

    @property
    def error(self) -> float:
        """The error rate or the mean squared error, on the rows as they are."""
        return self.clean.error

    @property
    def robust_error(self) -> float:
        """The same under attack."""
        return self.robust.error

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Every figure that suits the model, one a row.

        The columns are `clean` and `robust`; `bound`, which no attack can pass, and is NaN after a search; and the ends
        of 95% intervals for the choice of rows: `clean_low`, `clean_high`, `robust_low` and `robust_high`.
        """
        table = pd.DataFrame({version: self._values(version) for version in ("clean", "robust", "bound")})
        for version in ("clean", "robust"):
            ends = intervals(self._figures[version], self._weights)
            table[f"{version}_low"] = {name: low for name, (low, _) in ends.items()}
            table[f"{version}_high"] = {name: high for name, (_, high) in ends.items()}
        return table.rename_axis("figure")

    @cached_property
    def reliance(self) -> pd.Series:
        """How much the attack leans on each column, largest first. The shares sum to 1, unless no score gets worse.

        In a harmed row, a column's share is in proportion to the loss that goes when it alone is put back. If no row is
        harmed, those whose score gets worse stand in for them.
        """
        subject, region = self._subject, self._campaign.region
        rows = np.flatnonzero((self.harmed if self.harmed.any() else self._worsened) & (self._weights > 0))
        rows = np.random.default_rng(0).permutation(rows)[: max(_RELIANCE_POINTS // len(region.columns), 100)]
        worst = self._campaign.outcome.cells[rows]
        changed = region.changed(rows, worst)
        drops = np.zeros(changed.shape)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            losses = subject.losses(region, rows, worst).max(axis=1) if len(rows) else np.empty(0)
            changes = np.argwhere(changed)
            for part in batches(len(changes), len(region.columns)):
                place, column = changes[part].T
                cells = worst[place]
                cells[np.arange(len(cells)), column] = region.start[rows[place], column]
                drops[place, column] = losses[place] - subject.losses(region, rows[place], cells).max(axis=1)
        drops = np.maximum(drops, 0)
        totals = drops.sum(axis=1, keepdims=True)
        shares = self._weights[rows] @ (drops / np.where(totals > 0, totals, 1))
        names = pd.Index([column_names(region.table)[j] for j in region.columns], name="column")
        return pd.Series(shares / (shares.sum() or 1), names, name="share").sort_values(ascending=False, kind="stable")

    def worst_rows(self, rows: int = 10) -> pd.DataFrame:
        """The harmed rows whose score got worst: the truth, both predictions, and the changes in words."""
        harmed = np.flatnonzero(self.harmed)
        chosen = harmed[np.argsort(-self._growth[harmed].round(9), kind="stable")][: count("rows", rows)]
        return self._outcomes().iloc[chosen].assign(changes=self._changes(chosen))

    def save(self, folder: PathLike) -> None:
        """Write `report.html`, `summary.json`, and `attacked.csv` with each worst row, its predictions and scores."""
        from .report import write_audit  # It loads Matplotlib.

        write_audit(Path(folder), self)

    def __repr__(self) -> str:
        if isinstance(self.clean, ClassificationMetrics):
            figures = f"accuracy {self.accuracy:.4g}, and {self.robust_accuracy:.4g} under attack"
        else:
            figures = f"mean squared error {self.error:.4g}, and {self.robust_error:.4g} under attack"
        if not math.isnan(getattr(self, "auc", math.nan)):
            figures += f"; AUC {self.auc:.4g}, and {self.robust_auc:.4g}"
        how = "exact" if self.exact else "by search" if self.method == "search" else "not proved"
        return f"Audit({figures}, {how}{', on the training rows' if self.on_training_rows else ''})"

    @cached_property
    def _rows(self) -> Any:
        rows, table = self._campaign.outcome.rows, self._subject.table
        return rows.set_axis(pd.DataFrame(table).index) if isinstance(rows, pd.DataFrame) else rows

    @cached_property
    def _unproved(self) -> Mask:
        if self.score_bounds is None or self.worst_scores is None:
            return np.ones(len(self._weights), dtype=bool)
        return ~np.isclose(self.score_bounds, self.worst_scores, rtol=1e-14, atol=0, equal_nan=True)

    @cached_property
    def _growth(self) -> Array:
        """By how much each row's score gets worse."""
        if self.scores is None or self.worst_scores is None:
            return np.zeros(len(self._weights))
        return self._subject.harm(self.worst_scores) - self._subject.harm(self.scores)

    @property
    def _worsened(self) -> Mask:
        changed = self._campaign.region.changed(np.arange(len(self._growth)), self._campaign.outcome.cells)
        return (self._growth > 0) & changed.any(axis=1)

    @cached_property
    def _figures(self) -> dict[str, dict[str, Figure]]:
        def of(answers: Answers) -> dict[str, Figure]:
            return figures_of(self._subject, ~self._subject.is_wrong(answers.predicted), answers.scores)

        figures = {"clean": of(self._subject.clean), "robust": of(self._campaign.outcome.answers), "bound": {}}
        if self.exact:
            figures["bound"] = figures["robust"]
        elif self.score_bounds is not None:
            figures["bound"] = figures_of(self._subject, self._safe(self.score_bounds), self.score_bounds, bound=True)
        return figures

    def _safe(self, bounds: Array) -> Mask:
        """The rows that no attack misclassifies. Of two classes, a bound is safe if a worse score was accepted."""
        subject = self._subject
        is_right = ~subject.is_wrong(self.attacked_predictions)
        if subject.classes is None:
            return is_right
        if subject.positive is None:
            return is_right & (~self._unproved | (bounds > 0))
        scores = np.concatenate([self.scores, self.worst_scores])
        flagged = np.concatenate([self.predictions, self.attacked_predictions]) == self.pos_label
        stays_flagged = bounds >= scores[flagged].min(initial=np.inf)
        stays_clear = bounds <= scores[~flagged].max(initial=-np.inf)
        return is_right & np.where(subject.truth == subject.positive, stays_flagged, stays_clear)

    def _values(self, version: str) -> dict[str, float]:
        return {name: figure(self._weights) for name, figure in self._figures[version].items()}

    def _value(self, name: str, version: str) -> float:
        if name in self._figures[version]:
            return self._figures[version][name](self._weights)
        if self._subject.classes is None:
            raise AttributeError(f"A regressor has no {name}. Use `error` and `robust_error`, its mean squared errors.")
        raise AttributeError(f"{name} needs two classes, and scores. This audit has {listing(self._figures[version])}.")

    def _metrics(self, predicted: np.ndarray, weights: Array | None) -> Metrics:
        if self._subject.classes is None:
            return RegressionMetrics.of(self._subject.true, predicted, weights)
        return ClassificationMetrics.of(self._subject.true, predicted, weights, classes=self._subject.classes)

    @property
    def _how(self) -> str:
        reason = self._campaign.reason
        if self.exact:
            sentences = [f"The figures are exact: {reason}, so no worse attack exists."]
        elif self.score_bounds is not None:
            ending = "Time ran out" if self._campaign.timed_out else "The proof stopped"
            unproved = plural(self._unproved.sum(), "row")
            sentences = [f"{ending} with {unproved} unproved, so the truth lies between each figure and its bound."]
        else:
            opening = "come from a search" if self.method == "search" else "are not proved"
            sentences = [f"The figures {opening}, since {reason}. A stronger attack may do more harm."]
        if self._subject.only_labels:
            sentences.append("The model gives no scores or probabilities, and a search without them misses more.")
        region, names = self._campaign.region, column_names(self._subject.table)
        stuck = [names[region.columns[k]] for k, grid in region.grids.items() if grid.whole and k not in region.moving]
        if stuck and self._campaign.attacker.radius > 0:
            sentences.append(
                f"No row can move {listing(stuck)} by a whole number. For fractions, add whole = false to the rule."
            )
        return " ".join(sentences)

    def _outcomes(self) -> pd.DataFrame:
        both = {"prediction": self.predictions, "attacked_prediction": self.attacked_predictions}
        return pd.DataFrame({"true": self._subject.true, **both}, getattr(self._rows, "index", None))

    def _changes(self, rows: Indices) -> list[str]:
        region = self._campaign.region
        before, after = (pd.DataFrame(table).iloc[rows] for table in (region.table, self._rows))
        return [
            "; ".join(
                f"{before.columns[j]}: {_text(before.iat[i, j])} → {_text(after.iat[i, j])}"
                for j in np.compress(changed, region.columns)
            )
            for i, changed in enumerate(region.changed(rows, self._campaign.outcome.cells[rows]))
        ]


def _text(cell: object) -> str:
    return f"{cell:,.7g}" if isinstance(cell, float | np.floating) else str(cell)
