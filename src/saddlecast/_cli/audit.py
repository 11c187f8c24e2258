"""`saddlecast audit`: what an attack does to a model that the user already has."""

import warnings
from pathlib import Path
from typing import Any

import click

from saddlecast._io.storage import make_writable_folder

from ._options import file_options, out_option


@click.command("audit")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("table")
@click.option("--target", metavar="COLUMN", required=True, help="The column that the model predicts.")
@click.option(
    "--threat",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False),
    help="What the attacker may do, as TOML.  [default: the threat that the model was trained against]",
)
@click.option(
    "--radius",
    metavar="R",
    type=click.FloatRange(min=0),
    help="A factor on the threat's amounts. With no threat, how far a row may move, in its columns' own units.",
)
@click.option("--norm", type=click.Choice(["l2", "linf"]), help="How that move is measured.  [default: l2]")
@click.option("--trust-pickle", is_flag=True, help="Open MODEL with joblib or pickle. That can run any code in it.")
@click.option("--task", type=click.Choice(["regression", "classification"]), help="[default: from the model]")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="A column to leave out, if the model names none.")
@click.option(
    "--missing",
    type=click.Choice(["error", "drop", "mean"]),
    help="At a missing value: stop, drop the row, or use the training mean.  [default: as the model does]",
)
@click.option("--effort", type=click.FloatRange(0, min_open=True), default=1.0, help="Lengthens the search.")
@click.option("--seed", metavar="N", type=click.IntRange(min=0), default=0, help="Seeds the search.")
@out_option("audit", "report.html, summary.json and attacked.csv")
@file_options
def command(model: Path, table: str, threat: str | None, trust_pickle: bool, out: Path, **options: Any) -> None:
    """Attack a model's inputs, and report the harm.

    MODEL is the model.json that `train` wrote, or its folder; or, with --trust-pickle, any saved model that predicts.
    TABLE holds rows that it was not trained on. The attack is exact for a linear model, and otherwise a search.
    """
    from sklearn.base import is_regressor

    from saddlecast._tabular.audit.auditing import audit
    from saddlecast._tabular.audit.files import open_model, read_table
    from saddlecast._tabular.audit.report import summary, write_audit
    from saddlecast._tabular.threats import Threat

    settings = {name: options.pop(name) for name in ("radius", "norm", "task", "effort", "seed")}
    stated, fitted = Threat.load(threat) if threat else None, open_model(model, trust_pickle=trust_pickle)
    rows = read_table(fitted, table, threat=stated, **options)
    if rows.y.dtype == "category" and hasattr(fitted, "__sklearn_tags__") and is_regressor(fitted):
        raise ValueError(
            f"{rows.name}, row {rows.y.index[0]}, column {rows.y.name!r}: the model predicts numbers, and the column "
            f"holds text such as {rows.y.iloc[0]!r}. Remove any unit, or check --target."
        )
    for note in rows.notes:
        click.echo(f"Note: {note}", err=True)
    make_writable_folder(out)
    warnings.filterwarnings("ignore", "X has feature names, but|Column .* has labels that training did not see")
    warnings.filterwarnings("ignore", "Filled in with the training mean")
    result = audit(fitted, rows.X, rows.y, threat=rows.threat, **settings)
    if result._attack.threat is None:
        click.echo("Note: The radius is in the columns' own units, not in standard deviations.", err=True)
    write_audit(out, result, title=f"An audit of {click.format_filename(model)}, on {rows.name}", notes=rows.notes)
    click.echo(f"{summary(result)}\n\nWrote report.html, summary.json and attacked.csv to {out}.")
