"""Real runs: against plain SGD, against their SDE, and as a program sees them."""

import _thread
import signal
import threading

import numpy as np
import plain
import pytest
from examples_of import LOSSES, breast_cancer, isotropic, not_commuting, ode_forecast, power_law, two_classes, with_loss
from numpy.testing import assert_allclose, assert_array_equal

import saddlecast as sc
from saddlecast._forecasting.problem.run import Run
from saddlecast._forecasting.problem.times import Timing
from saddlecast._forecasting.simulation.runs import Simulation
from saddlecast.optimizers import Adam

SETTINGS = {"learning_rate": 1.0, "times": [0.5, 2, 5]}
SMALL = {loss: with_loss(loss, 8, ridge=0.05) for loss in LOSSES} | {"not commuting": not_commuting(8)}


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("case", SMALL)
@pytest.mark.slow
def test_it_is_plain_sgd_even_where_d_is_too_small_for_the_theory(case, batch_size):
    runs = sc.simulate(SMALL[case], runs=500, seed=0, batch_size=batch_size, **SETTINGS)
    expected = plain.sgd(SMALL[case], runs=4000, batch_size=batch_size, **SETTINGS)
    for name in ("adversarial_risk", "risk", "squared_norm"):
        values = getattr(runs, name)
        error = values.std(axis=0) * np.sqrt(1 / 500 + 1 / 4000)
        assert np.all(np.abs(values.mean(axis=0) - expected[name]) < 3.5 * error + 0.01 * expected[name]), name


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_fused_steps_are_those_of_the_general_stepper(norm):
    problem = power_law(37, noise_std=0.2, ridge=0.1).replace(norm=norm, radius=0.1)
    same = problem.replace(radius=0.05, budgets=np.full(37, 2.0))  # Budgets take the general stepper.
    fused, general = (sc.simulate(one, runs=2, seed=0, **SETTINGS) for one in (problem, same))
    for name in ("risk", "squared_norm"):
        assert_allclose(getattr(fused, name), getattr(general, name), rtol=1e-10)


def test_a_single_row_leaves_nothing_to_chance():
    row = sc.Samples([[0.5, -1.0, 2.0]], [1.5])
    problem = sc.Problem(row, radius=0.2, ridge=0.1, fit_intercept=True, start=[0.3, 0.1, -0.2])
    settings = {"learning_rate": lambda t: 0.3 / (1 + t), "times": [1 / 3, 1.6, 4]}
    runs, expected = sc.simulate(problem, **settings), plain.sgd(problem, runs=1, **settings)
    assert runs.step.tolist() == [1, 5, 12]
    for name in ("adversarial_risk", "risk", "squared_norm"):
        assert_allclose(getattr(runs, name)[0], expected[name], rtol=1e-8)


@pytest.mark.parametrize(
    "problem",
    [power_law(300, noise_std=0.3), two_classes(300), not_commuting(60)],
    ids=["squared", "mixture", "matrix"],
)
@pytest.mark.slow
def test_the_sde_and_sgd_agree(problem):
    sgd, sde = (sc.simulate(problem, runs=200, seed=0, method=m, batch_size=2, **SETTINGS) for m in ("sgd", "sde"))
    for name in ("adversarial_risk", "squared_norm"):
        assert_allclose(getattr(sde, name).mean(axis=0), getattr(sgd, name).mean(axis=0), rtol=0.025)


@pytest.mark.parametrize("method", ["ridge-twin", "ridge-twin-sde"])
def test_the_twin_follows_its_own_forecast_and_not_the_adversarial_one(method):
    problem = isotropic(400, radius=0.6, noise_std=0.1)
    real = sc.simulate(problem, runs=40, seed=0, method=method, **SETTINGS).adversarial_risk.mean(axis=0)
    assert_allclose(real, sc.forecast(problem, method="ridge-twin", **SETTINGS).adversarial_risk, rtol=0.03)
    assert real[-1] < 0.92 * ode_forecast(problem, **SETTINGS).adversarial_risk[-1]


def test_one_seed_gives_the_same_runs_for_any_workers_and_any_times():
    problem = two_classes(70)
    one, three = (sc.simulate(problem, runs=5, seed=7, workers=workers, **SETTINGS) for workers in (1, 3))
    assert_array_equal(one.adversarial_risk, three.adversarial_risk)
    assert_allclose(sc.simulate(problem, learning_rate=1.0, times=[5], runs=2, seed=7).risk[:, 0], one.risk[:2, -1])
    assert len(set(one.risk[:, -1]) | set(sc.simulate(problem, runs=5, seed=8, **SETTINGS).risk[:, -1])) == 10


