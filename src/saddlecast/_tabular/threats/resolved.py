"""A threat checked against the raw columns of one table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from saddlecast._core.phrases import suggestion

from .rules import Label, Move, alternatives
from .threat import Threat, require_threat


@dataclass(frozen=True)
class ResolvedThreat:
    """The rules by the position of their column. `moves[j].interval(values, radius)` is what column j can reach."""

    threat: Threat
    moves: dict[int, Move]
    switches: dict[int, tuple[Any, ...]]
    """The labels that a category may take, as the table spells them. A cell may keep its own, and must at radius 0."""
    names: dict[int, str | int]
    """What the threat calls each of its columns."""

    @property
    def settled(self) -> Threat:
        """The threat, with every rule that keeps its column whole saying so."""
        rules = self.threat.columns
        for position, move in self.moves.items():
            if move.whole:
                rules[self.names[position]]["whole"] = True
        return self.threat.with_columns(rules)

    def sentences(self, radius: float = 1.0) -> list[str]:
        """Who attacks, unless all rows do; and then each rule in plain words, in its column's own units."""
        return self.threat._sentences(radius)


def resolve(
    threat: Threat, columns: Sequence[Hashable] | int, categories: Mapping[int, Sequence[Any]] | None = None
) -> ResolvedThreat:
    """Check a threat against a table.

    Args:
        threat: The threat.
        columns: The names of the columns, or their number if they have none.
        categories: The known labels of each column that is a category, by its position. The others hold numbers.
    """
    require_threat(threat)
    names = positions(threat, columns)
    moves, switches = {}, {}
    for position, column in names.items():
        rule, known = threat._rules[column], (categories or {}).get(position)
        if isinstance(rule, Move) and known is not None:
            raise ValueError(
                f"The threat moves {column!r} by an amount, but that column is a category. "
                "Give it 'any', or a list of the labels that it may take."
            )
        if isinstance(rule, Move):
            moves[position] = rule
        elif known is None:
            raise ValueError(
                f"The threat switches the labels of {column!r}, but that column holds numbers. "
                "Give it an amount, such as {'up': 1, 'max': 1}, or make the column a category."
            )
        elif rule.labels is None:
            switches[position] = tuple(known)
        else:
            switches[position] = tuple(_find(label, known, f"a label of {column!r}") for label in rule.labels)
    return ResolvedThreat(threat, moves, switches, names)


def positions(threat: Threat, columns: Sequence[Hashable] | int) -> dict[int, str | int]:
    """The columns that a threat names, by position. In files a position is written as text, so digits may be one."""
    count = columns if isinstance(columns, int) else len(columns)
    names = [] if isinstance(columns, int) else [str(name) for name in columns]
    named = {name: position for position, name in enumerate(names)}
    found: dict[int, str | int] = {}
    for column in threat._rules:
        if str(column) in named:
            position = named[str(column)]
            if len(named) < count and names.count(str(column)) > 1:
                raise ValueError(f"The threat names {column!r}, but the table has several columns of that name.")
        elif len(alike := [j for j, name in enumerate(names) if caseless(name) == caseless(column)]) == 1:
            position = alike[0]
        elif str(column).removeprefix("-").isdecimal() and -count <= int(column) < count:
            position = int(column) % count
        elif isinstance(column, int):
            raise ValueError(f"The threat has a rule for position {column}, but the table has only {count} columns.")
        elif names:
            raise ValueError(f"The threat names {column!r}, which is not a column. {suggestion(column, names)}")
        else:
            raise ValueError(
                f"The threat names {column!r}, but X has no column names. Pass a DataFrame, or positions below {count}."
            )
        if position in found:
            raise ValueError(f"The threat has two rules for one column: {found[position]!r} and {column!r}.")
        found[position] = column
    return found


def attacking_rows(attackers: Sequence[Label] | None, y: ArrayLike, classes: ArrayLike | None) -> NDArray[np.bool_]:
    """Which rows may change, from their true labels. `classes` lists the known labels, and is None for regression."""
    labels = np.ravel(y)
    if attackers is None:
        return np.ones(len(labels), dtype=bool)
    if classes is None:
        raise ValueError("The threat names attackers, but a regression has no classes. Leave out attackers.")
    known = np.asarray(classes).tolist()
    return pd.Series(labels, dtype=object).isin([_find(label, known, "a class") for label in attackers]).to_numpy()


def _find(label: Label, known: Sequence[Any], what: str) -> Any:
    """The known label that equals this one, or else is written the same: a file's 1 may be a table's '1'.

    Letter case counts only where it tells two known labels apart.
    """
    matches = [other for other in known if other == label] or [other for other in known if str(other) == str(label)]
    if not matches:
        matches = [other for other in known if caseless(other) == caseless(label)]
        if len(matches) > 1:
            raise ValueError(f"The threat names {label!r}, which could be {alternatives(matches)}. Spell it exactly.")
    if not matches:
        raise ValueError(f"The threat names {label!r}, which is not {what}. {suggestion(label, known)}")
    return matches[0]


def caseless(text: object) -> str:
    """A name or a label without its padding and its letter case."""
    return str(text).strip().casefold()
