"""Decides from a column's tally whether it holds numbers, categories, the target, or nothing that a model can use."""

import math
import re
from collections import Counter

from saddlecast._tables.cells import MISSING_MARKS, MISSING_NUMBER_MARKS
from saddlecast._tables.encoding import Categories, Numbers, Role, Task, class_values
from saddlecast._tables.survey import MAX_LEVELS, Tally

MAX_INFERRED_CLASSES = 10

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|[-+]\d\d:?\d*))?"
_DAY = (
    r"\d{4}([-/.])\d{1,2}\2\d{1,2}|\d{1,2}([-/.])\d{1,2}\3(\d\d|\d{4})"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}"
)
_DATE = re.compile(rf"({_DAY})([t ]{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
# Numbers in a form that is not read: $12, 12%, (12), 12-, or with the other decimal mark; and then 12 kg.
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£¥₹]? ?[-+]?[.,]?\d+([.,' ]\d{2,3})*([.,]\d*)?([eE][-+]?\d+)? ?[-%$€£¥₹)]?")
_MEASUREMENT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s]{1,6}")
_ROW_LABELS = re.compile(r"unnamed column 1|Unnamed: 0|__index_level_\d+__", re.IGNORECASE)
_ID = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|index|row|no\.|#)|.*[a-z]I[Dd]")
_CODE_NAME = re.compile(r"(.*[\W_])?(zip|(zip|post)?code)", re.IGNORECASE)
_DATE_NAME = re.compile(r"(.*[\W_])?date([\W_].*)?", re.IGNORECASE)


def holds_numbers(tally: Tally) -> bool:
    """Whether a column is meant as numbers, so that a word in it is a mistake to report and not a category."""
    words = tally.real_words(MISSING_NUMBER_MARKS)
    if not words:
        return tally.numbers > 0
    if _mostly(words, _DATE) and words.total() > tally.numbers:
        return False
    texts = tally.texts - (tally.words.total() - words.total())
    return (
        tally.numbers >= texts
        or len(tally.values) > len(words)
        or _mostly(words, _DRESSED_NUMBER)
        or (len(words) > 20 and _mostly(words, _MEASUREMENT))
    )


def is_blank(tally: Tally) -> bool:
    """Whether a column holds nothing but missing values."""
    return not tally.numbers and not tally.real_words(MISSING_MARKS)


def identifies_rows(tally: Tally) -> bool:
    """Whether a column names the rows, and so says nothing about a new one."""
    if _ROW_LABELS.fullmatch(tally.name):
        return True
    distinct = len(tally.values) + len(tally.words)
    if _ID.fullmatch(tally.name) and tally.whole and (tally.overflowed or distinct > 0.9 * tally.rows):
        return True
    if not holds_numbers(tally):
        return too_varied(tally)
    n = tally.rows
    counts_up = tally.whole and tally.numbers == n >= 20 and tally.low in (0, 1) and tally.high - tally.low == n - 1
    return counts_up and math.isclose(tally.deviation**2, (n * n - 1) / 12)


def too_varied(tally: Tally) -> bool:
    """Whether a column has too many different cells for them to be categories or classes."""
    return tally.overflowed or len(tally.values) + len(tally.words) > max(10, tally.rows / 2)


def holds_dates(tally: Tally) -> bool:
    """Whether a column holds dates or times, as text or as a spreadsheet's count of days."""
    if holds_numbers(tally):
        return bool(_DATE_NAME.fullmatch(tally.name)) and 20_000 < tally.low <= tally.high < 80_000
    return _mostly(tally.real_words(MISSING_MARKS), _DATE)


def is_constant(tally: Tally, role: Role) -> bool:
    """Whether a column has one value, rounding errors aside."""
    if isinstance(role, Categories):
        return len(role.levels) < 2
    return tally.high - tally.low <= 4 * math.ulp(tally.high)


def looks_like_codes(tally: Tally) -> bool:
    """Whether a numeric column is named as if its numbers were labels."""
    return tally.whole and bool(_ID.fullmatch(tally.name) or _CODE_NAME.fullmatch(tally.name))


def looks_like_days(tally: Tally) -> bool:
    """Whether a numeric column could be a spreadsheet's count of days, for dates from 2000 to 2040."""
    return tally.whole and tally.low >= 36_526 and tally.high <= 51_501


def as_numbers(tally: Tally, *, scale: bool) -> Numbers:
    """The column as one feature, with mean 0 and standard deviation 1 if `scale`."""
    if tally.numbers and tally.low < tally.high and not 0 < tally.deviation < math.inf:
        raise ValueError(
            f"Column {tally.name!r} runs from {tally.low:g} to {tally.high:g}, and the squares of such numbers are "
            "beyond floating point. Change its unit."
        )
    if scale and tally.low < tally.high:
        return Numbers(tally.name, tally.mean, tally.mean, tally.deviation)
    return Numbers(tally.name, tally.mean)


def label_counts(tally: Tally, marks: frozenset[str]) -> dict[str, int]:
    """Each label's rows. Spellings that differ only in case are one label, spelt in the commonest way.

    They stay apart if nothing else tells the labels apart, or if there are no `marks`: the cells are then literal.
    """
    counts = tally.labels(marks)
    commonest = {label.casefold(): label for label in sorted(counts, key=counts.__getitem__)}
    if not marks or len(commonest) == 1:
        return counts
    merged = {label: 0 for label in counts if commonest[label.casefold()] == label}
    for label, count in counts.items():
        merged[commonest[label.casefold()]] += count
    return merged


def as_categories(tally: Tally, marks: frozenset[str], *, commonest_first: bool = True) -> Categories:
    """The column as labels. A feature is measured against its first level; classes are sorted as scikit-learn does."""
    if tally.overflowed:
        raise ValueError(f"Column {tally.name!r} has over {MAX_LEVELS:,} different values: too many for categories.")
    counts = label_counts(tally, marks)
    levels, total = list(counts), sum(counts.values())
    if not commonest_first:
        levels = [levels[i] for i in class_values(levels).argsort()]
    elif levels:
        levels.insert(0, levels.pop(levels.index(max(levels, key=counts.__getitem__))))
    return Categories(tally.name, tuple(levels), tuple(counts[level] / total for level in levels), marks)


def infer_task(tally: Tally) -> tuple[Task, str]:
    """The task that a target column suggests, and why."""
    distinct = len(tally.values)
    if not holds_numbers(tally):
        return "classification", "holds text"
    if distinct == 2:
        return "classification", "has two values"
    if tally.whole and distinct <= min(MAX_INFERRED_CLASSES, tally.numbers / 3):
        return "classification", f"has only {distinct} values, all whole numbers"
    return "regression", f"holds {f'over {MAX_LEVELS:,}' if distinct > MAX_LEVELS else distinct} different numbers"


def _mostly(words: Counter[str], pattern: re.Pattern[str]) -> bool:
    sample = words.most_common(MAX_LEVELS)
    return 2 * sum(count for word, count in sample if pattern.fullmatch(word)) > sum(count for _, count in sample)
