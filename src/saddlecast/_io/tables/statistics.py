"""Summary statistics of each column, from one pass in bounded memory, and what they say about its type.

The thresholds are heuristic. docs/tables.md states the rules that follow from them.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from saddlecast._core.moments import RunningMoments

from .cells import MISSING_MARKS, MISSING_NUMBER_MARKS, Column
from .reader import Batch
from .sources.base import number_text

MAX_LEVELS = 1000

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|[-+]\d\d:?\d*))?"
_DAY = (
    r"\d{4}([-/.])\d{1,2}\2\d{1,2}|\d{1,2}([-/.])\d{1,2}\3(\d\d|\d{4})"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}"
)
_DATE = re.compile(rf"({_DAY})([t ]{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
# Numbers in a form that is not read: $12, 12%, (12), 12-, or with the other decimal mark; and then 12 kg.
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£¥₹]? ?[-+]?[.,]?\d+([.,' ]\d{2,3})*([.,]\d*)?([eE][-+]?\d+)? ?[-%$€£¥₹)]?")
_UNIT = (
    r"[kmµ]?g|lbs?|oz|[kcmµn]?m[²³23]?|ft|in|mi|m?l|ms|sec|min|hrs?|[kmgt]b|k?wh?|hp|cc|mph|km/h|m/s|[kmg]?hz|k?cal"
    r"|°[cf]?|eur|usd|gbp|chf"
)
_MEASUREMENT = re.compile(rf"[-+]?\d[\d.,]* ?({_UNIT})\.?", re.IGNORECASE)
_COUNTED = re.compile(r"[-+]?\d[\d.,]*( \D{1,10}|[a-z]{1,6}(?<!st|nd|rd|th))")  # 36 months, but neither 2nd nor 4WD.
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?")
_ROW_LABELS = re.compile(r"unnamed column 1|Unnamed: 0|__index_level_\d+__", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|row|no\.|#)|.*[a-z]I[Dd]")
_DATE_NAME = re.compile(r"(.*[\W_])?date([\W_].*)?", re.IGNORECASE)


class ColumnStats(RunningMoments):
    """The moments of a column's numbers, and counts of its distinct numbers and words, up to `MAX_LEVELS` of each."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.rows = self.word_count = 0
        self.low, self.high = math.inf, -math.inf
        self.integral = True
        self.values: Counter[float] = Counter()
        self.words: Counter[str] = Counter()

    @np.errstate(over="ignore", invalid="ignore")
    def update(self, column: Column) -> None:
        self.rows += len(column.numbers)
        absent = np.isnan(column.numbers)
        numbers = column.numbers[~absent] if absent.any() else column.numbers
        if len(numbers):
            self.add(numbers)
            self.low, self.high = min(self.low, float(numbers.min())), max(self.high, float(numbers.max()))
            self.integral = self.integral and bool((numbers == np.rint(numbers)).all())
            if len(self.values) <= MAX_LEVELS:
                distinct = np.unique(column.unrounded(), return_counts=True)
                values, counts = (part[: MAX_LEVELS + 1].tolist() for part in distinct)
                self.values.update(dict(zip(values, counts, strict=True)))
        if column.codes is not None:
            counts = np.bincount(column.codes + 1, minlength=len(column.words) + 1)[1:]
            self.word_count += int(counts.sum())
            if len(self.words) <= MAX_LEVELS:
                for code in np.flatnonzero(counts):
                    self.words[column.words[code]] += int(counts[code])

    def add_zeros(self, count: int) -> None:
        """Take in the cells that a sparse column leaves out."""
        if count:
            total = self.count + count
            self.scatter += self.mean**2 * self.count * count / total
            self.mean = self.mean * self.count / total
            self.count = total
            self.rows += count
            self.low, self.high = min(self.low, 0.0), max(self.high, 0.0)
            self.values[0.0] += count

    @property
    def std(self) -> float:
        return math.sqrt(self.scatter / self.count)

    @property
    def distinct(self) -> int:
        """The number of different cells. Above `MAX_LEVELS` it is only a lower bound."""
        return len(self.values) + len(self.words)

    def words_except(self, marks: Collection[str]) -> Counter[str]:
        return Counter({word: count for word, count in self.words.items() if word.lower() not in marks})

    def labels(self, marks: Collection[str]) -> dict[str, int]:
        """The cells as categories, with their counts: numbers in order, and then words in order."""
        numbers = {number_text(value): count for value, count in sorted(self.values.items())}
        return numbers | dict(sorted(self.words_except(marks).items()))

    def is_empty(self) -> bool:
        return not self.count and not self.words_except(MISSING_MARKS)

    def is_numeric(self) -> bool:
        """Whether the column is meant as numbers, so that a word in it is a mistake to report and not a category."""
        words = self.words_except(MISSING_NUMBER_MARKS)
        if not words:
            return self.count > 0
        if _mostly(words, _DATE) and words.total() > self.count:
            return False
        return (
            self.count >= self.word_count - (self.words.total() - words.total())
            or len(self.values) > len(words)
            or _mostly(words, _FORMATTED_NUMBER)
            or _mostly(words, _MEASUREMENT)
        )

    def may_be_amounts(self) -> bool:
        """Whether the words are mostly numbers with some other unit, which may be meant as labels."""
        return _mostly(self.words_except(MISSING_MARKS), _COUNTED)

    def has_long_codes(self) -> bool:
        """Whether there are whole numbers that float64 may round."""
        return any(isinstance(value, int) for value in self.values)

    def is_high_cardinality(self) -> bool:
        """Whether there are too many different cells for them to be categories or classes."""
        return self.distinct > min(MAX_LEVELS, max(10, self.rows / 2))

    def is_identifier(self) -> bool:
        """Whether the column names the rows, and so says nothing about a new one."""
        n, name = self.rows, self.name
        if _ROW_LABELS.fullmatch(name):
            return True
        if ID_NAME.fullmatch(name) and self.integral and self.distinct > min(MAX_LEVELS, 0.9 * n):
            return True
        if not self.is_numeric():
            return self.is_high_cardinality()
        is_range = self.integral and self.count == n >= 20 and self.low in (0, 1) and self.high - self.low == n - 1
        return is_range and math.isclose(self.std**2, (n * n - 1) / 12)  # The variance of 1, …, n.

    def is_date(self) -> bool:
        """Whether the column holds dates or times: as text, as 20240131, or as serial days from 1954 to 2119."""
        if self.is_numeric():
            if self.values and all(_COMPACT_DATE.fullmatch(number_text(value)) for value in self.values):
                return True
            return bool(_DATE_NAME.fullmatch(self.name)) and 20_000 < self.low <= self.high < 80_000
        return _mostly(self.words_except(MISSING_MARKS), _DATE)


def summarise(batches: Iterable[Batch], names: Iterable[str]) -> dict[str, ColumnStats]:
    columns = {name: ColumnStats(name) for name in names}
    for batch in batches:
        for name, stats in columns.items():
            stats.update(batch.columns[name])
    return columns


def _mostly(words: Counter[str], pattern: re.Pattern[str]) -> bool:
    sample = words.most_common(MAX_LEVELS)
    return 2 * sum(count for word, count in sample if pattern.fullmatch(word)) > sum(count for _, count in sample)
