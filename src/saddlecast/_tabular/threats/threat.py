"""A threat as the user states it: in Python, in a TOML file, or in a model file."""

import numbers
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pandas as pd

from saddlecast._core.checks import count
from saddlecast._core.phrases import plural, suggestion
from saddlecast._io.storage import PathLike, check_version

from .rules import Label, Move, Switch, alternatives, in_lower_case, parse_labels, parse_rule

_VERSION = 2
_KEYS = ("attackers", "columns", "max_changes", "version")


class Threat:
    """What an attacker may do to the rows of a table, in each column's own units.

    All of the named columns move at once, and the others stay fixed. Wherever a threat is used, `radius` scales every
    amount, and is 1 unless given.

    Args:
        columns: A rule for each column, by name, or by position for arrays. A number, or a percentage of the cell such
            as `"10%"`, is how far it may move both ways. A dictionary gives `up` and `down` apart, and may limit the
            move by `min` and `max`; a cell that is already outside them may stay. A column of integers stays whole,
            and `whole`, true or false, overrules the column's type. For a category, `"any"` allows every label that
            the model knows, and a list names the labels that it may be switched to. A missing cell stays missing.
        attackers: The true classes whose rows may change. By default all rows may.
        max_changes: The most cells of one row that may change. By default all that have a rule.

    Examples:
        >>> threat = Threat({"income": {"up": "10%", "max": 900}, "age": 2, "home": "any"}, attackers=["bad"])
        >>> print(threat)
        Only rows of the class 'bad' may change.
        income may rise by up to 10%, but not above 900.
        age may rise or fall by up to 2.
        home may be switched to any of its labels.
    """

    def __init__(
        self,
        columns: Mapping[Any, Any],
        attackers: Iterable[Label] | Label | None = None,
        *,
        max_changes: int | None = None,
    ) -> None:
        if not isinstance(columns, Mapping | pd.Series):
            raise TypeError(
                f"A threat's columns must map each column to its rule, as in {{'age': 2}}, not {columns!r}."
            )
        if len(columns) == 0:
            raise ValueError("A threat needs a rule for at least one column.")
        self._rules: dict[str | int, Move | Switch] = {
            _key(column): parse_rule(column, rule) for column, rule in columns.items()
        }
        self._attackers = None if attackers is None else parse_labels("A threat's attackers", attackers)
        self._max_changes = None if max_changes is None else count("max_changes", max_changes)

    @property
    def columns(self) -> dict[str | int, Any]:
        """Each column's rule, as a dictionary for a number, and as `"any"` or a list for a category."""
        return {column: rule.to_json() for column, rule in self._rules.items()}

    @property
    def attackers(self) -> list[Label] | None:
        """The classes whose rows may change, or None for all."""
        return None if self._attackers is None else list(self._attackers)

    @property
    def max_changes(self) -> int | None:
        """The most cells of one row that may change, or None for all that have a rule."""
        return self._max_changes

    def with_columns(self, columns: Mapping[Any, Any]) -> Self:
        """The same attackers and `max_changes`, with other rules."""
        return type(self)(columns, self._attackers, max_changes=self._max_changes)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a TOML file that holds a table `columns`, and perhaps `attackers` and `max_changes` above it."""
        try:
            content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid TOML in UTF-8: {error}.") from None
        content = in_lower_case(str(path), content, _KEYS)
        check_version(path, "threat", content.get("version", _VERSION), _VERSION)
        try:
            return cls.from_json(content)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """The threat that `to_json` described."""
        if not isinstance(content, Mapping) or not isinstance(content.get("columns"), Mapping):
            raise ValueError("A threat needs a table [columns], with a rule for each column that may change.")
        if unknown := [key for key in content if key not in _KEYS]:
            raise ValueError(f"A threat has no key {unknown[0]!r}. {suggestion(unknown[0], _KEYS)}")
        for name, rule in content["columns"].items():
            key = name.casefold()
            if key not in content and (key == "max_changes" or (key == "attackers" and isinstance(rule, list))):
                raise ValueError(f"{key} must stand above [columns], or it is read as the name of a column.")
        return cls(content["columns"], content.get("attackers"), max_changes=content.get("max_changes"))

    def to_json(self) -> dict[str, Any]:
        """A dictionary of plain values, laid out as the TOML file is."""
        limit = {} if self._max_changes is None else {"max_changes": self._max_changes}
        columns = {str(column): rule for column, rule in self.columns.items()}
        return {"attackers": self.attackers, **limit, "columns": columns}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Threat) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(frozenset(map(str, self._rules)))

    def __repr__(self) -> str:
        options = {"attackers": self.attackers, "max_changes": self._max_changes}
        given = "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
        return f"Threat({self.columns!r}{given})"

    def __str__(self) -> str:
        return "\n".join(self._sentences(1.0))

    def _sentences(self, radius: float) -> list[str]:
        who = [f"Only rows of the class {alternatives(self._attackers)} may change."] if self._attackers else []
        if self._max_changes is not None:
            who.append(f"At most {plural(self._max_changes, 'cell')} of a row may change.")
        names = [column if isinstance(column, str) else f"Column {column}" for column in self._rules]
        return who + [
            f"{name} {rule.describe(radius)}." for name, rule in zip(names, self._rules.values(), strict=True)
        ]


def require_threat(threat: object) -> None:
    """Refuse anything but a `Threat`."""
    if not isinstance(threat, Threat):
        raise TypeError(f"threat must be a saddlecast.Threat, not {threat!r}. Threat.load(path) reads a file.")


def refuse_norm(norm: str | None, exempt: object = None) -> None:
    """Refuse the settings of a norm's attack that contradict a threat. None stands for one that was not given."""
    if norm not in (None, "linf"):
        raise ValueError(
            f"A threat gives each column its own range, so it cannot be combined with the norm {norm!r}. "
            "Leave out the norm, or the threat."
        )
    if exempt is not None:
        raise ValueError("A threat already fixes every column that it does not name, so leave out exempt.")


def _key(column: object) -> str | int:
    if isinstance(column, bool) or not isinstance(column, str | numbers.Integral):
        raise TypeError(f"A threat's columns are names or positions, not {column!r}.")
    return str(column) if isinstance(column, str) else int(column)
