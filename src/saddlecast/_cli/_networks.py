"""What `train-network` and `evaluate-network` share: options, and the way from a network to its report."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from torch import Tensor, nn

    from saddlecast.torch import Training


def shared_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that both commands take."""
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    datasets = click.Choice(["mnist", "fashion-mnist", "cifar10", "npz"])
    options = [
        click.option("--dataset", type=datasets, required=True, help="The format of the data."),
        click.option(
            "--data", type=click.Path(exists=True, path_type=Path), required=True, help="Its folder, or the .npz file."
        ),
        click.option(
            "--radius",
            type=float,
            help="How far an attack may move an image with pixels in [0, 1]. [default: the recipe's]",
        ),
        click.option("--norm", type=click.Choice(["linf", "l2"]), help="The radius's norm. [default: the recipe's]"),
        click.option(
            "--test-images",
            type=click.IntRange(1),
            default=1000,
            help="Judge on this many test images, drawn at random.",
        ),
        click.option("--compare", type=folder, multiple=True, help="Another run, to draw on the plot of the loss."),
        click.option("--device", default="auto", help="A PyTorch device, such as cpu, cuda:1 or mps."),
        click.option("--seed", type=click.IntRange(0), default=0, help="For everything random."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def require_torch() -> None:
    """Turn the lack of the extra into one line that says how to install it."""
    try:
        importlib.import_module("saddlecast.torch")
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error


def read_runs(folders: Sequence[Path]) -> "dict[str, Training]":
    """The runs' records, under names that tell them apart."""
    from saddlecast.torch._record import read_record

    places = list(dict.fromkeys(folder.resolve() for folder in folders))
    distinct = len({place.name for place in places}) == len(places)
    runs = {place.name if distinct else str(place): read_record(place) for place in places}
    return {f"{name} ({run.recipe.method})": run for name, run in runs.items()}


def report(
    model: "nn.Module",
    test: "tuple[Tensor, Tensor]",
    *,
    out: Path,
    dataset: str,
    radius: float,
    norm: str,
    runs: "dict[str, Training]",
    seed: int,
    radii: Sequence[float] = (),
    extra_attacks: Sequence[str] = (),
) -> None:
    """Attack the network, print the findings and write the report."""
    from saddlecast._report.networks import examine, write_report

    if not radii and (dataset, norm) == ("mnist", "linf"):
        radii = [0, 0.1, 0.2, 0.3, 0.4]
    elif not radii:
        radii = [share * radius for share in (0, 0.5, 1, 1.5, 2) if norm == "l2" or share * radius <= 1]
    out.mkdir(parents=True, exist_ok=True)
    findings = examine(model, *test, radius=radius, norm=norm, radii=radii, extra_attacks=extra_attacks, seed=seed)
    click.echo(findings.text())
    write_report(out, dataset=dataset, findings=findings, runs=runs)
    click.echo(f"Report: {out / 'report.html'}")
