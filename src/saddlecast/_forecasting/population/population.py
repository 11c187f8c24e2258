"""What every population offers, and every model of a criterion on one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from saddlecast._core.checks import Array
from saddlecast._forecasting.problem.criterion import Criterion
from saddlecast._kernels.jit import aligned
from saddlecast._norms.attack import Attack
from saddlecast._solvers.sgd.rates import Rule
from saddlecast._solvers.sgd.rows import Sampler

from .drift import CompiledModel, Coordinates, DataTerms, DriftDiffusion, State, ideal_rate, squared_distances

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
        """1 for each coordinate, or 0 for an intercept."""
        attacked = np.ones(self.size)
        if self.intercept:
            attacked[self.columns - 1 :: self.columns] = 0.0
        return attacked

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
        self, criterion: Criterion, batch_size: int = 1, goal: Array | None = None, tolerance: float = EXACT
    ) -> "Model":
        """Training on this population. `tolerance` is the relative error allowed."""

    @abstractmethod
    def sampler(self, criterion: Criterion, epoch: int = 0) -> Sampler:
        """The samples of one run. With `epoch`, that many rows at a time are drawn without replacement."""

    def resolutions(self, goal: Array | None = None, levels: Sequence[int] = ()) -> Iterator[tuple[Self, Array | None]]:
        """Ever finer approximations, each with the goal in its own coordinates. The last is the population itself."""
        yield self, goal

    def part(self, index: int, parts: int) -> Self:
        """Every `parts`-th row from `index` on, in the same coordinates. A distribution has no parts."""
        return self

    def as_covariance(self, diagonal: Array) -> Array:
        """A diagonal matrix, flattened like C."""
        return diagonal if self.diagonal else np.diag(diagonal).ravel()

    def variances(self, covariances: Array) -> Array:
        """The diagonal of each flattened matrix, unless they are diagonals already."""
        return covariances if covariances.shape[-1] == self.size else covariances[..., :: self.size + 1]

    def means(self, states: States) -> Array:
        return states.offsets + states.anchors[:, None] * self.teacher

    def squared_distances(self, states: States, point: Array, weights: Array | None = None) -> Array:
        """E Σ weightsⱼ·(Xⱼ − pointⱼ)² in each state. The weights are 1 by default."""
        weights = np.ones(self.size) if weights is None else weights
        offsets = np.ascontiguousarray(states.offsets)
        anchors = np.ascontiguousarray(states.anchors)
        total = squared_distances(offsets, anchors, self.teacher, point, self.signs * weights)
        if states.covariances.size:
            total += self.variances(states.covariances) @ weights
        return np.maximum(total, 0)

    def squared_norms(self, states: States) -> Array:
        """E‖X‖² in each state, without the intercept."""
        return self.squared_distances(states, np.zeros(self.size), self.attacked)

    def from_user(self, vector: Array, intercept: float | Array = 0.0) -> Array:
        rotated = vector if self.basis is None else vector @ self.basis
        return np.append(rotated, intercept) if self.intercept else np.array(rotated)

    def to_user(self, vector: Array) -> tuple[Array | None, float | Array]:
        """The weights, which d = ∞ does not have, and the intercept. Under softmax each class has a column."""
        if self.dimension == np.inf:
            return None, 0.0
        weights, intercept = self.each_to_user(vector)
        return weights.T, intercept if intercept.ndim else float(intercept)

    def each_to_user(self, vectors: Array) -> tuple[Array, Array]:
        """The same for vectors along the last axis. Under softmax the classes get an axis before it."""
        weights = vectors[..., :-1] if self.intercept else vectors
        intercepts = vectors[..., -1].copy() if self.intercept else np.zeros(vectors.shape[:-1])
        return weights.copy() if self.basis is None else weights @ self.basis.T, intercepts


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A criterion on a population.

    `measure`, `objectives` and `attack` judge weights, at the criterion's radius. `evaluate`, `data_terms` and
    `training_attack` are what training sees: the training radius, and the loss with its clean share.
    """

    criterion: Criterion
    population: Population
    batch_size: int
    goal: Array | None  # Where Polyak's rule aims. None is the teacher.
    tolerance: float
    # Whether a state's weights are independent, as in the recursion. The ODE leaves out their variance along the means.
    independent: bool = field(default=False, kw_only=True)

    exact_hessian: ClassVar[bool]

    @abstractmethod
    def data_terms(self, means: Array, variances: Array, reaches: Array) -> DataTerms:
        """At independent normal weights of shape (outputs, columns), with a reach for each contrast."""

    def leading_hessian(self, terms: DataTerms) -> tuple[Array, Array]:
        """The data's leading directions as rows, and the Hessian of the risk in them, for one output after another."""
        raise NotImplementedError("Only the recursion needs it, and that is for Gaussian data.")

    def evaluate(self, state: State, radius: float | None = None) -> tuple[float, DriftDiffusion]:
        """The expected training objective at a state, and the drift and the diffusion there.

        `radius` is the training radius of the moment. None is the final one.
        """
        population = self.population
        attack = self.training_attack if radius is None else self.attack_at(radius)
        ridges = self.criterion.ridge * population.attacked
        mean = state.offset + state.anchor * population.teacher
        variances = population.variances(state.covariance) if state.covariance.size else np.zeros(mean.size)
        by_output = mean.reshape(attack.outputs, -1), variances.reshape(attack.outputs, -1)
        reach = attack.linearised(*by_output)
        terms = self.data_terms(*by_output, reach.reaches)
        weights = self.attack.contrasts.T * terms.slopes
        gradient = (terms.gradient + weights @ reach.gradients).ravel() + ridges * mean
        curvature = (terms.curvature + attack.centring * np.abs(weights) @ reach.curvatures).ravel() + ridges
        noise = terms.squares.ravel() / (population.dimension * self.batch_size)
        objective = terms.risk + 0.5 * float(ridges @ (mean * mean + variances))
        return objective, DriftDiffusion(gradient, curvature, noise, 2 * curvature * variances, terms.squared_slopes)

    @abstractmethod
    def measure(self, states: States) -> Measurements:
        """The `MEASURES` of each state. The sharpness is about the training objective's largest curvature."""

    @abstractmethod
    def hessian(self, state: State, terms: DriftDiffusion) -> Array:
        """The objective's Hessian in the mean, or a matrix or a diagonal that differs from it in a few directions."""

    @property
    @abstractmethod
    def squared_target(self) -> float:
        """About the targets' mean square."""

    @property
    def compiled(self) -> CompiledModel | None:
        """`evaluate` for kernels. None where array operations are as fast."""
        return None

    @property
    def costly(self) -> bool:
        """Whether an evaluation needs adaptive quadrature."""
        return not self.criterion.loss._closed_form

    @property
    def leading_rank(self) -> int:
        """Tuned: more directions let a forecast skip more passes over the data, but each of its steps costs more."""
        return min(max(160 // self.criterion.outputs, 2), 16, self.population.columns)

    @cached_property
    def attack(self) -> Attack:
        return self.attack_at(self.criterion.radius)

    @cached_property
    def training_attack(self) -> Attack:
        """At the final training radius."""
        return self.attack_at(self.criterion.training_radius.final)

    @cached_property
    def unit_attack(self) -> Attack:
        """At the radius 1. Every reach is in proportion to the radius."""
        return self.attack_at(1.0)

    def attack_at(self, radius: float) -> Attack:
        criterion = self.criterion
        budgets = radius * self.population.attacked[: self.population.columns]
        if criterion.budgets is not None:
            budgets[: criterion.budgets.size] *= criterion.budgets
        return Attack(criterion.norm, budgets, criterion.outputs)

    @cached_property
    def coordinates(self) -> Coordinates:
        population = self.population
        return Coordinates(
            teacher=population.teacher,
            goal=population.teacher if self.goal is None else self.goal,
            signs=population.signs,
            attacked=population.attacked,
            trace=population.as_covariance(np.ones(population.size)),
            attacked_trace=population.as_covariance(population.attacked),
        )

    @cached_property
    def objective_scale(self) -> float:
        """The size of the objective at the start or at zero, whichever is larger."""
        population = self.population
        start_and_zero = States(
            offsets=np.array([population.offset, np.zeros(population.size)]),
            anchors=np.array([population.anchor, 0.0]),
            covariances=np.empty((2, 0)),
        )
        return float(np.abs(self.objectives(start_and_zero)).max()) or 1.0

    @cached_property
    def typical_variances(self) -> Array:
        """For each weight, a variance such that all together would move the scores by about a target's size."""
        population = self.population
        squared_budgets = np.tile(self.training_attack.budgets**2, self.criterion.outputs)
        scales = population.second_moments + squared_budgets + self.criterion.ridge * population.attacked
        return np.divide((self.squared_target or 1.0) / scales.size, scales, out=0 * scales, where=scales > 0)

    def empty_terms(self) -> DriftDiffusion:
        """Space for a compiled model's answer."""
        gradient = aligned(np.zeros(self.population.size))
        curvature, noise, decay = aligned(np.zeros((3, self.coordinates.trace.size)))
        return DriftDiffusion(gradient, curvature, noise, decay, np.zeros(len(self.population.spectra)))

    def objectives(self, states: States, clean_share: float = 0.0) -> Array:
        """The adversarial risk plus the ridge term. A share of that risk can be the clean one."""
        measured = self.measure(states)
        risks = measured["adversarial_risk"]
        if clean_share:
            risks = clean_share * measured["risk"] + (1 - clean_share) * risks
        return risks + 0.5 * self.criterion.ridge * self.population.squared_norms(states)

    def ideal_rates(self, rule: Rule, states: States) -> Array:
        each = map(State, *states)
        return np.array([ideal_rate(self.coordinates, int(rule), one, self.evaluate(one)[1]) for one in each])

    def _named(self, table: Array, prefix: str = "") -> Measurements:
        """One row for each of `MEASURES`, by name. The ridge joins the sharpness."""
        table[-1] += self.criterion.ridge
        return {prefix + name: row for name, row in zip(MEASURES, table, strict=True)}
