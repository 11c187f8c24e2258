"""A study of a user's table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.checks import Array, choice
from saddlecast._core.phrases import listing, plural
from saddlecast._core.progress import progress_bar
from saddlecast._forecasting.problem.data import CellNames, Samples, named_samples
from saddlecast._forecasting.problem.heavy_rows import HeavyRows
from saddlecast._forecasting.problem.problem import Origin, Problem, with_origin
from saddlecast._io.tables.copies import originals_of
from saddlecast._io.tables.encoding import Numbers
from saddlecast._io.tables.table import EncodedRows, Table
from saddlecast.losses import BaseLoss, Loss, Softmax, as_loss
from saddlecast.optimizers import Optimizer

from .study import DEFAULT_HORIZON, Study

# Forecasts and runs measure every row a hundred times, so a table with more cells than this is sampled.
_MOST_CELLS = 2**22
# A sample fits its own rows too well, by about one part in this many, so a wide table keeps more cells.
_FEWEST_ROWS_PER_COLUMN = 100
_MOST_CELLS_AT_ALL = 2**25  # Sampling would shorten shuffled epochs, so for them it starts only here.
_HOLDOUT = 0.2
_FEWEST_TO_HOLD_OUT_FROM = 200


@dataclass(frozen=True)
class _Target:
    """What turns classes into numbers, or a scaled target into standard deviations, and a sentence that says so."""

    numbers: Callable[[Array], Array]
    sentence: str


def study_of_table(
    table: Table,
    *,
    grid: dict[str, list[Any]],
    when: dict[str, ArrayLike],
    runs: int | None = None,
    seed: int = 0,
    loss: str | None = None,
    positive: str | None = None,
    holdout: float | None = None,
    intercept: bool = True,
    norm: str = "l2",
    optimizer: Optimizer | None = None,
    shuffle: bool = False,
) -> Study:
    """`grid` must have the radius, and gets defaults for the rest. So does `holdout`, if the table is large enough."""
    chosen = _loss(table, loss, positive)
    target = _target(table, positive, chosen)
    rng = np.random.default_rng(seed)
    notes = table.notes
    heavy_rows = None
    most_rows = _most_rows(len(table.feature_names), shuffle)
    if table.row_count <= most_rows:
        rows = table.read()
    else:
        rows, heavy_rows = _sample(table, most_rows, rng)
        notes += (
            f"The forecast and the real runs use {most_rows:,} rows drawn at random from the {table.row_count:,}. "
            "The check for heavy rows uses them all.",
        )
        if "epochs" in when:
            when = {"epochs": np.multiply(when["epochs"], table.row_count / most_rows)}

    def samples(which: NDArray[np.bool_]) -> Samples:
        names = CellNames(table.feature_names, rows.rows[which])
        return named_samples(rows.features[which], target.numbers(rows.targets[which]), names)

    if holdout is None:
        holdout = _HOLDOUT if table.row_count >= _FEWEST_TO_HOLD_OUT_FROM else 0.0
    held = rng.permutation(len(rows.rows)) < round(holdout * len(rows.rows))
    held = held[originals_of(rows.features, rows.targets)]
    if table.classes:  # Every class keeps a row to train on.
        held &= np.isin(rows.targets, rows.targets[~held])
    problem = Problem(
        samples(~held),
        radius=0.0,
        validation=samples(held) if held.any() else None,
        loss=chosen,
        fit_intercept=intercept,
        norm=norm,
        budgets=table.attackable,
    )
    if heavy_rows is not None:
        problem = with_origin(problem, Origin(heavy_rows), fit_intercept=intercept)
    return Study(
        title=table.name,
        problem=problem,
        grid={"learning_rate": ["auto"], "ridge": [0.0], "batch_size": [1], **grid},
        when=when or {"times": DEFAULT_HORIZON},
        runs=runs,
        seed=seed,
        optimizer=optimizer,
        shuffle=shuffle,
        facts={
            "Data": _description(table, int(held.sum())),
            "Task": f"{table.task_sentence} {target.sentence}",
            "Units": table.radius_sentence,
        },
        notes=notes,
        table_rows=table.row_count,
    )


def _loss(table: Table, name: str | None, positive: str | None) -> Loss | Softmax:
    if name is None:
        many = len(table.classes) > 2 and positive is None
        name = "softmax" if many else "logistic" if table.classes else "squared"
    loss = as_loss(name)
    if loss._needs_labels and not table.classes:
        need = "classes" if loss._multiclass else "two classes"
        raise ValueError(f"The {loss.name} loss needs {need}. {table.task_sentence} Pass --task, or another --loss.")
    return loss


def _target(table: Table, positive: str | None, loss: BaseLoss) -> _Target:
    name, classes = table.target.name, table.classes
    if isinstance(table.target, Numbers):
        if positive is not None:
            raise ValueError(f"--positive names a class. {table.task_sentence} Leave it out, or pass --task.")
        centre, unit = (table.target.mean, table.target_deviation or 1.0) if table.scaled else (0.0, 1.0)
        units = f"standard deviations, each of which is {unit:.4g}" if table.scaled else "own units"
        return _Target(lambda targets: (targets - centre) / unit, f"The risks measure {name} in its {units}.")
    if loss._multiclass:
        if positive is not None:
            raise ValueError("--positive tells one class from the rest, and softmax tells them all apart. Drop one.")
        return _Target(lambda targets: targets + 1, f"It tells the {len(classes)} classes of {name} apart.")
    if positive is None and len(classes) > 2:
        raise ValueError(
            f"{name!r} has {len(classes)} classes ({listing(classes)}), and the {loss.name} loss is for two. "
            f"Leave out --loss, or set one against the rest, as with --positive {classes[0]!r}."
        )
    index = classes.index(classes[-1] if positive is None else choice("class", positive, classes))
    sentence = f"It tells {name} = {classes[index]} from the rest."
    return _Target(lambda targets: np.where(targets == index, 1.0, -1.0), sentence)


def _most_rows(columns: int, shuffle: bool) -> int:
    at_most = _MOST_CELLS_AT_ALL // columns
    return at_most if shuffle else min(max(_MOST_CELLS // columns, _FEWEST_ROWS_PER_COLUMN * columns), at_most)


def _sample(table: Table, size: int, rng: np.random.Generator) -> tuple[EncodedRows, HeavyRows]:
    """In one pass, a uniform sample of the rows, and the heaviest of them all."""
    wanted = np.sort(rng.choice(table.row_count, size, replace=False))
    parts = []
    heaviest = None
    seen = 0
    with progress_bar(table.row_count, "sample", unit="row") as bar:
        for chunk in table.chunks():
            first, last = np.searchsorted(wanted, [seen, seen + len(chunk.rows)])
            parts.append([column[wanted[first:last] - seen] for column in chunk])
            heavy = HeavyRows.of(chunk.features, CellNames(table.feature_names, chunk.rows))
            heaviest = heavy if heaviest is None else heaviest.merged(heavy)
            seen += len(chunk.rows)
            bar.update(len(chunk.rows))
    assert heaviest is not None
    return EncodedRows(*map(np.concatenate, zip(*parts, strict=True))), heaviest


def _description(table: Table, held_out: int) -> str:
    rows = f"{table.row_count:,} rows" + (f", of which {held_out:,} are held out" if held_out else "")
    description = f"{table.name}: {rows}, and {plural(int(table.attackable.sum()), 'numeric column')}."
    if table.categories:
        description += f" The attack leaves the categories {listing(table.categories)} alone."
    return description
