"""SciPy's bounds and constraints, read into a box and into rows c(x) ≤ 0."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse.linalg import LinearOperator

from saddlecast._core.checks import Array, choice
from saddlecast.minimax._calls import require_finite
from saddlecast.minimax.sets import Box

from .domain import Domain
from .functions import Definition, Functions, Jacobian, Matrix

if TYPE_CHECKING:
    from torch import Tensor

ConstraintLike: TypeAlias = LinearConstraint | NonlinearConstraint | Mapping
ConstraintsLike: TypeAlias = ConstraintLike | Iterable[ConstraintLike] | None
BoundsLike: TypeAlias = Bounds | Box | Iterable[Sequence[float | None]] | None


class _Limited(NamedTuple):
    """A function and its two limits."""

    definition: Definition
    lower: ArrayLike
    upper: ArrayLike


class Constraint:
    """lower ≤ g(x) ≤ upper, as one row for each finite limit: g − upper ≤ 0 or lower − g ≤ 0. An equality has both."""

    def __init__(self, name: str, given: _Limited, domain: Domain, start: Array) -> None:
        self.functions = Functions(name, given.definition, domain, needs_matrix=True)
        size = self.functions.evaluate(start).values.size
        try:
            limits = Box(given.lower, given.upper)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The limits of {name} are not valid. {error}") from None
        if limits.lower.shape not in ((), (1,), (size,)):
            raise ValueError(f"{name} has {size} values, but its limits have shape {limits.lower.shape}.")
        signed = np.append(np.broadcast_to(limits.upper, size), -np.broadcast_to(limits.lower, size))
        finite = np.flatnonzero(np.isfinite(signed))
        self.entries = finite % size
        """The entry of g that each row limits."""
        self._signs = np.where(finite < size, 1.0, -1.0)
        self._limits = signed[finite]

    def rows(self, values: Array) -> Array:
        """c, from g."""
        return self._signs * values[self.entries] - self._limits

    def normals(self, jacobian: Jacobian | None) -> Matrix:
        """The Jacobian of c, from that of g."""
        if jacobian is None or isinstance(jacobian, LinearOperator):
            raise TypeError(f"{self.functions.name}'s Jacobian must be a matrix, dense or sparse.")
        if not sparse.issparse(jacobian):
            return self._signs[:, None] * jacobian[self.entries]
        rows = sparse.diags_array(self._signs) @ sparse.csr_array(jacobian)[self.entries]
        require_finite(f"{self.functions.name}'s Jacobian", rows.data)
        return rows

    def signed(self, multipliers: Array) -> Array:
        """The multipliers of g, from those of c: positive at an upper limit, and negative at a lower one."""
        return np.bincount(self.entries, self._signs * multipliers, self.functions.size).astype(float)

    def netted(self, multipliers: Array) -> Array:
        """The multipliers of c, less what cancels between the two limits of an entry."""
        return np.maximum(self._signs * self.signed(multipliers)[self.entries], 0.0)


def read_constraints(given: ConstraintsLike, domain: Domain, start: Array, tensor: "Tensor | None") -> list[Constraint]:
    """One constraint, or a sequence of them."""
    if given is None:
        return []
    if isinstance(given, Mapping | str) or not np.iterable(given):
        given = [given]
    named = {f"constraints[{index}]": each for index, each in enumerate(given)}
    return [Constraint(name, _read(name, each, start.size, tensor), domain, start) for name, each in named.items()]


def _read(name: str, given: ConstraintLike, variables: int, tensor: "Tensor | None") -> _Limited:
    if isinstance(given, Mapping):
        for key in given:
            choice(f"key of {name}:", key, ("type", "fun", "jac", "args"))
        kind = choice(f"type of {name}:", str(given.get("type")).lower(), ("eq", "ineq"))
        args = given.get("args", ())
        args = tuple(args) if np.iterable(args) else (args,)  # SciPy unpacks any sequence, an array too.
        if "fun" not in given:
            raise TypeError(f'{name} must be a function with its type, but it has no "fun".')
        definition = Definition(given["fun"], jac=given.get("jac"), args=args, tensor=tensor)
        return _Limited(definition, 0.0, 0.0 if kind == "eq" else np.inf)
    if not isinstance(given, LinearConstraint | NonlinearConstraint):
        raise TypeError(f"{name} must be a LinearConstraint, a NonlinearConstraint or a dict, not {given!r:.80}.")
    if np.any(given.keep_feasible):
        raise ValueError(f"{name} sets keep_feasible, but only bounds hold at every point tried. Use those.")
    if isinstance(given, NonlinearConstraint):
        # "2-point" is SciPy's default, so with tensors it does not turn autograd off.
        jac = None if given.jac == "2-point" else given.jac
        return _Limited(Definition(given.fun, jac=jac, tensor=tensor), given.lb, given.ub)
    matrix = sparse.csr_array(given.A) if sparse.issparse(given.A) else np.asarray(given.A)
    if matrix.shape[1] != variables:
        raise ValueError(f"{name} has a matrix with {matrix.shape[1]} columns, but x0 has {variables} entries.")
    return _Limited(Definition(lambda x: matrix @ x, jac=lambda x: matrix), given.lb, given.ub)


def read_bounds(bounds: BoundsLike, x: Array) -> Box:
    """The bounds, with one entry for each variable."""
    if bounds is None:
        box = Box(-np.inf, np.inf)
    elif isinstance(bounds, Box):
        box = bounds
    elif hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        box = Box(bounds.lb, bounds.ub)
    else:
        try:
            lower = [-np.inf if low is None else float(low) for low, _ in bounds]
            upper = [np.inf if high is None else float(high) for _, high in bounds]
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must hold one (low, high) pair for each variable, or be a Bounds or a Box, not {bounds!r:.80}."
            ) from None
        box = Box(lower, upper)
    if box.lower.shape not in ((), (1,), x.shape):
        raise ValueError(f"bounds covers {box.lower.size} variables, but x0 has {x.size}.")
    return Box(np.broadcast_to(box.lower, x.shape), box.upper)
