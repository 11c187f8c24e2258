"""Sweeps: their rows, their folder, their pictures, and a real cluster."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from examples_of import breast_cancer, isotropic, not_commuting, power_law, two_classes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import zeta

import saddlecast as sc
from saddlecast._forecasting import population as _population
from saddlecast._forecasting.population import minimizer
from saddlecast._forecasting.simulation import shared_draws
from saddlecast._forecasting.studies.sweep import points
from saddlecast.optimizers import SGD, Adam

GRID = {"radius": [0, 0.3], "learning_rate": [0.2, 0.5], "times": [1, 4]}


class Counting(ThreadPoolExecutor):
    points = 0

    def submit(self, job, shared, some):
        self.points += len(some)
        return super().submit(job, shared, some)


@pytest.mark.slow
def test_the_rows_are_those_of_forecast_and_simulate():
    problem, schedule = power_law(60), sc.schedules.Linear(0.5, horizon=4)
    more = {"learning_rate": [0.2, schedule], "ridge": [0, 0.1], "noise_std": 0.2, "batch_size": [1, 2]}
    table = sc.sweep(problem, **GRID | more, runs=2, seed=5)
    assert len(table) == 2 * 2 * 2 * 2 * (1 + 2) * 2
    rows = table[
        (table.radius == 0.3) & (table.learning_rate == repr(schedule)) & (table.ridge == 0.1) & (table.batch_size == 2)
    ]
    one, settings = (
        problem.replace(ridge=0.1, noise_std=0.2),
        {"learning_rate": schedule, "times": [1, 4], "batch_size": 2},
    )
    assert_array_equal(rows[rows.source == "forecast"].objective, sc.forecast(one, seed=5, **settings).objective)
    assert_allclose(rows[rows.run == 1].objective, sc.simulate(one, runs=2, seed=5, **settings).objective[1], 1e-12)
    assert rows.current_learning_rate.tolist()[:2] == [0.375, 0]
    ideal = {"learning_rate": "polyak", "times": [1, 4], "runs": 2, "seed": 5}
    runs = sc.sweep(problem, method="ode", **ideal).query("source == 'simulation'")
    assert_allclose(runs.objective, sc.simulate(problem, **ideal).objective.ravel(), 1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::saddlecast.SaddlecastWarning")
@pytest.mark.parametrize(
    ("problem", "rates"),
    [(power_law(20, noise_std=0.3), [0.1, 0.4, 1e3]), (two_classes(20), [0.5, 2]), (not_commuting(20), [0.1, 0.4])],
    ids=["one diverges", "mixture", "matrix"],
)
def test_shared_samples_are_drawn_once_and_give_the_runs_of_simulate(problem, rates, monkeypatch):
    drawn, record = [], shared_draws._record
    monkeypatch.setattr(shared_draws, "_record", lambda *parts: drawn.append(len(parts[2])) or record(*parts))
    monkeypatch.setattr(shared_draws, "_BLOCK_NUMBERS", 7 * 20)
    monkeypatch.setattr("saddlecast._forecasting.simulation.runs._BUFFER_FLOATS", 2 * 20)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    settings = {"steps": [0, 3, 7, 8, 14, 40], "runs": 2, "seed": 3}
    table = sc.sweep(problem, method="ode", learning_rate=rates, **settings).query("source == 'simulation'")
    assert sum(drawn) == 2 * 40
    alone = [sc.simulate(problem, learning_rate=rate, **settings).objective for rate in rates]
    assert_allclose(table.objective, np.ravel(alone), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::saddlecast.SaddlecastWarning")
@pytest.mark.parametrize("on_rows", [False, True])
def test_optimizers_and_shuffling(on_rows, tmp_path):
    problem = sc.Problem(breast_cancer(), radius=0.1, loss="logistic") if on_rows else two_classes(30)
    problem, decaying = problem.replace(norm="linf", radius=0.02), lambda step: 0.01 / (1 + step)
    optimizers = [SGD(0.01), SGD(0.01, momentum=0.9), SGD(decaying, momentum=0.9), Adam(0.01), Adam(decaying)]
    settings = {"steps": [5, 40], "batch_size": 32}
    table = sc.sweep(problem, optimizer=optimizers, shuffle=[False, on_rows], **settings, runs=2, seed=1, out=tmp_path)
    assert table.optimizer.unique().tolist() == ["SGD", "SGD(momentum=0.9)", "Adam"]
    assert table.learning_rate.unique().tolist() == [0.01, "<lambda>"]
    assert ("shuffle" in table) == on_rows
    expected = []
    for optimizer in optimizers:
        for shuffle in sorted({False, on_rows}):
            one = settings | {"optimizer": optimizer, "shuffle": shuffle}
            expected += [sc.forecast(problem, **one, seed=1).objective]
            expected += list(sc.simulate(problem, **one, runs=2, seed=1).objective)
    assert_allclose(table.objective, np.ravel(expected), rtol=1e-10)
    for other in (problem.replace(norm="l2"), problem.replace(budgets=np.arange(30))):
        with pytest.raises(ValueError, match="differs from this one in its problem"):
            sc.sweep(other, optimizer=optimizers, **settings, runs=2, out=tmp_path)


@pytest.mark.slow
def test_several_problems_resume_under_any_names(tmp_path):
    first, second, third = power_law(40), power_law(40, beta=0.5), power_law(60)
    seed = sc.sweep([first, second], **GRID, method="ode", runs=1, out=tmp_path).attrs["seed"]
    problems = {"wide": third, "flat": second, "again": second}
    with Counting(1) as executor:
        table = sc.sweep(problems, **GRID, method="ode", runs=1, out=tmp_path, executor=executor)
    assert (executor.points, table.problem.unique().tolist()) == (4, list(problems))
    for name, problem in problems.items():
        rows = table[table.problem == name].reset_index(drop=True)
        assert set(rows.dimension) == {problem.dimension}
        pd.testing.assert_frame_equal(rows.iloc[:, 2:], sc.sweep(problem, **GRID, runs=1, seed=seed, method="ode"))
    with pytest.raises(ValueError, match=r"table\[table.problem == 'wide'\]"):
        sc.plot_heat_map(table)


def test_the_excess_costs_a_minimisation_only_if_it_is_asked_for(monkeypatch):
    calls, solve = [], minimizer._solve
    monkeypatch.setattr(minimizer, "_solve", lambda problem: calls.append(problem.radius) or solve(problem))
    assert "excess" not in sc.sweep(power_law(40), **GRID)
    assert calls == []
    table = sc.sweep(power_law(40), **GRID, excess=True)
    assert calls == GRID["radius"]
    least = [sc.optimum(power_law(40).replace(radius=radius)).objective for radius in table.radius]
    assert_allclose(table.excess, table.objective - least)


def test_the_excess_has_the_exponents_of_the_scaling_tutorial():
    def truncated(d):
        data = sc.Gaussian(np.arange(1, d + 1) ** -1.5)
        return sc.Problem(data, radius=0.3, teacher=np.ones(d), noise_std=zeta(1.5, d + 1) ** 0.5)

    rate = sc.schedules.PerStep(sc.schedules.InverseTime(0.04, timescale=100))
    table = sc.sweep([truncated(d) for d in (64, 128, 256)], learning_rate=rate, steps=[10**5, 10**6], excess=True)
    excess, objective = (table[name].to_numpy().reshape(3, 2) for name in ("excess", "objective"))
    assert_allclose(excess[:, 0] / excess[:, 1], 10, rtol=0.02)
    gains = np.diff((objective - excess)[:, 0])
    assert gains[0] / gains[1] == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize(
    ("problem", "settings", "message"),
    [
        ([], {}, "problem is empty"),
        ({"a": 1}, {}, "must be a saddlecast.Problem"),
        (None, {"optimizer": Adam()}, "not both"),
        (None, {"learning_rate": None, "optimizer": [Adam(), "sgd"]}, "optimizer must come from"),
        (None, {"shuffle": [False, True]}, "shuffle is for Samples"),
    ],
)
def test_bad_input_is_refused_before_any_work(problem, settings, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        sc.sweep(power_law(40) if problem is None else problem, **GRID | settings, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_data_is_reduced_once_in_each_basis(monkeypatch):
    calls, reduce = [], _population.row_population
    monkeypatch.setattr(_population, "row_population", lambda *data, **how: calls.append(how) or reduce(*data, **how))
    sc.sweep(sc.Problem(breast_cancer(), radius=0, loss="logistic"), **GRID)
    assert sorted(call["rotate"] for call in calls) == [False, True]


@pytest.mark.slow
def test_a_diverging_point_is_a_row_with_a_status():
    with pytest.warns(sc.SaddlecastWarning, match="2 of the sweep's 4 points"):
        table = sc.sweep(isotropic(200, radius=0), **GRID | {"learning_rate": [0.5, 9], "times": [5]}, runs=1)
    assert table.status.tolist() == ["ok", "ok", "diverged", "diverged"] * 2
    assert np.isposinf(table.adversarial_risk[table.status == "diverged"]).all()


def test_a_wider_grid_computes_only_what_is_missing(tmp_path):
    problem = power_law(40)
    sc.sweep(problem, **GRID, runs=1, seed=4, out=tmp_path)
    wider = GRID | {"radius": [0.1, 0.3, 0]}
    with Counting(1) as executor:
        table = sc.sweep(problem, **wider, runs=1, seed=4, out=tmp_path, executor=executor)
    assert executor.points == 2
    pd.testing.assert_frame_equal(table, sc.sweep(problem, **wider, runs=1, seed=4))
    with pytest.raises(ValueError, match="differs from this one in its problem"):
        sc.sweep(power_law(40, beta=0.5), **GRID, runs=1, out=tmp_path)


KILLED = """
import concurrent.futures, sys
from examples_of import power_law, sc

