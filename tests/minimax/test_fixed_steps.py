"""With explicit steps, `solve` is the paper's iteration, and has the properties that the paper proves."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

from saddlecast import SaddlecastWarning
from saddlecast.minimax import Steps, sets, solve

STEPS = Steps(smoothing=2, primal=0.1, dual=0.5, averaging=0.25)


def iterates(count, *problem, **options):
    states = []
    solve(*problem, tol=0, callback=lambda state: states.append(state) or state.iteration == count, **options)
    return [(state.x, state.y, state.z) for state in states]


def test_two_steps_by_hand():
    # f = −x²/2 + xy, with y ≤ 2.6.
    first, second = iterates(2, lambda x, y: y - x, lambda x, y: x, 1, 2, y_set=sets.Box(0, 2.6), steps=STEPS)
    # x = 1 − 0.1·(2 − 1),  y = 2 + 0.5·0.9,  z = 1 + 0.25·(0.9 − 1)
    assert_allclose(np.ravel(first), [0.9, 2.45, 0.975])
    # x = 0.9 − 0.1·(2.45 − 0.9 + 2·(0.9 − 0.975)),  y = min(2.45 + 0.5·0.76, 2.6),  z = 0.975 + 0.25·(0.76 − 0.975)
    assert_allclose(np.ravel(second), [0.76, 2.6, 0.92125])


@pytest.mark.parametrize("blocks", [2, [1, 1], [slice(0, 1), [1]]])
def test_two_steps_in_blocks_by_hand(blocks):
    # f = x₁x₂ + y·(x₁ + x₂), with x₁ ≥ 0.6. The second block sees the first one's new value.
    problem = lambda x, y: x[::-1] + y, lambda x, y: x.sum(), [1, 2], 1
    first, second = iterates(2, *problem, x_set=sets.Box([0.6, -9], 9), steps=STEPS, blocks=blocks)
    # x₁ = 1 − 0.1·(2 + 1),  x₂ = 2 − 0.1·(0.7 + 1),  y = 1 + 0.5·2.53
    assert_allclose(np.concatenate(first), [0.7, 1.83, 2.265, 0.925, 1.9575])
    # x₁ = max(0.7 − 0.1·(1.83 + 2.265 − 0.45), 0.6),  x₂ = 1.83 − 0.1·(0.6 + 2.265 − 0.255),  y = 2.265 + 0.5·2.169
    assert_allclose(np.concatenate(second), [0.6, 1.569, 3.3495, 0.84375, 1.860375])


def test_smoothing_converges_on_xy_where_plain_gda_cycles():
    game = lambda x, y: y, lambda x, y: x, [1.0], [1.0]
    smoothed = solve(*game, steps=Steps(smoothing=1, primal=1, dual=1, averaging=0.5))
    assert smoothed.success
    assert smoothed.iterations <= 45
    assert max(abs(smoothed.x), abs(smoothed.y)) <= 1e-6
    with pytest.warns(SaddlecastWarning, match="600 iterations are spent"):
        plain = solve(*game, steps=Steps(smoothing=1, primal=1, dual=1, averaging=1), max_iterations=600)
    assert plain.status == "exhausted"
    assert (plain.x, plain.y) == (1, 1)  # The cycle's period is 6, and the last iterate is returned.
    assert plain.history["stationarity"].min() == 1


@given(st.floats(1e-6, 1e6), st.integers(1, 50))
def test_the_theorems_steps_meet_its_bounds(lipschitz, blocks):
    steps, L = Steps.from_theory(lipschitz, blocks=blocks), lipschitz
    p, c, alpha, beta = steps.smoothing, steps.primal, steps.dual, steps.averaging
    sigma = (1 + c * (p - L) + (blocks > 1) * c * (p + L) * blocks**1.5) / (c * (p - L))
    assert p > 3 * L
    assert 0.9 < c * (p + L) < 1
    assert 0.9 < alpha / min(1 / (11 * L), 1 / (4 * L * sigma**2)) < 1
    assert 0.9 < beta / min(1 / 36, (p - L) ** 2 / (384 * alpha * p * (p + L) ** 2)) < 1


def test_a_general_concave_problem_averages_over_the_root_of_the_horizon():
    assert Steps.from_theory(3, horizon=10**6).averaging == pytest.approx(1e-3)
    assert Steps.from_theory(3, horizon=4) == Steps.from_theory(3)


class Quadratic:
    """f = ½xᵀQx + y·(aᵀx − 1) with Q indefinite and |y| ≤ 1, for which every term of the potential is explicit."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        self.q, self.a, self.x0 = rotation * [-0.5, 0.3, 1] @ rotation.T, *rng.normal(size=(2, 3))
        self.lipschitz = np.linalg.norm(np.block([[self.q, self.a[:, None]], [self.a, 0]]), 2)

    def slack(self, steps, blocks):
        """By how much each step's fall in φ = K − 2d + 2P exceeds the bound of Proposition B.4."""
        p, c, alpha, beta = steps.smoothing, steps.primal, steps.dual, steps.averaging
        q, a, inverse = self.q, self.a, np.linalg.inv(self.q + steps.smoothing * np.eye(3))

        def k(x, y, z):
            return x @ q @ x / 2 + y * (a @ x - 1) + p / 2 * (x - z) @ (x - z)

        def best_x(y, z):
            return inverse @ (p * z - y * a)

        def best_y(z):
            return np.clip((p * a @ inverse @ z - 1) / (a @ inverse @ a), -1, 1)

        def potential(x, y, z):
            return k(x, y, z) - 2 * k(best_x(y, z), y, z) + 2 * k(best_x(best_y(z), z), best_y(z), z)

        problem = lambda x, y: q @ x + y * a, lambda x, y: a @ x - 1, self.x0, 0.3
        path = iterates(150, *problem, y_set=sets.Box(-1, 1), steps=steps, blocks=blocks)
        for old, new in pairwise([(self.x0, 0.3, self.x0)] + [(x, y[0], z) for x, y, z in path]):
            (x, y, z), (next_x, _, next_z) = old, new
            ideal_y = np.clip(y + alpha * (a @ best_x(y, z) - 1), -1, 1)
            bound = (
                np.sum((x - next_x) ** 2) / (8 * c)
                + (y - ideal_y) ** 2 / (8 * alpha)
                + p / (8 * beta) * np.sum((z - next_z) ** 2)
                - 24 * p * beta * np.sum((best_x(best_y(z), z) - best_x(ideal_y, z)) ** 2)
            )
            yield potential(*old) - potential(*new) - bound


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_the_potential_descends_at_every_step(seed, blocks):
    game = Quadratic(seed)
    assert min(game.slack(Steps.from_theory(game.lipschitz, blocks=blocks), blocks)) > 0


def test_steps_outside_the_theorem_break_the_descent_inequality():
    game = Quadratic(0)
    steps = Steps(smoothing=4 * game.lipschitz, primal=0.6 / game.lipschitz, dual=1, averaging=0.5)
    assert min(game.slack(steps, 1)) < 0


def test_steps_that_are_too_long_end_as_diverged_at_a_finite_point():
    with pytest.warns(SaddlecastWarning, match="shorten"):
        result = solve(lambda x, y: 50 * x, lambda x, y: -y, 1, 1, steps=STEPS)
    assert result.status == "diverged"
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize(
    ("name", "value"), [("smoothing", -1), ("primal", 0), ("dual", np.nan), ("averaging", 0), ("averaging", 1.5)]
)
def test_steps_out_of_range_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        Steps(**vars(STEPS) | {name: value})
