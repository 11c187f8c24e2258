"""`saddlecast audit`: what an attack does to a model that the user already has."""

import warnings
from pathlib import Path
from typing import Any

import click

from saddlecast._io.run_folder import prepare_folder

from ._options import file_options, out_option

_SETTINGS = ("radius", "norm", "task", "threshold", "pos_label", "time_limit", "effort", "seed")
_GATE_FAILED = 3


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
    help="A factor on the threat's amounts. With no threat, how far a row may move: in the units that `train` used, "
    "for its models, and otherwise in the columns' own.",
)
@click.option("--norm", type=click.Choice(["l2", "linf"]), help="How that move is measured.  [default: l2]")
@click.option("--threshold", metavar="P", type=float, help="Predict the positive class from this probability up.")
@click.option("--pos-label", metavar="CLASS", help="The positive class.  [default: 1, or the one that attacks]")
@click.option(
    "--fail-under",
    metavar="FIGURE=VALUE",
    multiple=True,
    help="Exit with 3 if a figure is lower, as in robust_auc=0.8. May be repeated.",
)
@click.option(
    "--time-limit",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    help="Then give the worst rows found, and proved bounds.  [default: 600]",
)
@click.option("--trust-pickle", is_flag=True, help="Open MODEL with joblib or pickle. That can run any code in it.")
@click.option("--task", type=click.Choice(["regression", "classification"]), help="[default: from the model]")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="A column to leave out, if the model names none.")
@click.option(
    "--missing",
    type=click.Choice(["error", "drop", "mean"]),
    help="At a missing value: stop, drop the row, or use the training mean.  [default: as the model does]",
)
@click.option("--effort", type=click.FloatRange(0, min_open=True), default=1.0, help="Lengthens a search.")
@click.option("--seed", metavar="N", type=click.IntRange(min=0), default=0, help="Seeds a search.")
@out_option("audit", "report.html, summary.json and attacked.csv")
@file_options
def command(
    model: Path,
    table: str,
    threat: str | None,
    fail_under: tuple[str, ...],
    trust_pickle: bool,
    out: Path,
    **options: Any,
) -> None:
    """Attack a model's inputs, and report the harm.

    MODEL is the model.json that `train` wrote, or its folder; a model file of LightGBM or XGBoost; or, with
    --trust-pickle, any saved model that predicts. TABLE holds rows that it was not trained on. The attack is exact for
    linear models and trees, and otherwise a search.
    """
    from saddlecast._tabular.audit.auditing import audit
    from saddlecast._tabular.audit.files import open_model, read_table
    from saddlecast._tabular.audit.gate import Gate
    from saddlecast._tabular.audit.report import FILES, summary, write_audit
    from saddlecast._tabular.threats import Threat

    gates = [Gate.parse(text) for text in fail_under]
    settings = {name: options.pop(name) for name in _SETTINGS}
    stated = Threat.load(threat) if threat else None
    fitted = open_model(model, trust_pickle=trust_pickle)
    rows = read_table(fitted, table, threat=stated, **options)
    for note in rows.notes:
        click.echo(f"Note: {note}", err=True)
    prepare_folder(out, FILES, inputs=[model, table, threat])
    warnings.filterwarnings("ignore", "X has feature names, but|Column .* has labels that training did not see")
    warnings.filterwarnings("ignore", "Filled in with the training mean")
    result = audit(fitted, rows.X, rows.y, threat=rows.threat, **settings)
    title = f"An audit of {click.format_filename(model)}, on {rows.name}"
    judgements = []
    try:
        judgements = [gate.judge(result) for gate in gates]
    finally:  # A gate that cannot be judged must not lose the audit.
        write_audit(out, result, title=title, notes=rows.notes, judgements=judgements)
        click.echo(f"{summary(result)}\n\nWrote report.html, summary.json and attacked.csv to {out}.")
    for judgement in judgements:
        click.echo(judgement.sentence)
    if not all(judgement.passed for judgement in judgements):
        raise click.exceptions.Exit(_GATE_FAILED)
