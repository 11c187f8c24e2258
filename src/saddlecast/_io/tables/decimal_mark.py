"""Infers whether a table writes one and a half as 1.5 or as 1,5, and refuses to guess at 1,234."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from .cells import number_pattern, strip_text
from .sources.base import Rows, Source, matches

_SAMPLE_CELLS = 50_000  # Heuristic.
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # Such as 1.234, whose value depends on the decimal mark.


def choose_decimal(columns: Mapping[str, pa.Array], rows: Rows) -> str | None:
    """The mark that more of these cells of text need in order to be numbers, or `None` if they do not tell."""
    step = 1 + len(rows) * len(columns) // _SAMPLE_CELLS
    texts = strip_text(pa.concat_arrays([texts[::step] for texts in columns.values()]))
    points, commas = (int(matches(texts, number_pattern(mark)).sum()) for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def check_thousands(source: Source, columns: Mapping[str, pa.Array], rows: Rows, decimal: str | None) -> None:
    """Look at cells such as 1,234 where the user has named no decimal mark. Notes the reading, or refuses the table.

    The mark in such a cell separates thousands if its column has a cell such as 1,234.5 to prove it. A column of whole
    numbers is taken so too, but only in a comma-separated file that shows decimal points elsewhere.
    """
    # With no mark inferred, a point is ambiguous only in a semicolon-separated file, which often has decimal commas.
    marks = {".": ",", ",": ".", None: ",." if source.separator == ";" else ","}[decimal]
    for name, raw in columns.items():
        content = raw.buffers()[2]
        if content is None or not any((np.frombuffer(content, np.uint8) == ord(mark)).any() for mark in marks):
            continue
        texts = strip_text(raw)
        marked = matches(texts, f"[{marks}]")
        ambiguous = marked & matches(texts, _AMBIGUOUS)
        numeric = matches(texts, number_pattern(decimal or "."))
        if not ambiguous.any() or 2 * (numeric | ambiguous).sum() < len(texts) - texts.null_count:
            continue
        if decimal and (marked & numeric & ~ambiguous).any():
            continue
        first = int(ambiguous.argmax())
        cell = texts[first].as_py()
        place, whole = f"row {rows[first]}, column {name!r}", cell.replace(",", "").replace(".", "")
        if (decimal, source.separator) != (".", ",") or (numeric & matches(texts, r"\.")).any():
            raise ValueError(
                f"{source.name}, {place}: {cell!r} could mean {whole} or {cell.replace(',', '.')}. "
                "Name the decimal mark with --decimal point or --decimal comma."
            )
        source.note(f"In column {name!r}, {marks!r} is read as a mark between thousands.")
