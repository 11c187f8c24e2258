"""Options that several commands take. Those for tables are named after the arguments of `open_table`."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
"""What `click.option` gives."""

COUNT = click.IntRange(min=1)
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ",", None: None}


def _separator(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    separator = _SEPARATORS.get(value or "", value)
    if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
        raise click.BadParameter(f"{value!r} is not one ASCII character, 'tab' or 'space'.")
    return separator


def _decimal(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value not in _DECIMAL_MARKS:
        raise click.BadParameter(f"{value!r} is neither 'point' nor 'comma'.")
    return _DECIMAL_MARKS[value]


def compose(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def out_option(command: str, files: str) -> Decorator:
    folder = click.Path(file_okay=False, path_type=Path)
    return click.option("--out", metavar="DIR", type=folder, default=f"out/{command}", help=f"Where to write {files}.")


file_options = compose(
    click.option("--separator", metavar="CHAR", callback=_separator, help="The separator, such as ';' or tab."),
    click.option("--decimal", metavar="[point|comma]", callback=_decimal, help="The decimal mark, if it is in doubt."),
    click.option("--encoding", metavar="NAME", default="utf-8", help="The text encoding, such as cp1252 or utf-16."),
    click.option("--header-row", metavar="N", type=COUNT, help="The row of column names."),
    click.option("--no-header", is_flag=True, help="There is no such row: call them column_1, column_2 and so on."),
    click.option("--skip-row", "skip_rows", metavar="N", type=COUNT, multiple=True, help="A row to leave out."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
)
"""Where the cells are in the file, and how they are written."""

table_options = compose(
    click.option("--target", metavar="COLUMN", help="The column to predict."),
    click.option("--task", type=click.Choice(["regression", "classification"]), help="[default: from the target]"),
    click.option("--ignore", metavar="COLUMN", multiple=True, help="A column to leave out. May be repeated."),
    click.option("--category", metavar="COLUMN", multiple=True, help="A column whose numbers are labels."),
    click.option("--keep", metavar="COLUMN", multiple=True, help="A column to use though it looks like an identifier."),
    click.option(
        "--missing",
        type=click.Choice(["error", "drop", "mean", "indicator"]),
        default="error",
        help="At a missing value: stop, drop the row, use the column's mean, or use it and add a 0/1 feature.",
    ),
    click.option("--scale/--no-scale", default=True, help="Measure the radius in each column's standard deviations."),
    file_options,
)
"""All that `open_table` takes from the user."""
