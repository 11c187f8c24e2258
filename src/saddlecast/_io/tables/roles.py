"""Decides from a column's statistics whether it is used as numbers, as categories, or not at all."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from saddlecast._core.phrases import listing

from .cells import MISSING_MARKS, MISSING_NUMBER_MARKS, folded
from .encoding import Categories, Numbers, Role, Task, class_values
from .statistics import MAX_LEVELS, ColumnStats

_MAX_INFERRED_CLASSES = 10  # Heuristic: digits and ratings are classes.
IDENTIFIERS, DATES = "identifiers or free text", "dates or times"


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """What the user has said about the columns, with their names spelt as in the header."""

    task: Task | None
    category: Sequence[str]
    keep: Sequence[str]
    scale: bool
    whole_units: bool
    """Whether a scale for whole numbers is at least 1, so that a ridge restrains a rare flag as it does a label."""

    def marks(self, column: str) -> frozenset[str]:
        """The words for a missing label. In a column that the user calls a category, NA is a label like any other."""
        return frozenset() if column in self.category else MISSING_MARKS


def target_role(table: str, stats: ColumnStats, options: ColumnOptions) -> tuple[Role, str]:
    """The target as numbers or as classes, and a sentence that says why."""
    if stats.is_empty():
        raise ValueError(f"The target {stats.name!r} has no values in {table}.")
    literal = stats.name in options.category
    task, reason = options.task or "classification", "as asked" if options.task else "since its values are labels"
    if options.task is None and not literal:
        task, reason = _infer_task(stats)
        reason = f"because {stats.name!r} {reason} (--task overrides this)"
    numeric, sentence = stats.is_numeric() and not literal, f"The task is {task}, {reason}."
    if task == "regression" and not numeric and not stats.count:
        raise ValueError(f"Regression needs numbers, but the target {stats.name!r} holds {listing(stats.words, 3)}.")
    if task == "regression" or (numeric and stats.words_except(MISSING_NUMBER_MARKS)):
        return _as_numbers(stats, scale=False), sentence  # A word among numeric classes is then found and named.
    if stats.is_high_cardinality():
        raise ValueError(
            f"The target {stats.name!r} has too many different values to be classes: "
            f"{listing([*stats.words, *stats.values], 3)}. Check --target and --task."
        )
    marks = MISSING_NUMBER_MARKS if numeric else options.marks(stats.name)
    return _as_categories(stats, marks, commonest_first=False), sentence


def feature_roles(columns: Iterable[ColumnStats], options: ColumnOptions) -> tuple[list[Role], dict[str, str]]:
    """The role of each column that is used, and why each of the others is not."""
    roles, left_out = [], {}
    for stats in columns:
        forced = stats.name in (*options.category, *options.keep)
        numeric = stats.name not in options.category and stats.is_numeric()
        if stats.has_long_codes() and stats.distinct > 1 and _is_one_number(stats):
            numeric = False  # They differ only in digits that a quantity would lose.
        if stats.is_empty():
            if not stats.name.startswith("unnamed column "):
                left_out[stats.name] = "empty"
        elif not forced and stats.is_date():
            left_out[stats.name] = DATES
        elif not forced and (stats.is_identifier() or (not numeric and stats.is_high_cardinality())):
            left_out[stats.name] = IDENTIFIERS
        else:
            roles.append(feature_role(stats, options, numeric=numeric))
    return roles, left_out


def feature_role(stats: ColumnStats, options: ColumnOptions, *, numeric: bool) -> Role:
    if not numeric:
        return _as_categories(stats, options.marks(stats.name))
    role = _as_numbers(stats, scale=options.scale)
    return replace(role, scale=max(role.scale, 1.0)) if options.whole_units and stats.integral else role


def is_constant(stats: ColumnStats, role: Role) -> bool:
    """Whether a column has one value, rounding errors aside."""
    return len(role.levels) < 2 if isinstance(role, Categories) else _is_one_number(stats)


def _is_one_number(stats: ColumnStats) -> bool:
    return stats.high - stats.low <= 4 * math.ulp(stats.high)


def is_complete(stats: ColumnStats, role: Role) -> bool:
    """Whether the role can use every cell."""
    return stats.rows == (stats.count if isinstance(role, Numbers) else sum(stats.labels(role.marks).values()))


def _as_numbers(stats: ColumnStats, *, scale: bool) -> Numbers:
    """The column as one feature, with mean 0 and standard deviation 1 if `scale`."""
    if stats.count and stats.low < stats.high and not 0 < stats.std < math.inf:
        raise ValueError(
            f"Column {stats.name!r} runs from {stats.low:g} to {stats.high:g}, and the squares of such numbers are "
            "beyond floating point. Change its unit."
        )
    mean = float(stats.mean)
    if scale and stats.low < stats.high:
        return Numbers(stats.name, mean, centre=mean, scale=stats.std, whole=stats.integral)
    return Numbers(stats.name, mean, whole=stats.integral)


def label_counts(stats: ColumnStats, marks: frozenset[str]) -> dict[str, int]:
    """Each label's rows. Spellings that are alike when `folded` are one label, spelt in the commonest way.

    They stay apart if nothing else tells the labels apart, or if there are no `marks`: the cells are then literal.
    """
    counts = stats.labels(marks)
    commonest = {folded(label): label for label in sorted(counts, key=counts.__getitem__)}
    if not marks or len(commonest) == 1:
        return counts
    merged = {label: 0 for label in counts if commonest[folded(label)] == label}
    for label, count in counts.items():
        merged[commonest[folded(label)]] += count
    return merged


def _as_categories(stats: ColumnStats, marks: frozenset[str], *, commonest_first: bool = True) -> Categories:
    """The column as labels. A feature is measured against its first level; classes are sorted as scikit-learn does."""
    if stats.distinct > MAX_LEVELS:
        raise ValueError(
            f"Column {stats.name!r} has over {MAX_LEVELS:,} different values: too many for categories. "
            "Turn them into numbers or into fewer labels, or --ignore the column."
        )
    counts = label_counts(stats, marks)
    levels, total = list(counts), sum(counts.values())
    if not commonest_first:
        levels = [levels[i] for i in class_values(levels).argsort()]
    elif levels:
        levels.insert(0, levels.pop(levels.index(max(levels, key=counts.__getitem__))))
    return Categories(stats.name, tuple(levels), tuple(counts[level] / total for level in levels), marks)


def _infer_task(stats: ColumnStats) -> tuple[Task, str]:
    """The task that a target column suggests, and why."""
    distinct = len(stats.values)
    if not stats.is_numeric():
        return "classification", "holds text"
    if distinct == 2:
        return "classification", "has two values"
    if stats.integral and distinct <= min(_MAX_INFERRED_CLASSES, stats.count / 3):
        return "classification", f"has only {distinct} values, all whole numbers"
    return "regression", f"holds {f'over {MAX_LEVELS:,}' if distinct > MAX_LEVELS else distinct} different numbers"