def test_divergence_is_a_status_of_each_run():
    with pytest.warns(sc.SaddlecastWarning, match="3 of 3 run"):
        runs = sc.simulate(isotropic(50, radius=0.1), learning_rate=20, times=100, runs=3, seed=0)
    assert (runs.status, runs.diverged.tolist()) == ("diverged", [True] * 3)
    assert np.isfinite(runs.risk[:, 0]).all()
    assert np.isposinf(runs.risk[:, -1]).all()
    assert np.isnan(runs.weights).all()


def test_the_weights_are_in_the_users_own_coordinates():
    rng = np.random.default_rng(0)
    wide = sc.Samples(rng.normal(size=(5, 30)), rng.normal(size=5))  # Its runs are made in the rows' span.
    problem = sc.Problem(wide, radius=0.1, fit_intercept=True, start=rng.normal(size=30) / 10)
    runs = sc.simulate(problem, learning_rate=0.2, times=[0, 3], runs=3, seed=0)
    found = plain.figures(problem, runs.weights, wide.features, wide.targets, runs.intercept)
    assert found["adversarial_risk"] == pytest.approx(runs.adversarial_risk[:, -1].mean(), rel=1e-10)


@pytest.mark.parametrize(
    ("problem", "training"),
    [
        (power_law(8, noise_std=0.2), {"learning_rate": 1.0}),
        (isotropic(8, radius=0.1), {"learning_rate": 6.0}),
        (sc.Problem(breast_cancer(), radius=0.1, loss="logistic"), {"optimizer": Adam(0.05), "shuffle": True}),
    ],
    ids=["Gaussian", "some diverge", "shuffled"],
)
def test_short_runs_are_the_same_in_blocks(problem, training):
    simulation = Simulation(Run.checked(problem, Timing(steps=[0, 5, 20, 40]), **training), "sgd", 20)
    seeds = np.random.SeedSequence(0).spawn(20)
    together, alone = simulation.many(seeds, 2), simulation.many(seeds, together=False)
    assert_array_equal(together.endings, alone.endings)
    assert_array_equal(together.last_iterates, alone.last_iterates)
    for name, values in alone.measured.items():
        assert_allclose(together.measured[name], values, rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("job", ["simulate", "sweep"])
@pytest.mark.slow
def test_ctrl_c_stops_work_that_would_take_days(job, request):
    """As on Windows, this Ctrl-C does not wake a thread that waits for a lock."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores the signal.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    problem = power_law(500)
    sc.simulate(problem, learning_rate=0.3, times=[0.1])
    before, ctrl_c = set(threading.enumerate()), threading.Timer(0.5, _thread.interrupt_main)
    ctrl_c.start()
    with pytest.raises(KeyboardInterrupt):
        getattr(sc, job)(problem, learning_rate=1e-9, times=[1e9], runs=4, progress=False)
    ctrl_c.join()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_the_measurements_on_the_parts_of_a_table_average_to_the_whole(loss):
    rng = np.random.default_rng(0)
    training, held_out = (sc.Samples(rng.normal(size=(rows, 5)), rng.integers(2, size=rows)) for rows in (90, 2100))
    problem = sc.Problem(training, radius=0.1, loss=loss, fit_intercept=True, validation=held_out)
    simulation = Simulation(Run.checked(problem, Timing(steps=[3, 20]), learning_rate=0.5), "sgd", 1)
    seed = np.random.SeedSequence(0)
    parts = [simulation.measured_on_part(index, 3)(seed).measured for index in range(3)]
    for name in ("adversarial_risk", "accuracy", "validation.risk"):
        assert_allclose(np.mean([part[name] for part in parts], axis=0), simulation(seed).measured[name], rtol=1e-6)
        assert not np.array_equal(parts[0][name], parts[1][name])


def test_the_first_step_of_a_warm_up_does_not_move():
    warm_up = sc.schedules.Warmup(sc.schedules.Cosine(0.7, horizon=5), duration=1.3)
    assert not sc.simulate(two_classes(30, start=None), learning_rate=warm_up, steps=[0, 1, 90]).squared_norm[0, 1]
