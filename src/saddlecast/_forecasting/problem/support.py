"""Which method takes which problem, and the way out where none does.

The ODE and all that follows from it are for the plain case: one score, an ℓ2 attack with no budgets, and SGD with
nothing added on independent samples. `forecast`, `simulate`, `plan`, `sweep` and `optimum` take every other case too.
Within the plain case, least squares on one centred Gaussian class has closed forms.
"""

from enum import StrEnum

from saddlecast._core.checks import choice
from saddlecast._norms import as_norm
from saddlecast._solvers.sgd.rates import Rule
from saddlecast.losses import Squared
from saddlecast.optimizers import SGD, Optimizer

from .data import Samples, gaussians_in
from .problem import Problem

PLAIN_SGD = SGD()


class Method(StrEnum):
    """How a forecast is made."""

    AUTO = "auto"  # The theory where it is trusted and cheaper, and otherwise the mean of real runs.
    ODE = "ode"
    RECURSION = "recursion"  # What "ode" means on Gaussian data outside the plain case. Users do not name it.
    VOLTERRA = "volterra"
    RIDGE_TWIN = "ridge-twin"  # The ODE of plain SGD at the effective rate and ridge.


def choose_method(asked: str, problem: Problem, rule: Rule, not_plain: str | None) -> Method:
    """The method that answers, or else a refusal. `not_plain` is what `why_not_plain` says of the run."""
    method = Method(choice("method", asked, ("auto", "ode", "volterra", "ridge-twin")))
    if method == Method.AUTO:
        return method
    if method == Method.ODE and not_plain and has_recursion(problem):
        return Method.RECURSION
    what = f"The method {asked!r}"
    if method == Method.ODE:
        what = "The ODE on Samples" if isinstance(problem.data, Samples) else "The ODE for a schedule of radii"
    require_plain(what, not_plain, "Leave method out.")
    if method == Method.VOLTERRA:
        require_volterra_form(problem)
        if rule != Rule.TABLE:
            raise ValueError(
                "The Volterra form needs a rate that is known in advance. Use method='ode' for an idealised one."
            )
    if method == Method.RIDGE_TWIN:
        require_ridge_twin(problem, rule)
    return method


def has_recursion(problem: Problem) -> bool:
    return not isinstance(problem.data, Samples) and not callable(problem.training_radius)


def why_not_plain(problem: Problem, optimizer: Optimizer = PLAIN_SGD, shuffle: bool = False) -> str | None:
    """The first thing that takes a problem, or a way of training it, outside the plain case."""
    norm = as_norm(problem.norm)
    if problem.loss._multiclass:
        return f"the loss is {problem.loss.name}"
    if not norm.rotation_invariant:
        return f"the attack is {norm.symbol}"
    if problem.budgets is not None:
        return "the columns have budgets"
    if not optimizer._plain:
        return f"the optimizer is {optimizer!r}"
    if shuffle:
        return "the epochs are shuffled"
    return None


def require_plain(what: str, not_plain: str | None, instead: str) -> None:
    """Refuse, given a reason from `why_not_plain`."""
    if not_plain:
        raise ValueError(
            f"{what} exists only for plain SGD on one score under an ℓ2 attack, but here {not_plain}. {instead}"
        )


def is_least_squares(problem: Problem) -> bool:
    """Whether the closed forms hold."""
    return _why_not_least_squares(problem) is None


def require_least_squares(problem: Problem, what: str, instead: str) -> None:
    reason = _why_not_least_squares(problem)
    if reason:
        raise ValueError(f"{what} holds for least squares on one centred Gaussian class, but here {reason}. {instead}")


def require_volterra_form(problem: Problem) -> None:
    require_least_squares(problem, "The Volterra form", "Use forecast with method='ode'.")


def require_ridge_twin(problem: Problem, rule: Rule) -> None:
    require_least_squares(problem, "The ridge twin", "Use the default method.")
    if rule != Rule.TABLE:
        raise ValueError(
            "The idealised rates are those of adversarial SGD, not of its twin. Give a rate or a schedule."
        )


def _why_not_least_squares(problem: Problem) -> str | None:
    if isinstance(problem.data, Samples):
        return "the data is Samples, not a Gaussian"
    not_plain = why_not_plain(problem)
    if not_plain:
        return not_plain
    gaussians = gaussians_in(problem.data)
    if not isinstance(problem.loss, Squared):
        return f"the loss is {problem.loss.name}, not squared"
    if len(gaussians) > 1:
        return f"the data is a mixture of {len(gaussians)} classes"
    if problem.teacher is None:
        return "the labels are hard, with no teacher"
    if problem.link is not None:
        return "the targets pass through a link"
    if problem.fit_intercept:
        return "the model has an intercept"
    if gaussians[0].mean is not None and gaussians[0].mean.any():
        return "the class has a mean"
    return None
