"""The solver for large problems: the method of multipliers on the pairs' norms, with preconditioned L-BFGS inside.

Given multipliers ζ₀, each length ‖v‖ is replaced by

    (1 − ε)(ζ·v − μ‖ζ − ζ₀‖²/2),        ζ = the projection of ζ₀ + v/μ on the unit ball

A round takes a few steps on that smooth objective, and then sets ζ₀ = ζ. At a fixed point the smoothing costs nothing.
The reserve ε leaves each pair some spare capacity, through which the certificate routes what is left of the gradient.
"""

from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Array
from saddlecast._solvers.lbfgs import LBFGS

from .certificate import class_groups, reroute
from .line_search import line_search
from .preconditioner import Preconditioner
from .problem import SEPARATED_LOSS, Iterate, StandardForm

# All are tuned.
_STEPS = 5  # Of L-BFGS, in a round.
_MEMORY = 20  # The steps that L-BFGS remembers.
_FIRST_SCALE = 0.5  # Of the preconditioner, until a step has measured it.
_EARLY_ROUNDS = 3  # In these the curvature is still changing fast.
_REFRESH = 8  # Rounds between changes of μ and of the preconditioner.
_RESERVE = 0.6  # The share of the tolerance that ε may cost.
_SINGLE_GAP = 1e-5  # Single precision serves down to this relative gap.
_SCREENING_ROUNDS = 4  # After these rounds a column is dropped
_LIVE_ATTACK = 0.6  # if no |ζ| in it is this large,
_MOST_KEPT = 0.75  # provided that at most this share of the columns is left.
_STIFFNESS = 3  # The penalty's curvature, relative to the data's.
_LEAST_IMBALANCE = 0.3  # Under this ratio of strain to slack, μ is halved,
_MOST_IMBALANCE = 30  # and over this one it is doubled,
_MOST_DOUBLINGS = 4  # as many times as this either way.
_ATTEMPTS = 10  # At a certificate, before rounding is taken to have stopped the progress.


def multiplier_iterates(problem: StandardForm, tol: float, budget: int) -> Iterator[tuple[Iterate, bool]]:
    """The iterate after each round, and whether it is worth certifying.

    Under a norm that sets coefficients to zero, a few rounds show which columns will stay there. The rest are solved
    for alone, and the rounds go on with all columns only if that solution's certificate fails.
    """
    method = MultiplierMethod(problem, tol)
    rounds = method.rounds()
    for point, ready in islice(rounds, _SCREENING_ROUNDS):
        yield point, ready
    keep = np.ones(problem.shape[1], dtype=bool)
    keep[: problem.attacked] = problem.lengths(point.attack).max(axis=0) > _LIVE_ATTACK
    if problem.norm.sparsifying and 0 < keep.mean() < _MOST_KEPT:
        yield method.solve_for(keep, budget), True
        rounds = method.rounds()
    yield from rounds


