"""The user's attack, checked against the table and the model, and turned into a `Region`."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._io.tables.encoding import Categories, Numbers
from saddlecast._norms import Norm
from saddlecast._tabular.threats import Move, ResolvedThreat, Switch, Threat, require_threat, resolve
from saddlecast._tabular.threats.region import Ball, Grid, Labels, Mask, Region, Rows
from saddlecast._tabular.threats.resolved import positions

from .forms import has_fractions
from .structure import Structure
from .subject import Subject

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_MOST_CODES = 256  # A column with more different whole numbers is taken for a quantity. Histogram boosting's limit.


def resolve_threat(threat: Threat, subject: Subject) -> ResolvedThreat:
    """Check a threat against a table and a model. Each `Move` of the result says whether it is whole."""
    require_threat(threat)
    table, structure = subject.table, subject.structure
    frame = pd.DataFrame(table)
    names = list(table.columns) if isinstance(table, pd.DataFrame) else table.shape[1]
    incomplete = structure.unlisted | structure.forgetful
    categories = {}
    for j, name in positions(threat, names).items():
        column, rule = frame.iloc[:, j], threat._rules[name]
        known = _spelt_as_in(column, structure.labels.get(j, []))
        is_flag = types.is_bool_dtype(column) and isinstance(rule, Move)
        if isinstance(rule, Switch) and rule.labels is None and known and j not in incomplete:
            categories[j] = known
        elif j in structure.labels or not (_holds_numbers(column) or is_flag):
            present = _labels_in(column[~_gaps(column, j, structure)])
            categories[j] = _distinct([*present, *known, *_recognised(subject, j, present)])
        elif isinstance(rule, Switch) and column.nunique() <= _MOST_CODES and not has_fractions(_values(column)):
            listed = [label for label in rule.labels or () if not isinstance(label, str)]
            categories[j] = _distinct([*_labels_in(column[~_gaps(column, j, structure)]), *listed])
    resolved = resolve(threat, names, categories)
    moves = {j: _settled(move, frame.iloc[:, j], structure.roles.get(j)) for j, move in resolved.moves.items()}
    return replace(resolved, moves=moves)


def unknown_labels(threat: ResolvedThreat, table: Rows, structure: Structure) -> list[str | int]:
    """The columns that may take "any" label, but for which the model's labels cannot be learnt."""
    frame = pd.DataFrame(table)
    used = frozenset().union(*(feature.columns for feature in structure.features))
    return [
        name
        for j, name in threat.names.items()
        if threat.threat._rules[name] == Switch(None)
        and j in used
        and (j not in structure.labels or j in structure.unlisted)
        and not types.is_bool_dtype(frame.iloc[:, j])
    ]


def threat_region(table: Rows, threat: ResolvedThreat, radius: float, attacking: Mask, structure: Structure) -> Region:
    """The box, and the labels, that each row can reach. Only the `attacking` rows may change."""
    frame = pd.DataFrame(table)
    columns = sorted([*threat.moves, *threat.switches])
    start, lower, upper = np.zeros((3, len(table), len(columns)))
    movable = np.zeros(start.shape, dtype=bool)
    grids, labels = {}, {}
    widened = {}
    for k, j in enumerate(columns):
        column = frame.iloc[:, j]
        may_change = attacking & ~_gaps(column, j, structure) & (radius > 0)
        if j in threat.switches:
            labels[k], start[:, k] = _coded(column, threat.switches[j])
            upper[:, k] = labels[k].allowed - 1
            has_choice = (labels[k].allowed > 1) | (start[:, k] >= labels[k].allowed)
            movable[:, k] = may_change & has_choice & (labels[k].allowed > 0)
            continue
        move = threat.moves[j]
        grids[k] = Grid(bool(move.whole), _precision(column))
        start[:, k] = _values(column)
        low, high = move.interval(np.where(np.isinf(start[:, k]), np.nan, start[:, k]), radius)
        lower[:, k], upper[:, k] = grids[k].ceil(low), grids[k].floor(high)
        movable[:, k] = may_change & (upper[:, k] > lower[:, k])
        widened[j] = _wider_type(column, grids[k], lower[movable[:, k], k], upper[movable[:, k], k])
    limit = threat.threat.max_changes
    return Region(
        table=_with_types(table, widened),
        columns=columns,
        start=start,
        lower=np.where(movable, lower, start),
        upper=np.where(movable, upper, start),
        movable=movable,
        grids=grids,
        labels=labels,
        max_changes=limit if limit is not None and limit < len(columns) else None,
    )


