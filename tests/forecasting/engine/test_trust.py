"""A forecast or a limit on real rows is near real runs, or it warns."""

import numpy as np
import pandas as pd
import pytest
from awkward_tables import LOSSES, judge, judge_forecast
from examples_of import breast_cancer, digits, ode_forecast

import saddlecast as sc


def one_hot(loss, d=30):
    """Each row is a standardised category of its own, so a step at the rate 2 moves its score by twice its slope."""
    targets = 3 * np.random.default_rng(0).normal(size=d)
    targets = np.sign(targets) if loss in ("logistic", "hinge") else targets
    return sc.Problem(sc.Samples(np.sqrt(d) * np.eye(d), targets), radius=0.1, ridge=0.01, loss=LOSSES[loss])


@pytest.mark.slow
def test_no_quiet_miss_and_few_false_alarms_on_awkward_tables():
    verdicts = [judge_forecast(seed, runs=100) for seed in range(2000, 2030)]
    far, near = [one for one in verdicts if one.beyond_noise > 0.05], [one for one in verdicts if one.gap < 0.02]
    assert far
    assert near
    assert all(one.warned for one in far)
    assert sum(one.warned for one in near) <= len(near) / 4


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.slow
def test_one_hot_rows_warn_at_a_bold_rate_and_hold_at_a_mild_one(loss):
    problem = one_hot(loss)
    with pytest.warns(sc.SaddlecastWarning, match=r"\d+ (heavy )?rows? \("):
        ode_forecast(problem, learning_rate=8 if loss == "logistic" else 1.5, times=5)
    settings = {"learning_rate": 0.02, "times": [1, 10, 30]}
    verdict = judge(lambda: ode_forecast(problem, **settings), problem, runs=50, seed=0, **settings)
    assert verdict.beyond_noise < 0.02
    assert not verdict.warned


@pytest.mark.parametrize(("loss", "rate"), [("huber", 2), ("hinge", 2), ("log-cosh", 3)])
@pytest.mark.slow
def test_a_limit_that_is_off_warns(loss, rate):
    problem = one_hot(loss)
    limit = lambda: sc.limit(problem, learning_rate=rate)  # noqa: E731
    verdict = judge(limit, problem, runs=200, seed=0, learning_rate=rate, times=[100])
    assert verdict.gap > 0.05
    assert verdict.warned


def test_a_long_row_is_named_with_its_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, 20))).rename(columns={4: "income"})
    table.loc[17, "income"] = 80
    problem = sc.Problem(sc.Samples(table, rng.normal(size=100)), radius=0.1, loss="huber")
    with pytest.warns(sc.SaddlecastWarning, match=r"1 row \(17\), largest in column 'income'"):
        ode_forecast(problem, learning_rate=0.05, times=30)


def test_an_early_large_step_is_seen_from_one_late_time():
    problem, rate = one_hot("huber"), sc.schedules.Step(2, milestones=[3], factor=0.001)
    with pytest.warns(sc.SaddlecastWarning, match="rate is large for this data: at 2,"):
        ode_forecast(problem, learning_rate=rate, times=[500])


def test_a_large_batch_does_not_hide_an_unstable_direction():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 20)) * np.where(np.arange(20) == 3, 30, 1)
    problem = sc.Problem(sc.Samples(features, features[:, 0] + rng.normal(size=200)), radius=0)
    settings = {"learning_rate": 0.06, "batch_size": 512, "steps": [40]}
    assert ode_forecast(problem, **settings | {"learning_rate": 0.006}).success
    with pytest.warns(sc.SaddlecastWarning, match="along column 3"):
        ode_forecast(problem, **settings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [breast_cancer, digits])
@pytest.mark.slow
def test_ordinary_tables_are_silent(data):
    problem = sc.Problem(data(), radius=0.3, loss="logistic")
    assert ode_forecast(problem, learning_rate=0.5, times=30).success
    assert sc.limit(problem, learning_rate=0.5).success
