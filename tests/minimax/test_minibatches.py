"""`solve` with noisy gradients, against CVXPY and closed forms."""

import numpy as np
import pytest
from minimax.learning import cvar, cvar_from_minibatches, optimum, worst_group, worst_group_from_minibatches

from saddlecast import SaddlecastWarning
from saddlecast.minimax import sets, solve


@pytest.mark.slow
@pytest.mark.parametrize(("run", "risk"), [(worst_group_from_minibatches, worst_group), (cvar_from_minibatches, cvar)])
def test_minibatches_come_within_two_percent_and_claim_no_more(run, risk):
    with pytest.warns(SaddlecastWarning, match="gradients are noisy"):
        result = run(seed=0, max_iterations=3000)
    assert risk(result.x) == pytest.approx(optimum(risk), rel=0.02)
    assert result.status == "exhausted"


@pytest.mark.parametrize("seed", range(3))
def test_success_means_that_the_true_gradients_meet_the_tolerance(seed):
    rng = np.random.default_rng(seed)
    result = solve(lambda x, y: y + rng.normal(0, 0.1), lambda x, y: x - 3 + rng.normal(0, 0.1), 1, 1, tol=0.1)
    assert result.success
    assert max(abs(result.y[0]), abs(result.x[0] - 3)) <= 0.1
    assert result.noise == pytest.approx(0.1, rel=0.4)


def test_one_lucky_draw_is_no_success():
    draws = iter([0.0, *np.random.default_rng(0).normal(1, 1, 1000)])
    with pytest.warns(SaddlecastWarning, match="noisy"):
        result = solve(lambda x, y: next(draws), lambda x, y: -y, 0, 0, x_set=sets.Box(-9, 9), max_iterations=3)
    assert not result.success


def test_noise_that_the_start_hides_is_found_later():
    rng = np.random.default_rng(0)
    result = solve(lambda x, y: rng.normal(1, 0.3) * x - 2, lambda x, y: -y, 0, 0, tol=0.2)
    assert result.noise > 0
    assert result.x[0] == pytest.approx(2, abs=0.2)


@pytest.mark.slow
def test_a_noisy_slope_without_end_is_unbounded():
    rng = np.random.default_rng(0)
    with pytest.warns(SaddlecastWarning, match="unbounded"):
        solve(lambda x, y: rng.normal(1, 0.1), lambda x, y: -y, 0, 0)
