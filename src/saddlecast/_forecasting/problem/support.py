"""Which method supports which problem, and the way out where it does not.

The ODE and all that follows from it are for the plain case: one score, an ℓ2 attack with no budgets, and SGD with
nothing added on independent samples. `forecast`, `simulate`, `plan`, `sweep` and `optimum` take every other case too.
"""

from saddlecast.optimizers import SGD, Optimizer

from .problem import Problem

PLAIN_SGD = SGD()


def why_not_plain(problem: Problem, optimizer: Optimizer = PLAIN_SGD, shuffle: bool = False) -> str | None:
    """The first thing that takes a problem, or a way of training it, outside the plain case."""
    broken = {
        f"the loss is {problem.loss.name}": problem.loss._multiclass,
        f"the attack is {problem._norm.symbol}": not problem._norm.rotation_invariant,
        "the columns have budgets": problem.budgets is not None,
        f"the optimizer is {optimizer!r}": not optimizer._plain,
        "the epochs are shuffled": shuffle,
    }
    return next((reason for reason, is_broken in broken.items() if is_broken), None)


def require_plain(what: str, reason: str | None, instead: str) -> None:
    """Refuse, given a reason from `why_not_plain`."""
    if reason:
        raise ValueError(
            f"{what} exists only for plain SGD on one score under an ℓ2 attack, but here {reason}. {instead}"
        )
