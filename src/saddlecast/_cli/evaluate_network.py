"""`saddlecast evaluate-network`."""

from pathlib import Path
from typing import Any

import click

from ._networks import fraction, own_options, print_and_save, shared_options
from ._options import COUNT, out_option


@click.command("evaluate-network")
@click.argument("model_dir", type=click.Path(exists=True, path_type=Path), required=False)
@shared_options
@own_options
@click.option("--radii", metavar="R,R,…", help="The radii of the table. [default: 0 to 0.4, or to twice the radius]")
@click.option(
    "--autoattack",
    type=click.Choice(["apgd", "full"]),
    help="Add AutoAttack's two gradient attacks, or all four. Needs the package pyautoattack.",
)
@click.option("--batch-size", type=COUNT, default=128, help="Images attacked at once.")
@out_option("evaluate-network", "report.html and evaluation.json")
def command(radii: str | None, **options: Any) -> None:
    """Bracket a network's robust accuracy between what is proved and what attacks leave.

    MODEL_DIR is a folder that train-network wrote, or an ONNX file. For a model of your own give --model, and with it
    MODEL_DIR or --weights unless the function loads them.
    """
    from saddlecast.torch.commands.evaluation import EvaluateNetworkOptions, evaluate_network

    report = evaluate_network(EvaluateNetworkOptions(radii=_parse_radii(radii), **options))
    print_and_save(report, options["out"])


def _parse_radii(text: str | None) -> list[float]:
    if not text:
        return []
    try:
        return [fraction(word) for word in text.split(",")]
    except ValueError as error:
        raise ValueError(f"--radii takes radii with commas between them, such as 0,0.1,0.2: {error}") from None
