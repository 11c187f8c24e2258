"""What every population offers, and every model of a problem on one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.problem import Problem, criterion_of
from saddlecast._norms.attack import Attack
from saddlecast._solvers.sgd.rates import Rule

from .drift import Coordinates, DataTerms, DriftDiffusion, State, ideal_rate

MEASURES = ("adversarial_risk", "robust_accuracy", "risk", "accuracy", "sharpness")
Measurements = dict[str, Array]
EXACT = 1e-10  # The tolerance for work that should be good to working precision.
DIVERGENCE = 1e12  # An objective this many times its size at the start has diverged.


class States(NamedTuple):
    """Several `State`s, one to a row."""

    offsets: Array
    anchors: Array
    covariances: Array

    @classmethod
    def exact(cls, iterates: Array) -> "States":
        return cls(iterates, np.zeros(len(iterates)), np.empty((len(iterates), 0)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Population(ABC):
    """Vectors here have one entry for each coordinate. An intercept is the last coordinate."""

    dimension: float
    teacher: Array
    offset: Array  # The start is offset + anchor·teacher.
    anchor: float = 0.0
    signs: Array
    shares: Array  # The fraction of the d dimensions that each coordinate stands for.
    weights: Array  # Of the classes. Rows count as one class with mean zero.
    class_means: Array
    intercept: bool
    basis: Array | None = None  # The coordinates' directions as columns. None where they are the user's own.

    default_tolerance: ClassVar[float]  # Of a forecast.

    @property
    def size(self) -> int:
        return self.signs.size

    @property
    def columns(self) -> int:
        """The length of a sample. There are more coordinates than this where each class has its own weights."""
        return self.size

    @property
    def start(self) -> Array:
        return self.offset + self.anchor * self.teacher

    @property
    def diagonal(self) -> bool:
        """Whether C is kept as its diagonal, and not as a full matrix."""
        return True

    @cached_property
    def attacked(self) -> Array:
        return np.tile(np.append(np.ones(self.columns - 1), 0.0 if self.intercept else 1.0), self.size // self.columns)

    @cached_property
    def second_moments(self) -> Array:
        """E aⱼ² for each coordinate."""
        return self.weights @ (self.spectra + self.class_means**2)

    @property
    @abstractmethod
    def spectra(self) -> Array:
        """The diagonal of each class's covariance."""

    @abstractmethod
    def model(
        self, problem: Problem, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> "Model":
        """A problem on this population. `tolerance` is the relative error allowed."""

    @abstractmethod
    def sampler(self, problem: Problem, epoch: int = 0) -> Any:
        """For one run, a named tuple whose compiled method `draw(k, generator, x, scratch)` gives the next sample.

        With `epoch`, that many rows at a time are drawn without replacement.
        """

    def resolutions(self, goal: Array | None = None, levels: Sequence[int] = ()) -> Iterator[tuple[Self, Array | None]]:
        """Ever finer approximations, each with the goal in its own coordinates. The last is the population itself."""
        yield self, goal

    def as_covariance(self, diagonal: Array) -> Array:
        """A diagonal matrix, flattened like C."""
        return diagonal if self.diagonal else np.diag(diagonal).ravel()

    def variances(self, covariances: Array) -> Array:
        """The diagonal of each flattened matrix, unless they are diagonals already."""
        return covariances if covariances.shape[-1] == self.size else covariances[..., :: self.size + 1]

    def means(self, states: States) -> Array:
        return states.offsets + states.anchors[:, None] * self.teacher

    def squared_distances(self, states: States, point: Array | float, weights: Array | float = 1.0) -> Array:
        """E Σ weightsⱼ·(Xⱼ − pointⱼ)² in each state."""
        away = states.offsets + (states.anchors[:, None] * self.teacher - point)
        total = (away * away) @ (self.signs * weights)
        if states.covariances.size:
            total += self.variances(states.covariances) @ np.broadcast_to(weights, self.size)
        return np.maximum(total, 0)

    def squared_norms(self, states: States) -> Array:
        """E‖X‖² in each state, without the intercept."""
        return self.squared_distances(states, 0.0, self.attacked)

    def from_user(self, vector: Array, intercept: Any = 0.0) -> Array:
        rotated = vector if self.basis is None else vector @ self.basis
        return np.append(rotated, intercept) if self.intercept else np.array(rotated)

    def to_user(self, vector: Array) -> tuple[Array | None, Any]:
        """The weights, which d = ∞ does not have, and the intercept."""
        weights, intercept = (vector[:-1], float(vector[-1])) if self.intercept else (vector, 0.0)
        if self.dimension == np.inf:
            return None, intercept
        return weights.copy() if self.basis is None else self.basis @ weights, intercept


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A problem's loss, attack and ridge on a population."""

    problem: Problem
    population: Population
    batch_size: int
    goal: Array | None  # Where Polyak's rule aims. None is the teacher.
    tolerance: float
    # Whether a state's weights are independent, as in the recursion. The ODE leaves out their variance along the means.
    independent: bool = field(default=False, kw_only=True)

    exact_hessian: ClassVar[bool]

    @abstractmethod
    def data_terms(self, means: Array, variances: Array, reaches: Array, *, epochs: bool = False) -> DataTerms:
        """At independent normal weights of shape (outputs, columns), with a reach for each contrast."""

    @abstractmethod
    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        """The data's leading directions as rows, and the Hessian of the risk in them, for one output after another."""

    def evaluate(self, state: State) -> tuple[float, DriftDiffusion]:
        """The expected objective at a state, and the drift and the diffusion there."""
        population, attack, ridges = self.population, self.attack, self.problem.ridge * self.population.attacked
        mean = state.offset + state.anchor * population.teacher
        variances = population.variances(state.covariance) if state.covariance.size else 0 * mean
        by_output = mean.reshape(attack.outputs, -1), variances.reshape(attack.outputs, -1)
        reaches, gradients, curvatures = attack.linearised(*by_output)
        terms = self.data_terms(*by_output, reaches)
        weights = attack.contrasts.T * terms.slopes
        gradient = (terms.gradient + weights @ gradients).ravel() + ridges * mean
        curvature = (terms.curvature + attack.centring * np.abs(weights) @ curvatures).ravel() + ridges
        noise = terms.squares.ravel() / (population.dimension * self.batch_size)
        objective = terms.risk + 0.5 * float(ridges @ (mean * mean + variances))
        return objective, DriftDiffusion(gradient, curvature, noise, 2 * curvature * variances, terms.squared_slopes)

    @abstractmethod
    def measure(self, states: States) -> Measurements:
        """The `MEASURES` of each state. The sharpness is about the objective's largest curvature."""

    @abstractmethod
    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        """The objective's Hessian in the mean, or a matrix or a diagonal that differs from it in a few directions."""

    @property
    @abstractmethod
    def squared_target(self) -> float:
        """About the targets' mean square."""

    @property
    def compiled(self) -> Any:
        """A named tuple with a compiled `drift_diffusion(state, terms)`. None where array operations are as fast."""
        return None

    @property
    def costly(self) -> bool:
        """Whether an evaluation needs adaptive quadrature."""
        return not self.problem.loss._closed_form

    @property
    def leading_rank(self) -> int:
        """Tuned: more directions let a forecast skip more passes over the data, but each of its steps costs more."""
        return min(max(160 // self.attack.outputs, 2), 16, self.population.columns)

    @cached_property
    def attack(self) -> Attack:
        problem, budgets = self.problem, self.population.attacked[: self.population.columns] * self.problem.radius
        if problem.budgets is not None:
            budgets[: problem.budgets.size] *= problem.budgets
        return Attack(criterion_of(problem).norm, budgets, len(problem.classes) or 1)

    @cached_property
    def coordinates(self) -> Coordinates:
        population = self.population
        traces = (population.as_covariance(diagonal) for diagonal in (np.ones(population.size), population.attacked))
        goal = population.teacher if self.goal is None else self.goal
        return Coordinates(population.teacher, goal, population.signs, population.attacked, *traces)

    @cached_property
    def objective_scale(self) -> float:
        """The size of the objective at the start or at zero, whichever is larger."""
        offset, anchor = self.population.offset, self.population.anchor
        states = States(
            np.array([offset, 0 * offset]),
            np.array([anchor, 0.0]),
            np.zeros((2, self.population.size * self.population.diagonal)),
        )
        return float(np.abs(self.objectives(states)).max()) or 1.0

    @cached_property
    def typical_variances(self) -> Array:
        """For each weight, a variance such that all together would move the scores by about a target's size."""
        population, problem = self.population, self.problem
        scales = (
            population.second_moments
            + np.tile(self.attack.budgets**2, self.attack.outputs)
            + problem.ridge * population.attacked
        )
        return np.divide((self.squared_target or 1.0) / scales.size, scales, out=0 * scales, where=scales > 0)

    def empty_terms(self) -> DriftDiffusion:
        """Space for a compiled model's answer."""
        curvature, noise, decay = np.zeros((3, self.coordinates.trace.size))
        classes = len(self.population.spectra)
        return DriftDiffusion(np.zeros(self.population.size), curvature, noise, decay, np.zeros(classes))

    def objectives(self, states: States) -> Array:
        penalties = 0.5 * self.problem.ridge * self.population.squared_norms(states)
        return self.measure(states)["adversarial_risk"] + penalties

    def ideal_rates(self, rule: Rule, states: States) -> Array:
        each = map(State, *states)
        return np.array([ideal_rate(self.coordinates, int(rule), one, self.evaluate(one)[1]) for one in each])

    def _named(self, table: Array, prefix: str = "") -> Measurements:
        """One row for each of `MEASURES`, by name. The ridge joins the sharpness."""
        table[-1] += self.problem.ridge
        return {prefix + name: row for name, row in zip(MEASURES, table, strict=True)}


def leading_directions(times_moments: Callable[[Array], Array], rank: int, size: int) -> Array:
    """As rows, about the top eigenvectors of a matrix, by three rounds of subspace iteration with its products."""
    directions = np.random.default_rng(0).standard_normal((rank, size))
    for _ in range(3):
        directions = np.linalg.qr(times_moments(directions).T).Q.T
    return np.ascontiguousarray(directions)
