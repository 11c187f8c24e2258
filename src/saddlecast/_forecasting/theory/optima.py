"""`optimum`: the weights that adversarial training is after."""

from dataclasses import dataclass

from saddlecast._core.checks import Array
from saddlecast._core.outcome import Status, warn
from saddlecast._forecasting.population import Population
from saddlecast._forecasting.population.least_squares import LeastSquares
from saddlecast._forecasting.population.minimizer import minimizer
from saddlecast._forecasting.population.population import States
from saddlecast._forecasting.problem.problem import Problem, check_problem, criterion_of
from saddlecast._forecasting.problem.support import is_least_squares


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WeightFigures:
    """Weights and their figures, as on `Curves`. `weights` is None at d = ∞, and the accuracies without labels."""

    weights: Array | None
    intercept: float | Array  # Under softmax there is one for each class, and `weights` has a column for each.
    adversarial_risk: float
    risk: float
    objective: float
    squared_norm: float
    accuracy: float | None
    robust_accuracy: float | None
    status: Status
    message: str

    @property
    def success(self) -> bool:
        """Whether the point was found."""
        return self.status.success

    def __repr__(self) -> str:
        figures = f"adversarial_risk={self.adversarial_risk:.6g}, risk={self.risk:.6g}"
        return f"{type(self).__name__}({figures}, squared_norm={self.squared_norm:.6g}, status={self.status.value!r})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Optimum(WeightFigures):
    """The minimiser of what training minimises. The last three attributes are for least squares on one centred class.

    Attributes:
        effective_ridge: λ*, the ridge at which ordinary ridge regression has this same minimiser.
        regime: `"teacher"` up to the radius δ₋, `"zero"` from the radius δ₊ on, and `"ridge"` between them.
        thresholds: (δ₋, δ₊), as training radii.
    """

    effective_ridge: float | None = None
    regime: str | None = None
    thresholds: tuple[float, float] | None = None


def optimum(problem: Problem) -> Optimum:
    """The weights that minimise the adversarial risk plus the ridge term.

    With a `training_radius` or a `clean_share` they minimise what training does, at the radius where a schedule ends.
    The figures are still measured at `radius`.

    Least squares on one centred class has the closed form (K + λ*)⁻¹KX*. Other problems are minimised numerically.
    For a non-convex loss the result is the better of the local minima reached from the start and from the teacher.
    Where there are many minimisers because the covariance is singular, it is the one of least norm.

    If no minimiser exists, as when the classes can be separated by more than the radius, the status is
    `"unbounded"` and a warning says so.
    """
    check_problem(problem)
    found = minimizer(problem)
    if not found.status.success:
        warn(found.message)
    figures = figures_at(problem, found.population, States.exact(found.vector[None]))
    if is_least_squares(problem):
        theory = LeastSquares.of(problem)
        figures["effective_ridge"], figures["regime"] = theory.optimal_ridge()
        figures["thresholds"] = theory.thresholds()
    return Optimum(**figures, status=found.status, message=found.message)


def figures_at(problem: Problem, population: Population, states: States) -> dict:
    """The fields of `WeightFigures`, for one state."""
    criterion = criterion_of(problem)
    found = {name: float(values[0]) for name, values in population.model(criterion).measure(states).items()}
    weights, intercept = population.to_user(population.means(states)[0])
    squared_norm = float(population.squared_norms(states)[0])
    return {
        "weights": weights,
        "intercept": intercept,
        "adversarial_risk": found["adversarial_risk"],
        "risk": found["risk"],
        "objective": found["adversarial_risk"] + 0.5 * problem.ridge * squared_norm,
        "squared_norm": squared_norm,
        "accuracy": found["accuracy"] if criterion.classifies else None,
        "robust_accuracy": found["robust_accuracy"] if criterion.classifies else None,
    }
