"""The rule for one column: how far a number may move, or which labels a category may take."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saddlecast._core.checks import Array, real
from saddlecast._core.phrases import suggestion

Label = str | int | float | bool

_KEYS = ("up", "down", "min", "max", "whole")
_SLACK = 1 + 1e-12  # 29% of 100 is 28.999999999999996, and must count as 29 whole steps.


class Amount(NamedTuple):
    """A distance in a column's own units, or in percent of the size of the cell."""

    size: float = 0.0
    percent: bool = False

    def at(self, values: Array) -> Array | float:
        """The distance for each of these cells."""
        return self.size / 100 * np.abs(values) if self.percent else self.size

    def describe(self, radius: float) -> str:
        size = _number(radius * self.size)
        return f"{size}%" if self.percent else size

    def to_json(self) -> float | str:
        return f"{self.size!r}".removesuffix(".0") + "%" if self.percent else self.size


@dataclass(frozen=True)
class Move:
    """A number may fall by `down` and rise by `up`, but not past `low` or `high`. One already past them may stay."""

    down: Amount
    up: Amount
    low: float = -math.inf
    high: float = math.inf
    whole: bool | None = None
    """Whether it moves in whole steps. None leaves that to the column: integers do."""

    def interval(self, values: Array, radius: Array | float = 1.0, *, integers: bool = False) -> tuple[Array, Array]:
        """The least and the greatest value that each cell can reach. NaN stays.

        `radius` may have an entry for each cell. `integers` says whether the column's type is an integer.
        """
        fall = radius * self.down.at(values)
        rise = radius * self.up.at(values)
        if self.is_whole(integers=integers):
            lower = np.ceil(np.maximum(values - fall * _SLACK, self.low))
            upper = np.floor(np.minimum(values + rise * _SLACK, self.high))
        else:
            lower = np.maximum(values - fall, self.low)
            upper = np.minimum(values + rise, self.high)
        return np.minimum(lower, values), np.maximum(upper, values)

    def is_whole(self, *, integers: bool) -> bool:
        """Whether a column, of integers or not, takes whole values only."""
        return integers if self.whole is None else self.whole

    def describe(self, radius: float) -> str:
        moves, limits = [], []
        for verb, amount, side, limit in ("rise", self.up, "above", self.high), ("fall", self.down, "below", self.low):
            if amount.size:
                moves.append(f"{verb} by up to {amount.describe(radius)}")
            if amount.size and math.isfinite(limit):
                limits.append(f"{side} {_number(limit)}")
        if not moves:
            return "cannot change"
        if self.up == self.down:
            moves = [f"rise or fall by up to {self.up.describe(radius)}"]
        clauses = [f"may {' or '.join(moves)}"]
        if self.whole:
            clauses.append("in whole numbers")
        if limits:
            clauses.append(f"but not {' or '.join(limits)}")
        return ", ".join(clauses)

    def to_json(self) -> dict[str, float | str]:
        amounts = {"up": self.up.to_json(), "down": self.down.to_json()}
        entries = {key: amount for key, amount in amounts.items() if amount} or {"up": 0.0}
        entries |= {key: limit for key, limit in (("min", self.low), ("max", self.high)) if math.isfinite(limit)}
        return entries if self.whole is None else entries | {"whole": self.whole}


@dataclass(frozen=True)
class Switch:
    """A category may keep its label, or take one of `labels`. None stands for every known label."""

    labels: tuple[Label, ...] | None

    def describe(self, radius: float) -> str:
        if self.labels is None:
            return "may be switched to any of its labels"
        return f"may be switched to {alternatives(self.labels)}"

    def to_json(self) -> str | list[Label]:
        return "any" if self.labels is None else list(self.labels)


def parse_rule(column: str | int, rule: object) -> Move | Switch:
    """The rule that a user wrote for a column."""
    name = f"column {column!r} of the threat"
    if isinstance(rule, Mapping):
        return _move(column, name, rule)
    if isinstance(rule, str) and rule.strip().casefold() == "any":
        return Switch(None)
    if isinstance(rule, Iterable) and not isinstance(rule, str):
        return Switch(parse_labels(f"The rule for {name}", rule))
    if isinstance(rule, numbers.Real) or (isinstance(rule, str) and rule.rstrip().endswith("%")):
        amount = _amount(f"The amount for {name}", rule)
        return Move(amount, amount)
    raise ValueError(
        f"The rule for {name} is {rule!r}. Give a number, a percentage such as '10%', a table of up, down, min and "
        "max, or for a category 'any' or a list of labels."
    )


def parse_labels(name: str, given: object) -> tuple[Label, ...]:
    """One label or several, as plain Python values without repeats."""
    listed: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    labels = [label.item() if isinstance(label, np.generic) else label for label in listed]
    if not labels or not all(isinstance(label, Label) and label == label for label in labels):
        raise ValueError(f"{name} must list one or more labels, not {given!r}.")
    return tuple(dict.fromkeys(labels))


def alternatives(labels: Iterable[object]) -> str:
    """'a', 'b' or 'c'."""
    *others, last = map(repr, labels)
    return f"{', '.join(others)} or {last}" if others else last


def in_lower_case(owner: str, entries: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The entries, with each of `keys` in lower case however it was typed."""
    lowered: dict[str, Any] = {}
    for typed, value in entries.items():
        key = str(typed).casefold() if str(typed).casefold() in keys else typed
        if key in lowered:
            raise ValueError(f"{owner} gives {key!r} twice.")
        lowered[key] = value
    return lowered


def _move(column: str | int, name: str, rule: Mapping[str, Any]) -> Move:
    rule = in_lower_case(f"The rule for {name}", rule, _KEYS)
    if unknown := [key for key in rule if key not in _KEYS]:
        hint = suggestion(unknown[0], _KEYS)
        if len(unknown) == len(rule):
            hint += f' In a file, a name with a dot needs quotes: "{column}.{unknown[0]}".'
        raise ValueError(f"The rule for {name} has the unknown key {unknown[0]!r}. {hint}")
    if "up" not in rule and "down" not in rule:
        raise ValueError(f"The rule for {name} needs 'up' or 'down'; 'min' and 'max' only limit those moves.")
    down, up = (_amount(f"{key!r} for {name}", rule.get(key, 0)) for key in ("down", "up"))
    low = real(f"'min' for {name}", rule["min"]) if rule.get("min", -math.inf) != -math.inf else -math.inf
    high = real(f"'max' for {name}", rule["max"]) if rule.get("max", math.inf) != math.inf else math.inf
    if low > high:
        raise ValueError(f"The rule for {name} has its min, {_number(low)}, above its max, {_number(high)}.")
    whole = rule.get("whole")
    if not isinstance(whole, bool | None):
        raise TypeError(f"'whole' for {name} must be true or false, not {whole!r}.")
    return Move(down, up, low, high, whole)


def _amount(name: str, given: object) -> Amount:
    size, percent = given, isinstance(given, str)
    if isinstance(given, str):
        try:
            size = float(given.rstrip()[:-1] if given.rstrip().endswith("%") else "")
        except ValueError:
            raise ValueError(f"{name} must be a number, or a percentage such as '10%', not {given!r}.") from None
    if (size := real(name, size)) < 0:
        raise ValueError(f"{name} is {given!r}, but an amount cannot be negative. 'up' and 'down' give its direction.")
    return Amount(size, percent and size > 0)


def _number(value: float) -> str:
    return f"{value:,.10g}"