class OnlyTheFirst(concurrent.futures.ThreadPoolExecutor):
    def submit(self, *task):
        first, self.begun = not hasattr(self, "begun"), True
        return super().submit(*task) if first else concurrent.futures.Future()

sc.sweep(power_law(150), **{grid}, executor=OnlyTheFirst(), out=sys.argv[1])
"""


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_it_resumes_after_a_kill(tmp_path):
    """The child finishes one task and then waits for ever, so the kill always comes between the same two points."""
    grid = GRID | {"runs": 2, "seed": 0}
    expected = sc.sweep(power_law(150), **grid)
    command = [sys.executable, "-c", KILLED.format(grid=grid), tmp_path]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as child:
        try:
            wait_for(lambda: list(tmp_path.glob("part-*")) or child.poll() is not None)
        finally:
            child.kill()
    with Counting(2) as executor:
        resumed = sc.sweep(power_law(150), **grid, out=tmp_path, executor=executor)
    assert executor.points == 3
    pd.testing.assert_frame_equal(resumed, expected)


@pytest.mark.filterwarnings("ignore::saddlecast.SaddlecastWarning")
def test_a_folder_keeps_the_points_of_each_method_apart(tmp_path):
    problem, grid = power_law(8, noise_std=0.3), {"learning_rate": [1.0], "times": [0, 3], "out": tmp_path}
    theory = sc.sweep(problem, method="ode", **grid)
    default, curves = sc.sweep(problem, **grid), sc.forecast(problem, learning_rate=1.0, times=[0, 3])
    assert (set(theory.method), set(default.method)) == ({"ode"}, {"runs"})
    assert_array_equal(default.risk, curves.risk)
    assert_array_equal(default.risk_standard_error, curves.standard_error.risk)
    assert "risk_standard_error" not in theory


def test_the_attack_of_training_is_two_more_axes(tmp_path):
    problem, ramp = power_law(300), sc.schedules.Linear(0, horizon=2, final=0.5)
    settings = {"learning_rate": 0.3, "times": [1, 4]}
    radii, shares = [None, 0.1, ramp, lambda t: t / 4], [0, 0.5]
    table = sc.sweep(problem, training_radius=radii, clean_share=shares, **settings, excess=True, out=tmp_path)
    assert table.training_radius.unique().tolist() == ["radius", 0.1, repr(ramp), "<lambda>"]
    alone = [sc.forecast(problem.replace(training_radius=r, clean_share=c), **settings) for r in radii for c in shares]
    assert_array_equal(table.risk, np.ravel([curves.risk for curves in alone]))
    assert_array_equal(table.excess[:12], np.ravel([curves.excess for curves in alone[:6]]))
    assert table.excess[12:].isna().all()
    with Counting(1) as executor:  # The first is the radius itself, and the second another function of the same name.
        sc.sweep(problem, training_radius=[0.3, lambda t: t / 5], **settings, out=tmp_path, executor=executor)
    assert executor.points == 1

    ax = sc.plot_heat_map(table, quantity="risk")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("training radius", "clean share")
    assert_array_equal(ax.collections[0].get_array(), table.risk[table.time == 4].to_numpy().reshape(4, 2).T)
    assert sc.plot_heat_map(table, x="clean_share").get_ylabel() == "training radius"
    assert len(sc.plot_trade_off(table).lines[0].get_xdata()) == 4
    with pytest.raises(ValueError, match="2 values of clean_share"):
        sc.plot_heat_map(table, y="ridge")


def test_a_folder_of_version_1_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "stored/0.1.0/sweep", tmp_path, dirs_exist_ok=True)
    problem = sc.Problem(sc.Gaussian([1.0] * 64), radius=0, teacher=[0.125] * 64)
    with Counting(1) as executor:
        table = sc.sweep(problem, learning_rate=[1.0], times=[1, 2], runs=1, out=tmp_path, executor=executor)
    assert (executor.points, table.source.tolist()) == (0, ["forecast"] * 2 + ["simulation"] * 2)
    assert_allclose(table.risk[:2], 0.5 * np.exp([-1, -2]))
    assert table.method.tolist() == ["ode"] * 2 + ["sgd"] * 2
    wider = sc.sweep(problem, learning_rate=[1.0, 0.1], times=[1, 2], runs=1, out=tmp_path)
    assert_array_equal(wider.risk[:4], table.risk)
    assert json.loads((tmp_path / "sweep.json").read_bytes())["version"] == 3


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_rows_even_when_its_worker_is_killed(tmp_path):
    problem, grid, blocked = power_law(150), GRID | {"runs": 2, "seed": 1}, tmp_path / "blocked"
    expected = sc.sweep(problem, **grid)

    def block_at_the_second_point():
        answer, calls = points.answer, []

        def blocking(*run, **how):
            calls.append(run)
            if len(calls) == 2:
                blocked.touch()
                time.sleep(3600)
            return answer(*run, **how)

        points.answer = blocking
        return os.getpid()

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        pd.testing.assert_frame_equal(sc.sweep(problem, **grid, executor=client.get_executor()), expected)
        (victim,) = client.run(block_at_the_second_point).values()
        killer = threading.Thread(target=lambda: wait_for(blocked.exists) or psutil.Process(victim).kill())
        killer.start()
        pd.testing.assert_frame_equal(sc.sweep(problem, **grid, executor=client, out=tmp_path / "out"), expected)
        killer.join()
        assert victim not in client.run(os.getpid).values()


def test_the_pictures():
    problem = isotropic(300, radius=0)
    with pytest.warns(sc.SaddlecastWarning):
        table = sc.sweep(
            problem, radius=[0.4, 1, 1.6], learning_rate=[0.1, 1, 10], ridge=[0, 1], times=10, method="ode"
        )
    with pytest.raises(ValueError, match="2 values of ridge"):
        sc.plot_heat_map(table)
    table = table[table.ridge == 0]
    ax, final = sc.plot_heat_map(table, problem=problem), table[table.time == 10]
    cells = ax.collections[0].get_array()
    assert cells.mask[2].all()
    assert_allclose(cells[0], final.adversarial_risk[final.learning_rate == 0.1])
    assert [text.get_text() for text in ax.texts] == ["teacher", "ridge", "zero"]
    assert [line.get_xdata()[0] for line in ax.lines[1:]] == pytest.approx(sc.optimum(problem).thresholds)
    assert_allclose(sc.plot_trade_off(table).lines[0].get_ydata(), final.groupby("radius").adversarial_risk.min())
