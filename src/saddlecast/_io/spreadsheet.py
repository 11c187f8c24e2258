"""Writes CSV in which users' text stays text when a spreadsheet opens it."""

import re

import pandas as pd

from .storage import PathLike, write_text

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")


def csv_text(frame: pd.DataFrame, *, header: bool = True) -> str:
    """A frame as CSV, without its index. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    safe = frame.rename(columns=_inert)
    for j, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(j, frame.iloc[:, j].astype(object).map(_inert))
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write `csv_text` to a file, whole or not at all."""
    write_text(path, csv_text(frame))


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)  # The writer would leave a lone carriage return unquoted, to start a new row.
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text