def ball_region(table: Rows, norm: Norm, radius: float, attacked: Mask, structure: Structure) -> Region:
    """A ball around each row, in those of the `attacked` columns that hold numbers. Integers may become fractions."""
    frame = pd.DataFrame(table)
    unlabelled = [j for j in np.flatnonzero(attacked).tolist() if j not in structure.labels]
    columns = [
        j for j in unlabelled if _holds_numbers(frame.iloc[:, j]) and (j in structure.roles or not structure.roles)
    ]
    if not columns:
        raise ValueError("X has no numeric column for a radius to move. To switch categories, give a threat.")
    units = np.array([column_unit(j, structure) for j in columns])
    start, lower, upper = np.zeros((3, len(table), len(columns)))
    movable = np.zeros(start.shape, dtype=bool)
    grids, widened = {}, {}
    for k, j in enumerate(columns):
        column = frame.iloc[:, j]
        grids[k] = Grid(precision=_precision(column))
        start[:, k] = _values(column)
        lower[:, k] = grids[k].ceil(start[:, k] - radius * units[k])
        upper[:, k] = grids[k].floor(start[:, k] + radius * units[k])
        movable[:, k] = (upper[:, k] > lower[:, k]) & ~_gaps(column, j, structure)
        widened[j] = _wider_type(column, grids[k], lower[:, k], upper[:, k])
    is_box = norm.name == "linf" or len(columns) == 1
    return Region(
        table=_with_types(table, widened),
        columns=columns,
        start=start,
        lower=np.where(movable, lower, start),
        upper=np.where(movable, upper, start),
        movable=movable,
        grids=grids,
        labels={},
        ball=None if is_box else Ball(norm, radius, units),
    )


def column_unit(column: int, structure: Structure) -> float:
    """What a radius counts as 1: what it did in `train`, for a model from there, and otherwise one unit."""
    role = structure.roles.get(column)
    return role.scale if isinstance(role, Numbers) else 1.0


def _recognised(subject: Subject, column: int, present: list[Hashable]) -> list[str]:
    """Those labels of a later encoder that, in the raw column, give other features than a word that no one knows."""
    if not isinstance(subject.table, pd.DataFrame) or not all(isinstance(label, str) for label in present):
        return []
    row = subject.table.iloc[:1].copy()
    is_category = isinstance(row.dtypes.iloc[column], pd.CategoricalDtype)

    def features(label: str) -> pd.DataFrame | None:
        row.isetitem(column, pd.Series([label], row.index, "category" if is_category else row.dtypes.iloc[column]))
        try:
            with warnings.catch_warnings(action="ignore"):
                made = subject.features(row)
        except (LookupError, TypeError, ValueError):
            return None
        return pd.DataFrame(made.toarray() if sparse.issparse(made) else made)

    later = _distinct(subject.structure.later_labels.get(column, []))
    absent = [label for label in later if isinstance(label, str) and label not in {*present, "nan", "None", "<NA>"}]
    unknown = features("\N{REPLACEMENT CHARACTER}") if absent else None
    return [label for label in absent if (made := features(label)) is not None and not made.equals(unknown)]


def _settled(move: Move, column: pd.Series, role: object) -> Move:
    """The rule, with `whole` decided, and a flag kept to 0 and 1."""
    if move.whole and has_fractions(_values(column)):
        raise ValueError(f"The threat keeps {column.name!r} whole, but that column holds fractions.")
    kind = types.infer_dtype(column)
    was_whole = getattr(role, "whole", False) and not has_fractions(_values(column))
    whole = move.is_whole(integers=kind in ("integer", "boolean") or was_whole)
    if kind == "boolean" and whole:
        return replace(move, low=max(move.low, 0), high=min(move.high, 1), whole=True)
    return replace(move, whole=whole)


