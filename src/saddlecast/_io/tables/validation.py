"""Checks each cell against its column's role, and applies `--missing`. Training and prediction share these rules."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from saddlecast._core.phrases import plural

from .cells import MISSING_NUMBER_MARKS
from .encoding import Categories, Numbers, Role
from .reader import Batch
from .sources.base import Mask

MISSING_POLICIES = ("error", "drop", "mean")


class Validator:
    """Refuses a word among numbers, and counts the rows that lack a value.

    A row that lacks a `required` column is dropped, and any other gap is filled. If there is a `refusal`, the first
    gap is an error instead, whose message ends with it. A gap that has an indicator is expected, and is not counted.
    """

    def __init__(
        self, table: str, roles: Sequence[Role], required: Sequence[Role], refusal: str | None, *, training: bool
    ) -> None:
        self._table = table
        self._roles = roles
        self._refusal = refusal
        self._training = training
        self._required = np.isin([role.name for role in roles], [role.name for role in required])[:, None]
        self._indicated = np.array([role.indicator for role in roles], dtype=bool)[:, None]
        self.counts = {"dropped": 0, "filled": 0}
        self._examples: dict[str, list[str]] = {"dropped": [], "filled": []}

    def check(self, batch: Batch) -> Mask:
        """Which rows to keep."""
        numeric = [role for role in self._roles if isinstance(role, Numbers)]
        unreadable = [batch.columns[role.name].has_word(other_than=MISSING_NUMBER_MARKS) for role in numeric]
        for role, row, word in _first_cells(batch, numeric, unreadable):
            hint = f"Correct the cell, or pass --skip-row {row}."
            if re.fullmatch(r"[-+]?[\d.,]*[.,]\d+", word):
                hint = "Correct the cell, or name the decimal mark with --decimal point or --decimal comma."
            if self._training:
                hint += " If the column is not meant as numbers, name it with --category or --ignore."
            raise ValueError(f"{self._table}, {_place(role, row)}: {word[:60]!r} is not a finite number. {hint}")
        missing = np.array([role.missing(batch.columns[role.name]) for role in self._roles])
        if self._refusal:
            for role, row, word in _first_cells(batch, self._roles, missing):
                hint, shown = self._refusal, f" ({word!r})" if word else ""
                if word and self._training and isinstance(role, Categories):
                    hint += f" If {word!r} is a label, name the column with --category."
                raise ValueError(f"{self._table}, {_place(role, row)}: the value is missing{shown}. {hint}")
        kept = np.asarray(~(missing & self._required).any(axis=0))
        for outcome, marked in (("dropped", missing & self._required), ("filled", missing & kept & ~self._indicated)):
            self.counts[outcome] += int(marked.any(axis=0).sum())
            self._examples[outcome] += [_place(role, row) for role, row, _ in _first_cells(batch, self._roles, marked)]
            del self._examples[outcome][3:]
        return kept

    def notes(self, **openings: str) -> Iterator[str]:
        """A sentence on the rows `dropped` and one on those `filled`, if there were any."""
        for outcome, opening in openings.items():
            if count := self.counts[outcome]:
                yield f"{opening}: {plural(count, 'row')} ({'; '.join(self._examples[outcome])}{'; …' * (count > 3)})."


def _first_cells(batch: Batch, roles: Sequence[Role], marked: Mask | list[Mask]) -> Iterator[tuple[Role, int, str]]:
    """The leftmost marked cell in each of the first three rows that have one: its column, row and word."""
    for index in np.flatnonzero(np.any(marked, axis=0))[:3]:
        role = next(role for role, flags in zip(roles, marked, strict=True) if flags[index])
        yield role, batch.rows[index], batch.columns[role.name].word(index)


def _place(role: Role, row: int) -> str:
    return f"row {row}, column {role.name!r}"
