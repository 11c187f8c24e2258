"""`saddlecast export`: a stored model in a format that servers already read."""

from pathlib import Path

import click

from saddlecast._core.phrases import listing
from saddlecast._io.run_folder import prepare_folder
from saddlecast._io.storage import write_text


@click.command("export")
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.option("--to", type=click.Choice(["lightgbm"]), required=True, help="LightGBM's text model.")
@click.option(
    "--out",
    metavar="PATH",
    type=click.Path(path_type=Path),
    default="out/export",
    help="The file to write, such as model.txt, or a folder for lightgbm.txt.",
)
def command(model: Path, to: str, out: Path) -> None:
    """Write a model so that LightGBM can serve it, with the same predictions.

    MODEL is the model.json that `train` wrote, or its folder.
    """
    from saddlecast._tabular.models.export import to_lightgbm
    from saddlecast._tabular.models.model_file import load_model

    pipeline = load_model(model)
    text = to_lightgbm(pipeline)
    path = out if out.is_file() or (out.suffix and not out.is_dir()) else out / f"{to}.txt"
    prepare_folder(path.parent, [path.name], inputs=[model, model / "model.json"])
    write_text(path, text)
    columns = pipeline.feature_names_in_.tolist()
    click.echo(f"Wrote {path}. It takes these columns, in this order: {listing(columns, 100)}.")
    classes = list(map(str, getattr(pipeline, "classes_", ())))
    if len(classes) == 2:
        threshold = getattr(pipeline[-1], "threshold", None) or 0.5
        click.echo(f"It gives the probability of {classes[1]!r}. Predict that class above {threshold:.15g}.")
    elif classes:
        click.echo(f"It gives the probabilities of {listing(classes, 100)}.")
