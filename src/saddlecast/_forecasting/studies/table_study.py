"""A study of a user's table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from saddlecast._core.checks import Array, choice
from saddlecast._core.phrases import listing, plural
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.problem.data import CellNames, Samples, named_samples
from saddlecast._forecasting.problem.problem import Origin, Problem, origin_of, with_origin
from saddlecast._forecasting.theory.gaussian_fit import GaussianFit
from saddlecast._io.tables.encoding import Numbers
from saddlecast._io.tables.table import EncodedRows, Table
from saddlecast.losses import BaseLoss, as_loss
from saddlecast.optimizers import Optimizer

from .study import DEFAULT_HORIZON, Study

# Forecasts and runs measure every row a hundred times, so a table with more cells than this is sampled.
_MOST_CELLS = 2**22
_FEWEST_ROWS_PER_COLUMN = 10
_MOST_CELLS_WHEN_WIDE = 2**24
_MOST_CELLS_IN_EPOCHS = 2**25  # Sampling would shorten the epochs, so it starts later.


def study_of_table(
    table: Table,
    *,
    grid: dict[str, list[Any]],
    when: dict[str, Any],
    runs: int | None = None,
    seed: int = 0,
    loss: str | None = None,
    positive: str | None = None,
    holdout: float = 0.0,
    intercept: bool = True,
    norm: str = "l2",
    optimizer: Optimizer | None = None,
    shuffle: bool = False,
) -> Study:
    """`grid` must have the radius, and gets defaults for the rest."""
    many = len(table.classes) > 2 and positive is None
    chosen = as_loss(loss or ("softmax" if many else "logistic" if table.classes else "squared"))
    if chosen._needs_labels and not table.classes:
        need = "classes" if chosen._multiclass else "two classes"
        raise ValueError(f"The {chosen.name} loss needs {need}. {table.task_sentence} Pass --task, or another --loss.")
    (targets, target_sentence), d = _targets(table, positive, chosen), len(table.feature_names)
    most_rows = max(_MOST_CELLS // d, min(_FEWEST_ROWS_PER_COLUMN * d, _MOST_CELLS_WHEN_WIDE // d))
    if shuffle and table.row_count * d <= _MOST_CELLS_IN_EPOCHS:
        most_rows = table.row_count
    rng = np.random.default_rng(seed)
    settings: dict[str, Any] = {"loss": chosen, "fit_intercept": intercept, "norm": norm, "budgets": table.attackable}
    notes, whole_fit = table.notes, None
    if table.row_count <= most_rows:
        rows = table.read()
    else:
        rows, fit = _sample_and_fit(table, targets, chosen, most_rows, rng)
        whole_fit = fit.problem(**settings)
        notes += (
            f"The forecast and the real runs use {most_rows:,} rows drawn at random from the {table.row_count:,}. "
            "The Gaussian fit and the check for heavy rows use them all.",
        )

    def samples(which: Any) -> Samples:
        names = CellNames(table.feature_names, rows.rows[which])
        return named_samples(rows.features[which], targets(rows.targets[which]), names)

    held = rng.permutation(len(rows.rows)) < round(holdout * len(rows.rows))
    if table.classes:  # Every class keeps a row to train on.
        held &= np.isin(rows.targets, rows.targets[~held])
    problem = Problem(samples(~held), radius=0.0, validation=samples(held) if held.any() else None, **settings)
    grid = {"learning_rate": ["auto"], "ridge": [0.0], "batch_size": [1], **grid}
    if whole_fit is not None:
        origin = origin_of(whole_fit)
        assert origin is not None
        problem = with_origin(problem, Origin(origin.heavy_rows), fit_intercept=intercept)
        if "epochs" in when:
            when = {"epochs": when["epochs"] * table.row_count / most_rows}
    kept_out = f", of which {held.sum():,} are held out" if held.any() else ""
    exempt = f" The attack leaves the categories {listing(table.categories)} alone." * bool(table.categories)
    numeric = plural(int(table.attackable.sum()), "numeric column")
    facts = {
        "Data": f"{table.name}: {table.row_count:,} rows{kept_out}, and {numeric}.{exempt}",
        "Task": f"{table.task_sentence} {target_sentence}",
        "Units": table.radius_sentence,
    }
    return Study(
        title=table.name,
        problem=problem,
        grid=grid,
        when=when or {"times": DEFAULT_HORIZON},
        runs=runs,
        seed=seed,
        optimizer=optimizer,
        shuffle=shuffle,
        facts=facts,
        notes=notes,
        whole_fit=whole_fit,
    )


def _targets(table: Table, positive: str | None, loss: BaseLoss) -> tuple[Callable[[Array], Array], str]:
    """What turns classes into numbers, or a scaled target into standard deviations; and a sentence that says so."""
    name, classes = table.target.name, table.classes
    if isinstance(table.target, Numbers):
        if positive is not None:
            raise ValueError(f"--positive names a class. {table.task_sentence} Leave it out, or pass --task.")
        centre, unit = (table.target.mean, table.target_deviation or 1.0) if table.scaled else (0.0, 1.0)
        units = f"standard deviations, each of which is {unit:.4g}" if table.scaled else "own units"
        return lambda targets: (targets - centre) / unit, f"The risks measure {name} in its {units}."
    if loss._multiclass:
        if positive is not None:
            raise ValueError("--positive tells one class from the rest, and softmax tells them all apart. Drop one.")
        return lambda targets: targets + 1, f"It tells the {len(classes)} classes of {name} apart."
    if positive is None and len(classes) > 2:
        raise ValueError(
            f"{name!r} has {len(classes)} classes ({listing(classes)}), and the {loss.name} loss is for two. "
            f"Leave out --loss, or set one against the rest, as with --positive {classes[0]!r}."
        )
    index = classes.index(classes[-1] if positive is None else choice("class", positive, classes))
    return lambda targets: np.where(targets == index, 1.0, -1.0), f"It tells {name} = {classes[index]} from the rest."


def _sample_and_fit(
    table: Table, targets: Callable[[Array], Array], loss: BaseLoss, size: int, rng: np.random.Generator
) -> tuple[EncodedRows, GaussianFit]:
    """In one pass, a uniform sample of the rows and the Gaussian fit of them all."""
    wanted, parts = np.sort(rng.choice(table.row_count, size, replace=False)), []
    fit = GaussianFit(
        classifies=bool(table.classes), column_names=table.feature_names, classes=len(table.classes) * loss._multiclass
    )
    with progress_bar(table.row_count, "fit", unit="row") as bar:
        for chunk in table.chunks():
            here = wanted[slice(*np.searchsorted(wanted, [fit.rows, fit.rows + len(chunk.rows)]))] - fit.rows
            parts.append([column[here] for column in chunk])
            fit.add(chunk.features, targets(chunk.targets), chunk.rows)
            bar.update(len(chunk.rows))
    return EncodedRows(*map(np.concatenate, zip(*parts, strict=True))), fit
