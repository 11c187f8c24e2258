"""`saddlecast train`: a robust model from a table."""

import contextlib
import math
from pathlib import Path
from typing import Any

import click

from saddlecast._io.run_folder import prepare_folder
from saddlecast._tabular.models import KIND_NAMES

from ._options import COUNT, out_option, table_options

_SETTINGS = (
    "model",
    "radius",
    "norm",
    "ridge",
    "multi_class",
    "class_weight",
    "threshold",
    "solver",
    "tol",
    "holdout",
    "seed",
)


def _auto_or_size(context: click.Context, option: click.Parameter, value: str) -> float | str:
    if value == "auto":
        return value
    with contextlib.suppress(ValueError):
        if 0 <= float(value) < math.inf:
            return float(value)
    raise click.BadParameter(f"{value!r} is neither 'auto' nor a number that is 0 or more, such as 0.3.")


def _by_class(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> Any:
    """One plain value, or `CLASS=NUMBER` for each of some classes."""
    try:
        if len(values) == 1 and "=" not in values[0]:
            return float(values[0]) if option.name == "threshold" else values[0]
        return {label: float(size) for label, size in (value.rsplit("=", 1) for value in values)} or None
    except ValueError:
        raise click.BadParameter(f"{' '.join(values)!r} is not of the form {option.metavar}.") from None


@click.command("train")
@click.argument("table")
@click.option(
    "--threat",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="A TOML file that says what an attacker may do to each column.",
)
@click.option(
    "--model",
    type=click.Choice(["auto", *KIND_NAMES]),
    default="auto",
    help="Under a threat, auto takes whichever does better on held-out folds. Without one it is linear.",
)
@click.option(
    "--radius",
    metavar="R",
    default="auto",
    callback=_auto_or_size,
    help="How far an attacker may move a row, or a factor on the threat's amounts.",
)
@click.option(
    "--norm", type=click.Choice(["l2", "linf"]), help="A move's length, or its largest change.  [default: l2]"
)
@click.option(
    "--ridge",
    metavar="SIZE",
    default="auto",
    callback=_auto_or_size,
    help="A penalty on the squared coefficients. auto is 0 unless a rare label needs one.",
)
@click.option(
    "--multi-class",
    type=click.Choice(["multinomial", "ovr"]),
    help="One model of all classes, or each against the rest.  [default: multinomial, or ovr for sgd]",
)
@click.option(
    "--class-weight",
    metavar="balanced|CLASS=WEIGHT",
    multiple=True,
    callback=_by_class,
    help="Make some classes' rows count more. May be repeated.",
)
@click.option(
    "--threshold",
    metavar="[CLASS=]P",
    multiple=True,
    callback=_by_class,
    help="Predict the rarer of two classes, or the named one, above this probability.",
)
@click.option("--solver", type=click.Choice(["exact", "sgd"]), default="exact", help="sgd takes tables beyond memory.")
@click.option(
    "--tol",
    metavar="GAP",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=1e-6,
    help="The relative duality gap that the exact solver must certify.",
)
@click.option("--epochs", metavar="N", type=COUNT, help="SGD's passes.  [default: from the table's size]")
@click.option(
    "--holdout",
    metavar="SHARE",
    type=click.FloatRange(0, 0.9),
    default=0.2,
    help="The share of rows on which to measure the error. 0 skips that.",
)
@click.option("--seed", metavar="N", type=click.IntRange(0, 2**32 - 1), default=0, help="Seeds every shuffle.")
@out_option("train", "model.json and report.html")
@table_options
def command(table: str, threat: str | None, epochs: int | None, out: Path, **options: Any) -> None:
    """Train a linear model or boosted trees to withstand attacks on their inputs.

    TABLE is CSV, TSV, ARFF, LIBSVM, Parquet or Excel, or - for standard input. --target names the column to predict.
    Without --threat, every numeric column may be attacked, and text columns may not.
    """
    settings = {name: options.pop(name) for name in _SETTINGS}
    if epochs and settings["solver"] != "sgd":
        raise click.UsageError("--epochs counts the passes of SGD, so it needs --solver sgd.")

    from saddlecast._tabular.threats import Threat
    from saddlecast._tabular.threats.tables import open_training_table

    prepared = open_training_table(table, threat=Threat.load(threat) if threat else None, **options)
    for note in prepared.notes:
        click.echo(f"Note: {note}", err=True)

    from saddlecast._tabular.training.train_table import FILES, TrainedTable
    from saddlecast._tabular.training.training import train

    prepare_folder(out, FILES, inputs=[table, threat])
    fit = train(prepared, epochs=epochs or "auto", **settings)
    result = TrainedTable(fit)
    result.save(out)
    click.echo(f"{result}\n\nWrote {out / 'model.json'} and {out / 'report.html'}.")
    for remark in [*(f"Note: {note}" for note in fit.notes), *(f"Warning: {doubt}" for doubt in fit.doubts)]:
        click.echo(remark, err=True)
