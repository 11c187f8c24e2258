"""One of the user's vector functions: checked, counted, and differentiated in whichever way the user allows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from saddlecast._core.checks import Array, choice, require_memory
from saddlecast.minimax._autograd import Pullback, taking_arrays, traced
from saddlecast.minimax._calls import CountedFunction, NotFiniteError, checked_gradient, real_array, require_finite

from .differences import FiniteDifferences, complex_step
from .domain import Domain
from .noisy_differences import NoisyDifferences

if TYPE_CHECKING:
    from torch import Tensor

Function = Callable[..., object]
Matrix: TypeAlias = Array | sparse.sparray
Jacobian: TypeAlias = Matrix | LinearOperator

MAX_DENSIFIED = 1_000_000  # A sparse Jacobian with no more entries is cheaper to treat as dense. Tuned.
# Autograd takes one backward pass for each row of a Jacobian. Past these sizes, products alone cost less. Tuned.
_MAX_AUTOGRAD_ROWS = 100
_MAX_AUTOGRAD_COLUMNS = 500


class BudgetExhaustedError(Exception):
    """The next evaluation would be one more than the user allowed."""


@dataclass(frozen=True)
class Definition:
    """A vector function and its derivatives, as the user gave them."""

    fun: Function
    jac: Function | bool | str | None = None
    vjp: Function | None = None
    args: tuple = ()
    tensor: "Tensor | None" = None
    """If the functions take tensors, one of the precision and on the device that they expect."""

    def checked(self) -> "Definition":
        """The same, with `jac=False` as None and a lone argument in a tuple."""
        jac = None if self.jac is False or self.jac is np.False_ else self.jac
        if self.vjp is not None and not callable(self.vjp):
            raise TypeError(f"vjp must be a function of x and the weights, not {self.vjp!r}.")
        if self.vjp is not None and jac is not None:
            raise ValueError("Give jac or vjp, not both.")
        if isinstance(jac, str):
            choice("jac", jac, ("2-point", "3-point", "cs"))
        elif not (jac is None or jac is True or callable(jac)):
            raise TypeError(f"jac must be a function, True, None or the name of a difference scheme, not {jac!r:.80}.")
        if jac == "cs" and self.tensor is not None:
            raise ValueError('x0 is a tensor, so autograd gives exact derivatives; leave out jac="cs".')
        return replace(self, jac=jac, args=self.args if isinstance(self.args, tuple) else (self.args,))


class Output(NamedTuple):
    """What a call gave. With `jac=True` the Jacobian has come along, as yet unchecked, and with autograd a pullback."""

    values: Array
    attachment: object = None


class Derivative(NamedTuple):
    """A Jacobian J, as the product y ↦ Jᵀy and perhaps as a matrix, with the errors of its entries if it has any."""

    vjp: Callable[[Array], Array]
    matrix: Jacobian | None = None
    errors: Array | None = None


class Functions:
    """The functions of the maximum, or those of one constraint. No point outside the box is ever passed to them."""

    def __init__(self, name: str, definition: Definition, domain: Domain, *, needs_matrix: bool = False) -> None:
        definition = definition.checked()
        self.name = name
        self._needs_matrix = needs_matrix
        self._autograd = definition.tensor is not None and definition.jac is None and definition.vjp is None
        if definition.tensor is not None and callable(definition.fun):
            definition = self._on_arrays(definition, definition.tensor)
        self._definition = definition
        self._fun = CountedFunction(name, definition.fun, definition.args)

        given = self._autograd or definition.vjp is not None
        self.differenced = not given and definition.jac in (None, "2-point", "3-point")
        self.differences = FiniteDifferences(lambda x: self.evaluate(x).values, domain)
        self.noisy_differences = NoisyDifferences(lambda x: self.evaluate(x).values, domain)
        self.size = 0
        self.derivatives = 0
        self.budget = np.inf
        self.noise = np.zeros(0)
        """The standard deviation of each value's error, once that has been found to be more than rounding."""
        self.constant: Array | None = None
        """The values, for as long as every point has given the same ones."""
        self.saw_minus_infinity = False
        """Whether some point gave minus infinity for every function."""

    def _on_arrays(self, given: Definition, tensor: "Tensor") -> Definition:
        return replace(
            given,
            fun=traced(self.name, given.fun, tensor) if self._autograd else taking_arrays(given.fun, tensor, 1),
            jac=taking_arrays(given.jac, tensor, 1) if callable(given.jac) else given.jac,
            vjp=given.vjp and taking_arrays(given.vjp, tensor, 2),
        )

    @property
    def evaluations(self) -> int:
        return self._fun.calls

    def evaluate(self, x: Array) -> Output:
        returned = self._call(x)
        attachment = None
        if self._definition.jac is True or self._autograd:
            if not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError(f"With jac=True, {self.name} must return a pair: the values and the Jacobian.")
            returned, attachment = returned
        if self._definition.jac is True:
            self.derivatives += 1
        return Output(self._checked_values(returned), attachment)

    def _checked_values(self, returned: object) -> Array:
        name = self.name
        values = np.atleast_1d(real_array(name, returned))
        if values.ndim != 1 or values.size == 0:
            raise ValueError(f"{name} must return a vector with one value for each case, not shape {values.shape}.")
        if not self.size:
            self.size = values.size
            self.noise = np.zeros(values.size)
            self.constant = values
        elif self.constant is not None and not np.array_equal(values, self.constant):
            self.constant = None
        if values.size != self.size:
            raise ValueError(
                f"{name} returned {self.size} values at first and {values.size} later; keep to one number."
            )
        if not np.isfinite(values).all():
            self.saw_minus_infinity |= bool(values.max() == -np.inf)
            raise NotFiniteError(f"{name}'s value number {np.argmin(np.isfinite(values))}")
        return values

    def differentiate(self, x: Array, output: Output) -> Derivative:
        """The derivatives at x, where `evaluate` gave this output."""
        jac, args = self._definition.jac, self._definition.args
        if (vjp := self._definition.vjp) is not None:
            return Derivative(self._cached("vjp", lambda y: vjp(x.copy(), y, *args), x))
        if self._autograd:
            return self._by_autograd(x, cast(Pullback, output.attachment))
        if jac is True:
            return self._from_jacobian(x, output.attachment)
        self.derivatives += 1
        if callable(jac):
            return self._from_jacobian(x, jac(x.copy(), *args))

        size = 32 * self.size * x.size  # Four float64 matrices at a time.
        require_memory(f"{self.name}'s Jacobian by finite differences", size, "Give its derivatives.")
        if not self.differenced:
            return self._from_jacobian(x, complex_step(self._call, x))
        if self.noise.any():
            return self._from_jacobian(x, *self.noisy_differences.jacobian(x, output.values, self.noise))
        return self._from_jacobian(x, *self.differences.jacobian(x, output.values))

    def _by_autograd(self, x: Array, pullback: Pullback) -> Derivative:
        small = self.size <= _MAX_AUTOGRAD_ROWS and x.size <= _MAX_AUTOGRAD_COLUMNS
        if not (small or self._needs_matrix):
            return Derivative(self._cached(f"{self.name}'s gradient", pullback, x))
        self.derivatives += 1
        return self._from_jacobian(x, [pullback(np.eye(1, self.size, row)[0]) for row in range(self.size)])

    def _from_jacobian(self, x: Array, given: object, errors: Array | None = None) -> Derivative:
        name = f"{self.name}'s Jacobian"
        shape = (self.size, x.size)
        jacobian: Jacobian = (
            given if sparse.issparse(given) or isinstance(given, LinearOperator) else real_array("jac", given)
        )
        if sparse.issparse(jacobian) and self.size * x.size <= MAX_DENSIFIED:
            jacobian = real_array("jac", sparse.csr_array(jacobian).toarray())
        if jacobian.ndim < 2 and 1 in shape and jacobian.size == self.size * x.size:
            jacobian = jacobian.reshape(shape)
        if jacobian.shape != shape:
            raise ValueError(
                f"{name} has shape {jacobian.shape}; it needs a row for each function and a column for each "
                f"variable, {shape}."
            )
        if isinstance(jacobian, np.ndarray):
            return Derivative(lambda y: y @ jacobian, require_finite(name, jacobian), errors)
        return Derivative(self._cached(name, lambda y: jacobian.T @ y, x), jacobian)

    def _call(self, x: np.ndarray) -> object:
        if self.evaluations >= self.budget:
            raise BudgetExhaustedError
        return self._fun(x)

    def _cached(self, name: str, product: Callable[[Array], object], x: Array) -> Callable[[Array], Array]:
        """The product y ↦ Jᵀy, checked and counted. The latest one is cached."""
        latest_multipliers = latest_product = np.zeros(0)

        def vjp(multipliers: Array) -> Array:
            nonlocal latest_multipliers, latest_product
            if not np.array_equal(multipliers, latest_multipliers):
                self.derivatives += 1
                latest_product = checked_gradient(name, product(multipliers.copy()), "x0", x)
                latest_multipliers = multipliers
            return latest_product

        return vjp
