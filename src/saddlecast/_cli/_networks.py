"""What `train-network` and `evaluate-network` share: their options, and the printing of a report."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ._options import COUNT, compose

if TYPE_CHECKING:
    from saddlecast.torch.commands import NetworkReport


def fraction(text: str | float) -> float:
    """A number, or a ratio such as 8/255."""
    top, slash, bottom = str(text).partition("/")
    try:
        return float(top) / float(bottom) if slash else float(top)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{text!r} is neither a number nor a ratio such as 8/255.") from None


_DATASETS = click.Choice(["folder", "npz", "mnist", "fashion-mnist", "cifar10"])
_SECONDS = click.FloatRange(0, min_open=True)
_PATH = click.Path(exists=True, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

shared_options = compose(
    click.option("--data", type=_PATH, required=True, help="A folder of images by class, or a data set's files."),
    click.option("--dataset", type=_DATASETS, help="Their format. [default: folder, or npz for a file]"),
    click.option("--radius", type=fraction, help="For pixels in [0, 1], as in 8/255. [default: the recipe's]"),
    click.option("--norm", type=click.Choice(["linf", "l2"]), help="The radius's norm. [default: the recipe's]"),
    click.option("--test-images", type=COUNT, default=1000, help="Judge on this many test images, drawn at random."),
    click.option("--time-limit", metavar="SECONDS", type=_SECONDS, help="Branch this long, to prove more images."),
    click.option("--compare", type=_FOLDER, multiple=True, help="Another run, to draw on the plot of the loss."),
    click.option("--device", default="auto", help="A PyTorch device, such as cpu, cuda:1 or mps."),
    click.option("--seed", type=click.IntRange(0), default=0, help="For everything random."),
)

own_options = compose(
    click.option("--model", "builder", metavar="MODULE:FUNCTION", help="Builds your model. MODULE may be a .py file."),
    click.option("--weights", type=_PATH, help="A safetensors file, a saved state dictionary, or a run's folder."),
    click.option("--image-size", metavar="SIDE", type=COUNT, help="Scale and crop a folder's images to a square."),
    click.option("--channels", type=click.Choice([1, 3]), help="Of a folder's images. [default: 1 if all are grey]"),
)
"""For users' own models and image files."""


def print_and_save(report: "NetworkReport", out: Path) -> None:
    """Print the findings first, so that they are seen even if the files cannot be written."""
    click.echo(report.summary)
    report.save(out)
    click.echo(f"Report: {out / 'report.html'}")
