"""Properties in VNN-LIB 1.0: which inputs X_i, with which outputs Y_j, are unsafe.

Numbers are kept as exact fractions until they are needed.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, NoReturn

from saddlecast._io.storage import PathLike

MOST_NESTING = 50
MOST_CASES = 10_000
_MOST_BITS = 10_000  # Of a numerator or a denominator.
_LARGEST = Fraction(10) ** 38
_TOKEN = re.compile(r"[()]|[^\s()]+")
_NUMBER = re.compile(r"[+-]?([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?")
_VARIABLE = re.compile(r"[XY]_(0|[1-9][0-9]{0,8})")
_IGNORED_COMMANDS = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_CONSTANT = ""

Sum = dict[str, Fraction]  # The factor of each variable, and under `_CONSTANT` the constant.


@dataclass(frozen=True)
class Condition:
    """Σ factor·value[index] + offset ≤ 0, or < 0 if it is strict. The values are all inputs, or all outputs."""

    on_input: bool
    factors: tuple[tuple[int, Fraction], ...]
    offset: Fraction
    strict: bool

    def holds(self, values: Sequence[float]) -> bool:
        """Whether it holds exactly."""
        total = sum(factor * Fraction(values[index]) for index, factor in self.factors) + self.offset
        return total < 0 if self.strict else total <= 0


Case = tuple[Condition, ...]


class UnsafeSet(NamedTuple):
    """The inputs of a box whose outputs meet all the conditions of any one case."""

    lower: list[float]
    upper: list[float]
    cases: list[Case]


class Property(NamedTuple):
    """The numbers of inputs and outputs, and the sets that no input should be in."""

    inputs: int
    outputs: int
    unsafe: list[UnsafeSet]


class _Expression(NamedTuple):
    """A word, or else a list in brackets, and the line on which it starts."""

    line: int
    word: str | None
    items: list["_Expression"]


def read_property(path: PathLike) -> Property:
    """Read a VNN-LIB file.

    Raises:
        ValueError: If it is malformed, or says something other than bounds on single inputs and linear conditions on
            the outputs, joined by `and` and `or`.
    """
    try:
        return _Reader().read(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not a VNN-LIB file in UTF-8 text. If it is compressed, unpack it.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _fail(where: _Expression, problem: str) -> NoReturn:
    raise ValueError(f"line {where.line} {problem}.")


def _expressions(text: str) -> list[_Expression]:
    open_lists = [_Expression(0, None, [])]
    for number, line in enumerate(text.split("\n"), start=1):
        for token in _TOKEN.findall(line.partition(";")[0]):
            expression = _Expression(number, None if token == "(" else token, [])
            if token == ")":
                if len(open_lists) == 1:
                    _fail(expression, "closes a bracket that was not opened")
                open_lists.pop()
                continue
            open_lists[-1].items.append(expression)
            if token == "(":
                if len(open_lists) > MOST_NESTING:
                    _fail(expression, f"nests brackets more than {MOST_NESTING} deep")
                open_lists.append(expression)
    if len(open_lists) > 1:
        _fail(open_lists[1], "opens a bracket that is never closed")
    return open_lists[0].items


def _call(expression: _Expression, kind: str) -> tuple[str, list[_Expression]]:
    """The name and the arguments of (name argument …)."""
    if not expression.items or expression.items[0].word is None:
        _fail(expression, f"has {expression.word or '(…)'!r:.40} where {kind} should be")
    return expression.items[0].word, expression.items[1:]


class _Reader:
    def __init__(self) -> None:
        self._declared: set[str] = set()

    def read(self, text: str) -> Property:
        assertions = []
        for command in _expressions(text):
            name, arguments = _call(command, "a command")
            if name == "declare-const":
                self._declare(command, [argument.word for argument in arguments])
            elif name == "assert":
                if len(arguments) != 1:
                    _fail(command, "must assert one formula")
                assertions.append(self._formula(arguments[0]))
            elif name not in _IGNORED_COMMANDS:
                _fail(command, f"has the command {name!r:.40}, which is not supported")
        inputs, outputs = self._count("X", "inputs"), self._count("Y", "outputs")
        shared = [condition for cases in assertions if len(cases) == 1 for condition in cases[0]]
        alternatives = _all_of([cases for cases in assertions if len(cases) > 1])
        return Property(inputs, outputs, _unsafe_sets(shared, alternatives, inputs))

    def _declare(self, command: _Expression, words: list[str | None]) -> None:
        if len(words) != 2 or words[1] != "Real" or words[0] is None or not _VARIABLE.fullmatch(words[0]):
            _fail(command, "must declare an input or an output, as in (declare-const X_0 Real)")
        if words[0] in self._declared:
            _fail(command, f"declares {words[0]} again")
        self._declared.add(words[0])

    def _count(self, letter: str, kind: str) -> int:
        count = sum(name.startswith(letter) for name in self._declared)
        for index in range(max(1, count)):
            if f"{letter}_{index}" not in self._declared:
                raise ValueError(f"{letter}_{index} is not declared. The {kind} must be numbered from 0 without gaps.")
        return count

    def _formula(self, expression: _Expression) -> list[Case]:
        """The formula as cases, of which one must hold."""
        name, arguments = _call(expression, "a formula")
        if name in ("and", "or") and arguments:
            parts = [self._formula(argument) for argument in arguments]
            if name == "and":
                return _all_of(parts)
            _limit_cases(sum(map(len, parts)))
            return list(itertools.chain(*parts))
        if name not in ("<=", ">=", "<", ">", "=") or len(arguments) != 2:
            _fail(expression, f"has {name!r:.40} with {len(arguments)} arguments, which is not supported")
        left, right = map(self._sum, arguments)
        below = [_total([left, _scaled(right, -1)])] if name[0] in "<=" else []
        above = [_total([right, _scaled(left, -1)])] if name[0] in ">=" else []
        return [tuple(_condition(expression, side, strict=name in "<>") for side in below + above)]

    def _sum(self, expression: _Expression) -> Sum:
        word = expression.word
        if word is not None:
            if word in self._declared:
                return {word: Fraction(1)}
            if not _NUMBER.fullmatch(word):
                _fail(expression, f"has {word!r:.40}, which is neither a number nor a declared variable")
            return _checked(expression, {_CONSTANT: Fraction(word)})
        name, arguments = _call(expression, "a number")
        if name not in ("+", "-", "*", "/") or len(arguments) < (1 if name in "+-" else 2):
            _fail(expression, f"has {name!r:.40} with {len(arguments)} arguments, which is not supported")
        result, *rest = map(self._sum, arguments)
        if name == "+":
            return _checked(expression, _total([result, *rest]))
        if name == "-":
            return _checked(expression, _total([result, _scaled(_total(rest), -1)]) if rest else _scaled(result, -1))
        for other in rest:
            if name == "*" and set(other) != {_CONSTANT}:
                result, other = other, result
            if set(other) != {_CONSTANT} or (name == "/" and not other[_CONSTANT]):
                _fail(expression, "is not linear, or divides by zero")
            result = _checked(expression, _scaled(result, other[_CONSTANT] if name == "*" else 1 / other[_CONSTANT]))
        return result


def _scaled(terms: Sum, factor: Fraction | int) -> Sum:
    return {name: factor * value for name, value in terms.items()}


def _total(sums: Iterable[Sum]) -> Sum:
    total: Sum = {}
    for name, value in itertools.chain(*(terms.items() for terms in sums)):
        total[name] = total.get(name, 0) + value
    return total


def _checked(where: _Expression, terms: Sum) -> Sum:
    if any(abs(value) > _LARGEST or value.denominator.bit_length() > _MOST_BITS for value in terms.values()):
        _fail(where, "has a number that is above 1e38 in size, or has thousands of digits")
    return terms


def _condition(where: _Expression, terms: Sum, *, strict: bool) -> Condition:
    variables = {name: factor for name, factor in terms.items() if name != _CONSTANT and factor}
    on_input = any(name.startswith("X") for name in variables)
    if on_input and len(variables) > 1:
        _fail(where, "relates an input to another variable. Only bounds on single inputs are supported")
    if any(abs(factor) < 1 / _LARGEST for factor in variables.values()):
        _fail(where, "has a factor that is below 1e-38 in size")
    factors = tuple((int(name[2:]), factor) for name, factor in variables.items())
    return Condition(on_input, factors, terms.get(_CONSTANT, Fraction(0)), strict)


def _limit_cases(count: int) -> None:
    if count > MOST_CASES:
        raise ValueError(f"the formulas multiply out to more than {MOST_CASES:,} cases.")


def _all_of(formulas: list[list[Case]]) -> list[Case]:
    _limit_cases(math.prod(map(len, formulas)))
    return [tuple(itertools.chain(*cases)) for cases in itertools.product(*formulas)]


def _unsafe_sets(shared: list[Condition], alternatives: list[Case], inputs: int) -> list[UnsafeSet]:
    """Gather the cases that have one box."""
    on_outputs = tuple(condition for condition in shared if not condition.on_input)
    by_box: dict[Case, list[Case]] = {}
    for case in alternatives:
        conditions = on_outputs + tuple(condition for condition in case if not condition.on_input)
        if not conditions:
            raise ValueError("nothing is asserted about the outputs, in at least one case. Is the file cut short?")
        by_box.setdefault(tuple(condition for condition in case if condition.on_input), []).append(conditions)

    common = _narrowed([-math.inf] * inputs, [math.inf] * inputs, shared)
    sets = [UnsafeSet(*_narrowed(*common, limits), cases) for limits, cases in by_box.items()]
    for unsafe in sets:
        for index, (lower, upper) in enumerate(zip(unsafe.lower, unsafe.upper, strict=True)):
            if max(abs(lower), abs(upper)) > _LARGEST:
                raise ValueError(f"X_{index} needs both a lower and an upper bound.")
    if not (possible := [unsafe for unsafe in sets if not any(_empty_sides(unsafe))]):
        raise ValueError(f"no value of {next(_empty_sides(sets[0]))} lies within its bounds. Are they swapped?")
    return possible


def _empty_sides(unsafe: UnsafeSet) -> Iterator[str]:
    sides = enumerate(zip(unsafe.lower, unsafe.upper, strict=True))
    return (f"X_{index}" for index, (lower, upper) in sides if lower > upper)


def _narrowed(
    lower: list[float], upper: list[float], conditions: Iterable[Condition]
) -> tuple[list[float], list[float]]:
    """A box within another, in float64. The allowance for rounding the input covers what that conversion moves."""
    lower, upper = lower.copy(), upper.copy()
    for condition in conditions:
        if condition.on_input:
            ((index, factor),) = condition.factors
            limit = float(-condition.offset / factor)
            if condition.strict:
                limit = math.nextafter(limit, -math.inf if factor > 0 else math.inf)
            if factor > 0:
                upper[index] = min(upper[index], limit)
            else:
                lower[index] = max(lower[index], limit)
    return lower, upper
