"""The vectorised losses, the running moments and Mehrotra's step, each against something independent."""

import numpy as np
import pytest
from scipy.optimize import linprog

from saddlecast._core.moments import RunningMoments
from saddlecast._solvers.mehrotra import predictor_corrector
from saddlecast._solvers.smooth_losses import LogisticLoss, SquaredLoss
from saddlecast.losses import Logistic, Squared


@pytest.mark.parametrize(("loss", "smooth"), [(Squared(), SquaredLoss()), (Logistic(), LogisticLoss())])
def test_vectorised_loss_is_the_compiled_one_and_meets_its_conjugate(loss, smooth):
    rng = np.random.default_rng(0)
    scores, targets, weights = 3 * rng.standard_normal(50), rng.choice([-1.0, 1.0], 50), rng.dirichlet(np.ones(50))
    slopes = smooth.slope(scores, targets, 0.3)
    assert smooth.value(scores, targets, 0.3) == pytest.approx(loss.value(scores, targets, reach=0.3))
    assert slopes == pytest.approx(loss.slope(scores, targets, reach=0.3))
    differences = (smooth.slope(scores + 1e-7, targets, 0.3) - slopes) / 1e-7
    assert smooth.curvature(slopes) == pytest.approx(differences, rel=1e-4)
    at_zero = smooth.slope(0 * scores, targets)  # With no columns, zero scores are optimal and the dual is tight.
    assert smooth.dual_value(at_zero, targets, weights, 0.0, 0.0) == pytest.approx(weights @ loss.value(0, targets))


@pytest.mark.parametrize("shape", [(100,), (100, 3)])
def test_running_moments_survive_a_large_mean(shape):
    values, moments = 1e8 + np.random.default_rng(0).standard_normal(shape), RunningMoments()
    for chunk in np.split(values, [0, 1, 40]):
        moments.add(chunk)
    assert moments.mean - 1e8 == pytest.approx((values - 1e8).mean(axis=0), abs=1e-6)
    assert moments.scatter / (moments.count - 1) == pytest.approx(np.cov((values - 1e8).T), abs=1e-6)


def test_predictor_corrector_solves_a_linear_programme_in_a_few_steps():
    rng = np.random.default_rng(0)
    A, c, point = rng.standard_normal((4, 10)), 1 + rng.random(10), np.ones((2, 10))
    point[1], b = c, A.sum(axis=1)

    def newton(change):
        x, s = point
        ds = A.T @ np.linalg.solve(A * (x / s) @ A.T, A @ (change / s))
        return np.array([(change - x * ds) / s, ds])

    for _ in range(7):
        products = point.prod(axis=0)
        affine = newton(-products)
        direction, length = predictor_corrector(
            affine,
            lambda sigma, _, p=products, a=affine: newton(sigma * p.mean() - p - a.prod(axis=0)),
            lambda move: 1 / max((-move / point).max(), 1e-3),
            lambda move, length: (point + length * move).prod(axis=0).sum(),
        )
        point[:] += length * direction
    assert c @ point[0] == pytest.approx(linprog(c, A_eq=A, b_eq=b).fun, rel=1e-7)