class MultiplierMethod:
    """The state between rounds: W, ζ₀, μ, ε and the precision of the passes."""

    def __init__(self, problem: StandardForm, tol: float) -> None:
        self._problem = problem
        self._tol = tol
        self._coefficients = self._start()
        self._multipliers = np.zeros((len(problem.first), problem.attacked))
        typical = 1.0 if problem.widths is None else problem.shares @ problem.widths
        self._smoothing = 1 / (_STIFFNESS * typical * (1 + problem.pool((typical * problem.radii) ** -2.0)))
        if problem.norm.sparsifying:
            self._smoothing /= max(problem.classes / 10, 1)
        self._round = 0
        self._doublings = 0
        self._reserve = 0.0
        self._single = True

    def rounds(self) -> Iterator[tuple[Iterate, bool]]:
        problem = self._problem
        generator = np.random.default_rng(0)
        memory = LBFGS(self._coefficients.size, _MEMORY)
        preconditioner = None
        scale = _FIRST_SCALE
        attempts = 0
        while attempts < _ATTEMPTS:
            point = self._evaluate(self._coefficients)
            if preconditioner is None or self._round in (1, _EARLY_ROUNDS) or self._round % _REFRESH == 0:
                preconditioner = Preconditioner(problem, point, self._stiffness(point), generator)
            if self._round < _EARLY_ROUNDS:
                memory.clear()
                scale = _FIRST_SCALE
            point, scale, stuck = self._descend(point, memory, preconditioner, scale)
            groups = class_groups(problem, point, self._tol)
            gradient = point.gradient.ravel()
            slack, strain = self._errors(point, groups)
            decrement = float(gradient @ preconditioner(gradient, scale)) / (2 * self._tol * point.value)
            within_tolerance = max(slack, 2**attempts * max(strain, decrement)) <= 1
            ready = within_tolerance or (stuck and not self._single)
            if ready:
                attempts += 1
            if stuck:
                memory.clear()
            separating = groups.any()  # Such a class has scores too large for single precision.
            if stuck or separating or max(slack, strain) * self._tol < _SINGLE_GAP:
                self._single = False
            self._update(point, strain / max(slack, 1))
            yield point, ready

    def solve_for(self, keep: NDArray[np.bool_], budget: int) -> Iterate:
        """Take rounds with the other columns held at zero, until a certificate is worth trying."""
        whole = self._problem
        attacked = keep[: self._problem.attacked]
        part = copy(self)
        part._problem = whole.select(keep)
        part._coefficients = self._coefficients[:, keep]
        part._multipliers = self._multipliers[:, attacked]
        part._smoothing = self._smoothing[attacked]
        for point, ready in part.rounds():
            if ready or part._problem.passes >= budget or point.value < SEPARATED_LOSS:
                break
        self._coefficients = np.zeros(whole.shape)
        self._coefficients[:, keep] = point.coefficients
        self._multipliers[:, attacked] = part._multipliers
        self._smoothing[attacked] = part._smoothing
        whole.passes = part._problem.passes
        self._round = part._round
        self._reserve = part._reserve
        self._single = part._single
        attack = (1 - self._reserve) * self._multipliers
        attack[:, attacked] = point.attack
        return point._replace(coefficients=self._coefficients, attack=attack)

    def _start(self) -> Array:
        """Zero, unless that is the norm's one kink: then a multiple of the class means."""
        problem = self._problem
        coefficients = np.zeros(problem.shape)
        if not problem.norm.sparsifying and problem.attacked:
            priors = np.bincount(problem.labels, problem.shares)[:, None]
            products, _ = problem.correlate(np.broadcast_to(priors, (problem.classes, len(problem.labels))))
            weights = problem.radii**-2.0
            coefficients[:, : problem.attacked] = -(products / priors)[:, : problem.attacked] * weights / weights.sum()
        return coefficients - coefficients.mean(axis=0)

    def _evaluate(self, coefficients: Array) -> Iterate:
        problem = self._problem
        kept = 1 - self._reserve
        differences = problem.differences(coefficients)
        attack = problem.norm.project(self._multipliers + differences / self._smoothing, 1.0)
        reaches = problem.pool(attack * differences - self._smoothing / 2 * (attack - self._multipliers) ** 2)
        return problem.evaluate(coefficients, kept * reaches, kept * attack, single=self._single)

    def _stiffness(self, point: Iterate) -> Array:
        problem = self._problem
        lengths = problem.lengths(self._multipliers + problem.differences(point.coefficients) / self._smoothing)
        across = 0.0 if problem.norm.sparsifying else 1 / np.maximum(lengths, 1)
        return point.capacities / self._smoothing * np.where(lengths < 1, 1.0, across)

    def _descend(
        self, point: Iterate, memory: LBFGS, preconditioner: Preconditioner, scale: float
    ) -> tuple[Iterate, float, bool]:
        """A round's steps. Returns the last point, the preconditioner's scale, and whether a step failed."""
        noise = 1e-6 if self._single else 1e-13
        for _ in range(_STEPS):
            step = -memory.solve(point.gradient.ravel(), partial(preconditioner, scale=scale))
            found = line_search(self._evaluate, point, step.reshape(point.gradient.shape), noise)
            if found is None:
                return point, scale, True
            step = (found.coefficients - point.coefficients).ravel()
            change = (found.gradient - point.gradient).ravel()
            if step @ change > 0:
                memory.update(step, change)
                scale = float(step @ change / (change @ preconditioner(change)))
            point = found
        return point, scale, False

    def _errors(self, point: Iterate, groups: NDArray[np.intp]) -> tuple[float, float]:
        """The slack Σ a(‖v‖* − ζ·v) over the tolerance, and the strain: the gradient over what a bound can absorb."""
        problem = self._problem
        allowed = self._tol * point.value
        differences = problem.differences(point.coefficients)
        slack = (point.capacities * (problem.lengths(differences) - problem.pool(point.attack * differences))).sum()
        _, strain = reroute(problem, point.gradient, point.attack, point.capacities, groups)
        penalised = problem.ridge > 0
        if penalised.any():
            squares = (point.gradient**2).sum(axis=0)[penalised]
            costs = squares / problem.ridge[penalised] / (2 * (1 - _RESERVE) * allowed)
            strain = max(min(strain, costs[: problem.attacked].sum()), costs[problem.attacked :].sum())
        return float(slack / allowed), strain

    def _update(self, point: Iterate, imbalance: float) -> None:
        """Move ζ₀, set ε to its share of the tolerance, and raise μ if the strain lags the slack, or else lower it."""
        problem = self._problem
        self._coefficients = point.coefficients
        self._multipliers = point.attack / (1 - self._reserve)
        self._round += 1
        reach = (point.capacities * problem.lengths(problem.differences(point.coefficients))).sum() / point.value
        wanted = min(_RESERVE * self._tol / max(reach, 0.05), 0.01)  # Without the floor, ε oscillates near W = 0.
        if not 0.8 * wanted < self._reserve < 1.2 * wanted:
            self._reserve = wanted
        if not problem.norm.sparsifying or self._round % _REFRESH:
            return
        if imbalance > _MOST_IMBALANCE and self._doublings < _MOST_DOUBLINGS:
            self._smoothing = self._smoothing * 2
            self._doublings += 1
        elif imbalance < _LEAST_IMBALANCE and self._doublings > -_MOST_DOUBLINGS:
            self._smoothing = self._smoothing / 2
            self._doublings -= 1
