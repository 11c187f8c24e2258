"""`saddlecast figures`: the source paper's six figures."""

from pathlib import Path

import click

from saddlecast._io.storage import make_writable_folder

from ._options import out_option


@click.command("figures")
@click.option("--only", metavar="N", type=click.IntRange(1, 6), multiple=True, help="Draw just this figure.")
@click.option("--pdf", is_flag=True, help="Write each figure as a PDF too.")
@out_option("figures", "figure1.png to figure6.png, each with its numbers as CSV")
def command(only: tuple[int, ...], pdf: bool, out: Path) -> None:
    """Compute and draw the six figures of the source paper."""
    make_writable_folder(out)

    from saddlecast._forecasting.studies.figures.drawing import write_figure
    from saddlecast._forecasting.studies.figures.experiments import FIGURES

    for number in only or FIGURES:
        write_figure(FIGURES[number](), out / f"figure{number}", ("png", "pdf") if pdf else ("png",))
        click.echo(f"Wrote {out / f'figure{number}.png'} and its numbers.")
