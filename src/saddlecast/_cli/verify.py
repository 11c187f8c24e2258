"""`saddlecast verify`: whether an ONNX network has a VNN-LIB property."""

from pathlib import Path

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("verify")
@click.argument("network", type=_FILE)
@click.argument("property", type=_FILE)
@click.option(
    "--time-limit",
    metavar="SECONDS",
    type=click.FloatRange(0, min_open=True),
    default=600,
    help="Then answer unknown.",
)
def command(network: Path, property: Path, time_limit: float) -> None:
    """Prove or refute a property of an ONNX network.

    PROPERTY is a VNN-LIB file, which describes the unsafe inputs and outputs. The first line printed is unsat if no
    input is unsafe, sat if one is, and otherwise unknown. After sat come that input and its output. The exit status is
    0 for all three.
    """
    from saddlecast.torch import verify

    click.echo(verify(network, property, time_limit=time_limit))
