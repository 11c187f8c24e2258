"""The whole problem, min over x in a box of max F(x) where c(x) ≤ 0, as one vector of rows."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from saddlecast._core.checks import Array, finite_array
from saddlecast.minimax._autograd import without_tensors
from saddlecast.minimax._calls import NotFiniteError

from .constraints import BoundsLike, ConstraintsLike, read_bounds, read_constraints
from .domain import Domain
from .functions import MAX_DENSIFIED, Definition, Functions, Jacobian, Matrix
from .points import Evaluation, Linearisation


class FiniteMaximum:
    """The functions and then the constraints. The multipliers are in that order too: y on the simplex, then λ ≥ 0."""

    def __init__(
        self, definition: Definition, x0: ArrayLike, *, bounds: BoundsLike = None, constraints: ConstraintsLike = ()
    ) -> None:
        x = np.atleast_1d(finite_array("x0", without_tensors(x0), ndim=(0, 1)))
        self.box = read_bounds(bounds, x)
        self.start = self.box.project(x)
        self.domain = Domain(self.box, origin=np.zeros_like(x))
        self.functions = Functions("fun", definition, self.domain)
        try:
            with np.errstate(all="ignore"):
                self.constraints = read_constraints(constraints, self.domain, self.start, definition.tensor)
        except NotFiniteError as error:
            raise ValueError(f"{error} is not finite at x0; start from a point where it is.") from None
        self.sources = [self.functions, *(each.functions for each in self.constraints)]
        """Each of the user's vector functions."""
        self.differenced = any(source.differenced for source in self.sources)
        self._generator = np.random.default_rng(0)

    @property
    def noise(self) -> Array:
        """The standard deviation of each row's error, or zero where there is only rounding."""
        return np.concatenate(
            [self.functions.noise, *(each.functions.noise[each.entries] for each in self.constraints)]
        )

    def evaluate(self, x: Array) -> Evaluation:
        outputs = [source.evaluate(x) for source in self.sources]
        rows = [each.rows(output.values) for each, output in zip(self.constraints, outputs[1:], strict=True)]
        return Evaluation(x, np.concatenate([outputs[0].values, *rows]), self.functions.size, outputs)

    def linearise(self, trial: Evaluation) -> Linearisation:
        """Add the derivatives to the latest evaluation."""
        x, cases = trial.x, trial.cases
        derivatives = [each.differentiate(x, output) for each, output in zip(self.sources, trial.outputs, strict=True)]
        own = derivatives[0]
        normals = self.normals([each.matrix for each in derivatives[1:]])
        jacobian = own.matrix if isinstance(own.matrix, np.ndarray) else None
        if jacobian is not None and normals.shape[0]:
            # The functions' own matrix shows how much memory the user can spare.
            if sparse.issparse(normals) and normals.shape[0] * x.size <= max(MAX_DENSIFIED, 4 * jacobian.size):
                normals = sparse.csr_array(normals).toarray()
            jacobian = None if sparse.issparse(normals) else np.vstack([jacobian, normals])

        def vjp(multipliers: Array) -> Array:
            return own.vjp(multipliers[:cases]) + multipliers[cases:] @ normals

        def gradient_error(multipliers: Array) -> Array:
            pairs = zip(self.by_source(multipliers), derivatives, strict=True)
            return sum((np.abs(y) @ each.errors for y, each in pairs if each.errors is not None), np.zeros(x.size))

        return Linearisation(x, trial.values, cases, trial.outputs, vjp, jacobian, normals, gradient_error)

    def at(self, x: Array) -> Linearisation:
        return self.linearise(self.evaluate(x))

    def normals(self, jacobians: list[Jacobian | None]) -> Matrix:
        """The Jacobian of c, from that of each constraint."""
        blocks = [each.normals(jacobian) for each, jacobian in zip(self.constraints, jacobians, strict=True)]
        if any(map(sparse.issparse, blocks)):
            return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
        return np.vstack(blocks) if blocks else np.zeros((0, self.start.size))

    def by_source(self, multipliers: Array) -> list[Array]:
        """The multipliers of the values that each of the user's functions returns."""
        y, *rest = self._split(multipliers)
        return [y, *(each.signed(part) for each, part in zip(self.constraints, rest, strict=True))]

    def netted(self, multipliers: Array) -> Array:
        """The multipliers, less what cancels between the two limits of a constraint."""
        y, *rest = self._split(multipliers)
        return np.concatenate([y, *(each.netted(part) for each, part in zip(self.constraints, rest, strict=True))])

    def random_step(self, x: Array, lengths: Array) -> Array:
        """A random step of about these lengths, turned away from any bound that it would cross."""
        step = lengths * self._generator.uniform(0.5, 1, x.size) * self._generator.choice([-1, 1], x.size)
        return np.where(self.box.project(x + step) == x + step, step, -step)

    def _split(self, rows: Array) -> list[Array]:
        return np.split(rows, np.cumsum([self.functions.size, *(each.entries.size for each in self.constraints)])[:-1])
