"""What any report on an attacked table says: the attack in words, each class's figures, and the worst rows."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from saddlecast._core.phrases import listing, plural
from saddlecast._io.page import Block, TextTable
from saddlecast._norms import as_norm
from saddlecast._tabular.threats import Threat
from saddlecast._tabular.threats.rules import alternatives

from .metrics import ClassificationMetrics

# Heuristic: as many as a reader takes in.
_COLUMNS = 10
_CLASSES = 20
_MATRIX_CLASSES = 12
_LEAST_RECALL = 0.5  # Below it, a model gets a class wrong more often than right.


def percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def number(value: float) -> str:
    """Four significant digits, or all of the whole ones, with no exponent at everyday sizes."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def rows_of(labels: Sequence[object]) -> str:
    """As in "'bad' rows". A bare number would read as a count, so it gives "rows of class 1"."""
    names = alternatives(labels)
    return f"{names} rows" if all(isinstance(label, str) for label in labels) else f"rows of class {names}"


def threat_clause(threat: Threat) -> str:
    """Who changes what, as the start of a sentence."""
    *others, last = names = [str(name) for name in threat.columns]
    if len(names) > 4:
        others, last = names[:3], plural(len(names) - 3, "other column")
    columns = f"{', '.join(others)} and {last}" if others else last
    if threat.max_changes is not None and threat.max_changes < len(names):
        columns = f"any {threat.max_changes} of {columns}"
    return f"If {rows_of(threat.attackers) if threat.attackers else 'all rows'} may misreport {columns}"


def threat_table(threat: Threat, radius: float = 1.0) -> TextTable:
    """Each rule in plain words, in its column's own units."""
    who = f"Only {rows_of(threat.attackers)} change" if threat.attackers else "Any row may change"
    rows = [(name, rule.describe(radius)) for name, rule in threat._rules.items()]
    how = "all" if threat.max_changes is None else f"at most {threat.max_changes}"
    return _attack_table([*rows, ("Who", f"{who}, in {how} of these ways at once. Other columns stay as they are.")])


def norm_table(units: Mapping[str, float], radius: float, norm: str) -> TextTable:
    """The same for an attack within a norm, which counts `units[name]` of a column as 1."""
    rows = [(name, f"may rise or fall by up to {number(radius * unit)}") for name, unit in units.items()]
    if len(rows) > _COLUMNS:
        rows[_COLUMNS - 4 :] = [(f"{len(rows) - _COLUMNS + 4:,} others", "likewise, each on its own scale")]
    shared = as_norm(norm).dual(np.ones(2)) < 2
    how = "one column by its full amount, or several by less" if shared else "all of these ways at once"
    return _attack_table([*rows, ("Who", f"Any row may change, in {how}.")])


def _attack_table(rows: list[tuple[object, str]]) -> TextTable:
    return TextTable(rows, caption="What the attacker may do")


def class_table(clean: ClassificationMetrics, attacked: ClassificationMetrics, caption: str) -> TextTable:
    """Recall and precision, clean and attacked: of the classes that do worst, if there are many."""
    shown = attacked.recall.sort_values(kind="stable").index[:_CLASSES]
    rows = [
        (
            label,
            number(support),
            f"{percent(clean.recall.get(label, math.nan))} → {percent(attacked.recall[label])}",
            f"{percent(clean.precision.get(label, math.nan))} → {percent(attacked.precision[label])}",
        )
        for label, support in attacked.support.items()
        if label in shown
    ]
    balanced = f"{percent(clean.balanced_accuracy)} → {percent(attacked.balanced_accuracy)}"
    header = ("clean → attacked", "rows", "recall", "precision")
    return TextTable([*rows, ("Balanced accuracy", "", balanced, "")], header, caption, figures=True)


CLASS_TABLE_KEY = (
    "Recall is the share of a class's rows that the model finds. Precision is the share of its predictions of that "
    "class that are right. Balanced accuracy is the mean recall, so a rare class counts as much as a common one."
)


def confusion_table(metrics: ClassificationMetrics, caption: str) -> TextTable:
    """The confusion matrix or, for many classes, its largest mistakes."""
    matrix = metrics.confusion
    if len(matrix) <= _MATRIX_CLASSES:
        rows = [(label, *map(number, counts)) for label, counts in matrix.iterrows()]
        return TextTable(rows, ("truth ↓ prediction →", *matrix.columns), caption, figures=True)
    mistakes = matrix.mask(np.eye(len(matrix), dtype=bool), 0).stack().nlargest(_MATRIX_CLASSES)
    rows = [(f"is {true}, called {called}", number(count)) for (true, called), count in mistakes.items() if count]
    return TextTable(rows, ("commonest mistakes", "rows"), caption, figures=True)


def missed_classes(clean: ClassificationMetrics, attacked: ClassificationMetrics | None = None) -> str:
    """A sentence if the model gets most rows of some class wrong. A verdict must not then be good news."""
    recall = (attacked or clean).recall
    missed = recall[recall < _LEAST_RECALL].sort_values(kind="stable").index.tolist()
    if not missed:
        return ""

    def found(metrics: ClassificationMetrics) -> str:
        return f"{number(metrics.correct[missed[0]])} (recall {percent(metrics.recall[missed[0]])})"

    if attacked and clean.recall[missed[0]] >= _LEAST_RECALL:
        opening, counts = "Under attack, the model", found(attacked)
    elif attacked and found(attacked) != found(clean):
        opening, counts = "The model", f"{found(clean)}, and under attack {found(attacked)}"
    else:
        opening, counts = "The model", found(clean)
    rows = f"of {number(clean.support[missed[0]])} such rows it finds {counts}"
    others = f" It also misses most rows of {listing(missed[1:], 4)}." if missed[1:] else ""
    return f"{opening} misses the class {missed[0]!r}: {rows}.{others}"


def worst_rows_table(worst: pd.DataFrame) -> list[Block]:
    """What `Audit.worst_rows` gives, as one table, or as none if no row is harmed."""
    rows = [
        (row, _cell(true), f"{_cell(before)} → {_cell(after)}", textwrap.shorten(changes, 240, placeholder=" …"))
        for row, true, before, after, changes in worst.itertuples()
    ]
    return [TextTable(rows, ("row", "truth", "prediction", "what the attacker changed"))] if rows else []


def _cell(value: object) -> str:
    return number(float(value)) if isinstance(value, float | np.floating) else str(value)
