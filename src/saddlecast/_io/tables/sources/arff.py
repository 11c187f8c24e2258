"""Weka's ARFF, in which OpenML shares its tables. Rows count from the first record.

The parser is liac-arff, which OpenML's own client uses. SciPy's takes no strings, no labels outside ASCII and no
sparse rows, expects every row to quote as the first does, and drops a row's surplus cells without a word.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import arff
import numpy as np
import pyarrow as pa

from .base import Cells, FileOptions, Source
from .streams import open_lines

_RELATION = re.compile(r"\s*@relation\b", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('(?:\\.|[^'])*'|"[^"]*"|[^\s{]+)\s*(\{.*\})?""", re.IGNORECASE)
_QUOTED = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_COMMENT = re.compile(rf"{_QUOTED}|(?<![^\s,])%.*")
_GAP = re.compile(rf"{_QUOTED}|\s*,\s+|\s+,?")


def is_arff(head: Sequence[str]) -> bool:
    """Whether these first lines, which are neither blank nor comments, open an ARFF file."""
    return bool(head and _RELATION.match(head[0]))


class ArffSource(Source):
    """The whole file, held in memory. A nominal attribute is a category, even if its labels are numbers."""

    def __init__(self, path: Path, name: str, options: FileOptions) -> None:
        with open_lines(path, name, options.encoding) as lines:
            plain = [_plain(line) for line in lines]
        try:
            content = arff.load(plain)
        except arff.ArffException as error:
            reason = str(error.message).replace("%d", str(error.line))
            raise ValueError(f"{name} is not valid ARFF. {reason[:200]}") from None
        except ValueError as error:
            raise ValueError(f"{name} is not valid ARFF. {error}") from None
        names, kinds = zip(*content["attributes"], strict=True)
        super().__init__(name, names, replace(options, decimal="."))
        self.categories = [column for column, kind in zip(self.names, kinds, strict=True) if isinstance(kind, list)]
        self._columns = [pa.array([row[j] for row in content["data"]], pa.string()) for j in range(len(names))]

    def batches(self, positions: Sequence[int]) -> Iterator[Cells]:
        yield Cells(np.arange(len(self._columns[0])) + 1, [self._columns[j] for j in positions])


def _plain(line: str) -> str:
    """A line as the parser takes it. Weka also allows a comment after it, and tabs or spaces between values.

    Numbers and dates are declared as strings, to be read as a CSV's cells are: the parser would round or refuse them.
    """
    line = _COMMENT.sub(r"\1", line).strip() if "%" in line else line.strip()
    if found := _ATTRIBUTE.match(line):
        return f"@attribute {found[1]} {found[2] or 'string'}"
    if _RELATION.match(line):
        return "@relation table"
    if line.startswith(("@", "{")):  # In a sparse record, a space parts each index from its value.
        return line
    return _GAP.sub(lambda found: found[1] or ",", line).removesuffix(",")
