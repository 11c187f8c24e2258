"""`saddlecast predict`: a stored model's predictions for a table."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import click

from ._options import file_options


@click.command("predict")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("table")
@click.option("--copy", metavar="COLUMN", multiple=True, help="A column to repeat in the output, such as an ID.")
@click.option(
    "--missing",
    type=click.Choice(["error", "drop", "mean"]),
    help="At a missing value: stop, leave the prediction empty, or use the training mean.  "
    "[default: error, or mean if the model was trained so]",
)
@click.option("--probabilities", is_flag=True, help="Add a column with each class's probability.")
@file_options
def command(model: Path, table: str, **options: Any) -> None:
    """Predict for each row of a table, as CSV on standard output.

    MODEL is the model.json that `train` wrote, or its folder. TABLE is CSV, TSV, ARFF, LIBSVM, Parquet or Excel, or -
    for standard input. A classifier also gives its probability for the predicted class, and the certified radius: no
    smaller attack can alter the prediction.
    """
    from saddlecast._tabular.models.model_file import load_model
    from saddlecast._tabular.models.prediction import write_predictions

    # The output is held back until the last row has been checked, so that a bad table gives no partial answer.
    with tempfile.SpooledTemporaryFile(max_size=2**26) as held:
        for note in write_predictions(load_model(model), table, held, **options):
            click.echo(f"Note: {note}", err=True)
        held.seek(0)
        with click.open_file("-", "wb") as output:
            shutil.copyfileobj(held, output)