def _gaps(column: pd.Series, position: int, structure: Structure) -> Mask:
    """Which cells are missing, by any code that the model has for it."""
    gaps = column.isna()
    if position in structure.gap_codes:
        gaps |= column.isin(structure.gap_codes[position])
    if isinstance(role := structure.roles.get(position), Categories):
        gaps |= column.astype(str).str.strip().str.lower().isin(role.marks)
    return gaps.to_numpy(bool)


def _coded(column: pd.Series, allowed: Sequence[Hashable]) -> tuple[Labels, Array]:
    """The allowed labels and then the column's others, in its own type where they fit it; and each cell's position."""
    values = _distinct([*allowed, *column.dropna().unique().tolist()])
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = column.cat.add_categories([label for label in values if label not in dtype.categories]).dtype
    elif types.is_numeric_dtype(dtype) and not _fit(values, dtype):
        dtype = pd.Series([*values, *column[column.isna()][:1]]).dtype
    codes = pd.Index(values, dtype=object).get_indexer(column.astype(object))
    return Labels(pd.Series(values, dtype=dtype), len(allowed)), np.where(codes < 0, np.nan, codes)


def _fit(values: list[Hashable], dtype: Any) -> bool:
    """Whether a type of numbers holds these values as they are."""
    try:
        return pd.Series(values, dtype=dtype).tolist() == values
    except (TypeError, ValueError, OverflowError):
        return False


def _wider_type(column: pd.Series, grid: Grid, lower: Array, upper: Array) -> str | None:
    """A type that holds every value in reach, if the column's own does not."""
    if column.dtype.kind == "f" or (column.dtype.kind == "b" and grid.whole):
        return None
    if column.dtype.kind == "O" or not grid.whole:
        return "float64"
    limits = np.iinfo(getattr(column.dtype, "numpy_dtype", column.dtype))
    if lower.min(initial=0) >= limits.min and upper.max(initial=0) < limits.max + 1:
        return None
    return "float64" if column.hasnans or max(-lower.min(), upper.max()) >= 2**63 else "int64"


def _with_types(table: Rows, widened: dict[int, str | None]) -> Rows:
    wider = {j: dtype for j, dtype in widened.items() if dtype is not None}
    if not wider:
        return table
    if isinstance(table, np.ndarray):
        return table.astype(np.result_type(table, *wider.values()))
    table = table.copy(deep=False)
    for j, dtype in wider.items():
        table.isetitem(j, _values(table.iloc[:, j]).astype(dtype))
    return table


def _precision(column: pd.Series) -> type[np.floating]:
    return np.dtype(getattr(column.dtype, "numpy_dtype", column.dtype)).type if column.dtype.kind == "f" else np.float64


def _holds_numbers(column: pd.Series) -> bool:
    return types.infer_dtype(column) in _NUMBERS


def _values(column: pd.Series) -> Array:
    return column.to_numpy(np.float64, na_value=np.nan)


def _distinct(labels: list[Hashable]) -> list[Hashable]:
    return list(dict.fromkeys(labels))


def _labels_in(column: pd.Series) -> list[Hashable]:
    if types.is_bool_dtype(column):
        return [False, True]
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return pd.Index(column.cat.categories if is_category else column.unique()).tolist()


def _spelt_as_in(column: pd.Series, known: Sequence[Hashable]) -> list[Hashable]:
    """A model's labels as the column would hold them. A model file has them as text, whatever the column does."""
    if not known:
        return []
    present = pd.Series(column.dropna().unique().tolist())
    if types.is_bool_dtype(present):
        return [False, True] if len(set(known)) > 1 else [str(known[0]) in ("True", "1", "1.0")]
    if len(present) and _holds_numbers(present):
        numbers = pd.to_numeric(pd.Series(known, dtype=object), errors="coerce")
        known = numbers.tolist() if numbers.notna().all() else known
    return _distinct(list(known))
