"""Carries a threat over to a table: to the columns that are in use, and then to their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from saddlecast._core.phrases import listing
from saddlecast._io.storage import PathLike
from saddlecast._io.tables.encoding import Categories, Role, class_values
from saddlecast._io.tables.preparation import open_table
from saddlecast._io.tables.sources.base import Source
from saddlecast._io.tables.table import Table

from . import EncodedThreat, OneHot, Scaled, Threat, attacking_rows, encode
from .resolved import positions


@dataclass(frozen=True, kw_only=True)
class TrainingTable(Table):
    """A table, and what an attacker may do to it."""

    threat: Threat | None
    """Its rules for the columns in use, under their own names."""


def open_training_table(
    data: PathLike | pd.DataFrame, *, threat: Threat | None = None, **options: Any
) -> TrainingTable:
    """`open_table`, with the threat checked against the table's columns and classes."""
    table = open_table(data, whole_units=threat is not None, **options)
    if threat is None:
        return TrainingTable(**vars(table), threat=None)
    threat = spelt_as_in(table.source, threat, table.target.name)
    threat, idle_rules = _on_columns_in_use(threat, table.columns, table.target)
    table = replace(table, notes=(*table.notes, *idle_rules))
    return TrainingTable(**vars(table), threat=threat)


def spelt_as_in(source: Source, threat: Threat, target: str) -> Threat:
    """The threat with the header's own names. A position counts the columns other than the target."""
    others = [name for name in source.names if name != target]
    rules = {}
    for key, rule in threat.columns.items():
        if isinstance(key, int) or key.removeprefix("-").isdecimal():
            (position,) = positions(Threat({key: rule}), others)
            key = others[position]
        (name,) = source.find([key], "which the threat names")
        if name == target:
            raise ValueError(f"The threat names {key!r}, which is the target. An attacker changes only the inputs.")
        if name in rules:
            raise ValueError(f"The threat has two rules for the column {name!r}.")
        rules[name] = rule
    return threat.with_columns(rules)


def _on_columns_in_use(threat: Threat, columns: Sequence[Role], target: Role) -> tuple[Threat, list[str]]:
    """The rules that bear on the model, checked against its columns and classes; and a note on any others."""
    used = {column.name for column in columns}
    unused = [name for name in threat.columns if name not in used]
    if len(unused) == len(threat.columns):
        raise ValueError(f"The model would use none of the columns that the threat names: {listing(unused)}.")
    threat = threat.with_columns({name: rule for name, rule in threat.columns.items() if name in used})
    encode_threat(threat, columns)
    attacking_rows(threat.attackers, [], class_values(target.levels) if isinstance(target, Categories) else None)
    note = f"The threat's rules for {listing(unused)} have no effect, since the model does not use those columns."
    return threat, [note] if unused else []


def encode_threat(threat: Threat, columns: Sequence[Role]) -> EncodedThreat:
    """The threat as the estimators take it. No attack changes an indicator."""

    def encodings() -> Iterator[Scaled | OneHot]:
        for column in columns:
            if isinstance(column, Categories):
                yield OneHot(column.name, column.levels, drop_first=True)
            else:
                yield Scaled(column.name, column.centre, column.scale, integers=column.whole)
            if column.indicator:
                yield Scaled((column.name, "is missing"))

    return encode(threat, list(encodings()))
