"""Trains a robust model on a table, and measures it on rows that it has not seen."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from saddlecast._checks import require_memory
from saddlecast._tables.comparison import Comparison, Examples, compare, spread_evenly
from saddlecast._tables.encoding import class_values
from saddlecast._tables.table import Table
from saddlecast.linear import AdversarialClassifier, AdversarialRegressor

_FEWEST_HELD_OUT = 5


@dataclass(frozen=True, kw_only=True)
class Training:
    """A model to store, and what is known about it."""

    table: Table
    model: Any
    fitted_rows: int
    """How many rows the stored model learnt from. If that is all of them, `comparison` is of a twin that saw fewer."""
    comparison: Comparison | None
    doubts: list[str]
    """Reasons to think twice about the model, as sentences."""


def train(table: Table, *, radius: float | str, norm: str, solver: str, holdout: float, seed: int) -> Training:
    """Fit the table, and compare with an ordinary model on the share `holdout` of its rows."""
    kind = AdversarialClassifier if table.classes else AdversarialRegressor
    exempt = np.flatnonzero(~table.attackable).tolist() or None
    model = kind(radius, norm=norm, solver=solver, exempt=exempt, random_state=seed)
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The stored model's status is reported in full.
        fitted_rows, comparison = table.row_count, _fit_whole(table, model, holdout, rng)
    doubts = _doubts(table, model, holdout > 0 and comparison is None)
    return Training(table=table, model=model, fitted_rows=fitted_rows, comparison=comparison, doubts=doubts)


def _fit_whole(table: Table, model: Any, holdout: float, rng: np.random.Generator) -> Comparison | None:
    mend = "Pass --solver sgd, which reads it in chunks." if model.solver == "exact" else "Close other programs."
    require_memory(f"Fitting {table.name} in memory", 3 * table.nbytes, mend)
    examples = Examples(*table.read()[:2])
    labels = class_values(table.classes)[examples.targets.astype(int)] if table.classes else examples.targets
    model.fit(examples.features, labels)
    held = spread_evenly(examples.targets, bool(table.classes), rng) >= 1 - holdout
    if held.sum() < _FEWEST_HELD_OUT or (~held).sum() < _FEWEST_HELD_OUT:
        return None
    training, held_out = examples.take(~held), examples.take(held)
    del examples
    return compare(clone(model).set_params(radius=model.radius_).fit(*training), training, held_out, rng)


def _doubts(table: Table, model: Any, too_few_rows: bool) -> list[str]:
    doubts = [] if model.status_.success else [model.message_]
    if not table.attackable.any():
        doubts.append("The table has no numeric column, so there is nothing to attack and the radius has no effect.")
    elif not np.atleast_2d(model.coef_)[:, table.attackable].any():
        doubts.append(
            f"At radius {model.radius_:.4g} the best model ignores every numeric column, since the attack outweighs "
            "what they tell about the target. Try a smaller --radius."
        )
    if too_few_rows:
        doubts.append("There are too few rows to hold some out, so the model's error has not been measured.")
    return doubts
