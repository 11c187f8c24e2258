"""Notes on the columns that are left out, and on likely mistakes in those that are used."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

from saddlecast._core.phrases import listing

from .encoding import Categories, Role
from .roles import DATES, IDENTIFIERS, label_counts
from .statistics import ID_NAME, ColumnStats

_CODE_NAME = re.compile(r"(.*[\W_])?(zip|(zip|post)?code)", re.IGNORECASE)


def left_out_notes(left_out: dict[str, str], statistics: Mapping[str, ColumnStats]) -> Iterator[str]:
    """A note for each reason and remedy. `--keep` is advised only where it gives a number, or labels that recur."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, reason in left_out.items():
        stats, hint = statistics[name], ""
        if reason in (IDENTIFIERS, DATES) and (stats.is_numeric() or not stats.is_high_cardinality()):
            hint = " (--keep COLUMN uses one)"
        elif reason == DATES:
            hint = " (to use one, turn it into a number, such as days since the first)"
        elif reason == IDENTIFIERS and stats.may_be_amounts():
            hint = " (to use one as numbers, remove its unit)"
        groups.setdefault((reason, hint), []).append(name)
    return (f"Left out as {reason}: {listing(names)}{hint}." for (reason, hint), names in groups.items())


def quality_notes(
    statistics: Mapping[str, ColumnStats], columns: Sequence[Role], target: Role, kept: Collection[str]
) -> Iterator[str]:
    """A label spelt two ways, a subtotal, or codes used as quantities, unless the column was `kept` by name."""
    for role in (target, *columns):
        stats = statistics[role.name]
        if isinstance(role, Categories):
            yield from _label_notes(stats, role, is_target=role is target)
            if role.marks and role.name not in kept and stats.may_be_amounts():
                yield f"Column {role.name!r} is used as labels, such as {role.levels[0]!r}. For numbers, drop the unit."
        elif role is not target and role.name not in kept and stats.integral:
            if ID_NAME.fullmatch(role.name) or _CODE_NAME.fullmatch(role.name) or stats.has_long_codes():
                yield f"Column {role.name!r} is used as a quantity. If it holds codes, pass --category or --ignore."
            elif stats.low >= 36_526 and stats.high <= 51_501:  # The serial days of the years 2000 to 2040.
                yield f"Column {role.name!r} is used as a quantity. If it holds a spreadsheet's dates, --ignore it."


def _label_notes(stats: ColumnStats, role: Categories, *, is_target: bool) -> Iterator[str]:
    column = f"column {role.name!r}"
    counts = label_counts(stats, role.marks)
    first: dict[str, str] = {}
    for level in role.levels:
        if (other := first.setdefault(_label_key(level), level)) != level:
            yield f"In {column}, {other!r} and {level!r} are kept as different labels."
            break
    if sums := [level for level in role.levels if level.lower() in ("total", "subtotal", "grand total")]:
        yield f"Rows with {sums[0]!r} in {column} are used as data. --skip-row leaves one out."
    if merged := listing(label for label in stats.labels(role.marks) if label not in counts):
        ignored = f"In {column}, letter case, width and a last full stop are ignored"
        yield f"{ignored}, which joins {merged} to other labels. --category keeps them apart."
    if rare := listing(level for level in role.levels if counts[level] == 1):
        labels = f"Labels with only one row in {column}, each of which fits that row alone"
        yield f"{'Classes with only one row' if is_target else labels}: {rare}."


def _label_key(label: str) -> str:
    """A label without its case, accents and joining punctuation. Signs stay, since A+ is not A- and 1.5 is not 15."""
    plain = unicodedata.normalize("NFKD", label).casefold()
    return re.sub(r"[\s_'‘’\u0300-\u036f]|\.(?!\d)|[-–—](?=[^\W\d])", "", plain)
