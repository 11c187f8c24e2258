"""Reads each cell as a number, a word or nothing. No cell's reading depends on the cells around it."""

import contextlib
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from saddlecast._core.checks import Array

from .sources.base import LONG_CODE, Mask, matches, number_text

MISSING_MARKS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
"""Words that stand for a missing value, in lower case."""
MISSING_NUMBER_MARKS = MISSING_MARKS | {"none", "-", "–", "—", "."}
"""The same among numbers. Among words, the others are ordinary categories."""

_PADDING = " \t\r\n\0\u00a0\u2007\u202f\u200b\u3000\ufeff"
_NARROW = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}  # Unicode's full-width forms.


@dataclass(frozen=True)
class Column:
    """Parsed cells. `numbers` has NaN where there is none. `codes` indexes `words`, with -1 where there is none."""

    numbers: Array
    codes: NDArray[np.int32] | None = None
    words: list[str] = field(default_factory=list)
    exact: NDArray[np.object_] | None = None
    """Only if `numbers` has rounded a long whole number: the same, with an `int` in each such place."""

    def where(self, keep: Mask | slice) -> "Column":
        codes = None if self.codes is None else self.codes[keep]
        return Column(self.numbers[keep], codes, self.words, None if self.exact is None else self.exact[keep])

    def unrounded(self) -> np.ndarray:
        """The numbers alone, with every digit of a long code."""
        return (self.numbers if self.exact is None else self.exact)[~np.isnan(self.numbers)]

    def word(self, index: int) -> str:
        """The word in one cell, or an empty string."""
        return "" if self.codes is None or self.codes[index] < 0 else self.words[self.codes[index]]

    def has_word(self, *, other_than: Collection[str]) -> Mask:
        """Which cells hold a word, not counting the given marks."""
        if self.codes is None:
            return np.zeros(len(self.numbers), dtype=bool)
        return np.array([word.lower() not in other_than for word in self.words] + [False])[self.codes]

    def labels(self, marks: Collection[str]) -> tuple[list[str], NDArray[np.intp]]:
        """The cells as categories: the labels, and each cell's position among them, or -1 if it is missing."""
        numeric = ~np.isnan(self.numbers)
        values, inverse = np.unique(self.unrounded(), return_inverse=True)
        codes = np.full(len(numeric), -1, dtype=np.intp)
        codes[numeric] = len(self.words) + inverse
        if self.codes is not None:
            codes = np.where(self.has_word(other_than=marks), self.codes, codes)
        return self.words + [number_text(value) for value in values], codes


def folded(label: str) -> str:
    """A label without its letter case, a last full stop, or the width that East Asian keyboards give to ASCII."""
    return label.translate(_NARROW).casefold().removesuffix(".")


def number_pattern(decimal: str) -> str:
    """Numbers with this decimal mark, and perhaps the other mark, a space or an apostrophe between thousands."""
    group = "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def strip_text(texts: pa.Array) -> pa.Array:
    """Text without padding or leftover quotation marks, and with plain spaces and minus signs."""
    texts = pc.utf8_trim(texts, _PADDING)
    if pc.any(pc.starts_with(texts, '"')).as_py():
        texts = pc.replace_substring_regex(texts, r'^"\s*([^"]*?)\s*"$', r"\1")
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pc.replace_substring_regex(texts, "[\u00a0\u2007\u2009\u202f]", " ")
        texts = pc.replace_substring_regex(texts, r"^−([\d.,])", r"-\1")
    return texts


def read_column(cells: pa.Array, decimal: str) -> Column:
    """Read cells of any Arrow type that has a meaning as numbers or as text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kind = cells.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        numbers = _as_floats(cells)
        infinite = np.isinf(numbers)
        if not infinite.any():
            return _with_long_codes(Column(numbers), cells, ".")
        return Column(np.where(infinite, np.nan, numbers), infinite.astype(np.int32) - 1, ["infinity"])
    texts = cells.cast(pa.string())
    plain = _plain_numbers(texts, decimal)
    return _with_long_codes(_read_distinct(texts, decimal) if plain is None else Column(plain), texts, decimal)


def _with_long_codes(column: Column, cells: pa.Array, decimal: str) -> Column:
    """Keeps the digits of whole numbers that float64 rounds, so that they can serve as labels."""
    long = np.flatnonzero(np.abs(column.numbers) >= LONG_CODE)
    if not len(long) or pa.types.is_floating(cells.type):
        return column
    exact, whole = column.numbers.astype(object), re.compile(rf"([-+]?[\d .,'’]+?)([{decimal}]0*)?")
    for index, text in zip(long, strip_text(cells.take(long).cast(pa.string())).to_pylist(), strict=True):
        if (found := whole.fullmatch(text)) and decimal not in found[1]:
            exact[index] = int(re.sub(r"[^-\d]", "", found[1]))
    return replace(column, exact=exact)


def _as_floats(cells: pa.Array) -> Array:
    return cells.cast(pa.float64(), safe=False).to_numpy(False)


def _plain_numbers(texts: pa.Array, decimal: str) -> Array | None:
    """The usual case at full speed: every cell is empty or a bare, finite number."""
    if decimal == ",":
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        _as_floats(texts[:8])  # Arrow is slow to fail on a long column of words.
        numbers = _as_floats(texts)
        if np.count_nonzero(np.isfinite(numbers)) == len(texts) - texts.null_count:
            return numbers
    return None


def _read_distinct(texts: pa.Array, decimal: str) -> Column:
    """The general case, at a cost for each distinct text."""
    encoded = texts.fill_null("").dictionary_encode()
    distinct, which = strip_text(encoded.dictionary), encoded.indices.to_numpy()
    numeric = matches(distinct, number_pattern(decimal))
    digits = pc.replace_substring_regex(distinct.filter(numeric), rf"[^-+\deE{decimal}]", "")
    numbers = np.full(len(distinct), np.nan)
    numbers[numeric] = _as_floats(pc.replace_substring(digits, ",", "."))
    numbers[np.isinf(numbers)] = np.nan
    is_word = np.isnan(numbers) & np.asarray(pc.not_equal(distinct, ""))
    if not is_word.any():
        return Column(numbers[which])
    codes = np.where(is_word, np.cumsum(is_word) - 1, -1).astype(np.int32)
    return Column(numbers[which], codes[which], [_normalise(word) for word in distinct.filter(is_word).to_pylist()])


def _normalise(word: str) -> str:
    return word.capitalize() if word.lower() in ("true", "false") else unicodedata.normalize("NFC", word)
