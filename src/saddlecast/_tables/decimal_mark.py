"""Settles whether a table writes one and a half as 1.5 or as 1,5, and refuses to guess at 1,234."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from saddlecast._tables.cells import TWO_READINGS, number_pattern, tidy
from saddlecast._tables.sources.base import Cells, Mask, Source, mask_of

_SAMPLE_CELLS = 50_000


def choose_decimal(cells: Cells) -> str | None:
    """The mark that more of these cells need in order to be numbers, or `None` if they do not tell."""
    step = 1 + len(cells.rows) * len(cells.columns) // _SAMPLE_CELLS
    sample = [texts[::step] for _, texts in _text_columns(cells)]
    if not sample:
        return None
    texts = tidy(pa.concat_arrays(sample))
    points, commas = (int(_matches(texts, number_pattern(mark)).sum()) for mark in ".,")
    if points != commas:
        return "." if points > commas else ","
    return None


def check_thousands(source: Source, names: Sequence[str], cells: Cells, decimal: str | None) -> list[str]:
    """Look at cells such as 1,234 where the user has named no decimal mark. Returns notes, or refuses the table.

    The mark in such a cell separates thousands if its column has a cell such as 1,234.5 to prove it. A column of whole
    numbers is taken so too, but only in a comma-separated file that shows decimal points elsewhere.
    """
    # Points are doubted only where decimal commas are at home.
    marks = {".": ",", ",": ".", None: ",." if source.separator == ";" else ","}[decimal]
    notes = []
    for j, raw in _text_columns(cells):
        content = raw.buffers()[2]
        if content is None or not any((np.frombuffer(content, np.uint8) == ord(mark)).any() for mark in marks):
            continue
        texts = tidy(raw)
        marked = _matches(texts, f"[{marks}]")
        doubtful = marked & _matches(texts, TWO_READINGS)
        numeric = _matches(texts, number_pattern(decimal or "."))
        if not doubtful.any() or 2 * (numeric | doubtful).sum() < len(texts) - texts.null_count:
            continue
        if decimal and (marked & numeric & ~doubtful).any():
            continue
        first = int(doubtful.argmax())
        cell = texts[first].as_py()
        place, whole = f"row {cells.rows[first]}, column {names[j]!r}", cell.replace(",", "").replace(".", "")
        if (decimal, source.separator) != (".", ",") or (numeric & _matches(texts, r"\.")).any():
            raise ValueError(
                f"{source.name}, {place}: {cell!r} could mean {whole} or {cell.replace(',', '.')}. "
                "Name the decimal mark with --decimal point or --decimal comma."
            )
        notes.append(f"In column {names[j]!r}, {marks!r} is read as a mark between thousands.")
    return notes


def _text_columns(cells: Cells) -> Iterator[tuple[int, pa.Array]]:
    for j, column in enumerate(cells.columns):
        if column.type in (pa.string(), pa.large_string()):
            yield j, column.cast(pa.string())


def _matches(texts: pa.Array, pattern: str) -> Mask:
    return mask_of(pc.match_substring_regex(texts, pattern).fill_null(False))
