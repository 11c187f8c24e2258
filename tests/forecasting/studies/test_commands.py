"""The commands demo, forecast and figures, as a user runs them."""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from examples_of import power_law, standardised
from numpy.testing import assert_allclose

import saddlecast as sc
from saddlecast._cli import main
from saddlecast._forecasting.studies import table_study
from saddlecast._io.tables.preparation import open_table

EXAMPLES = Path(__file__).parents[3] / "examples"
VERSION_1 = Path(__file__).parents[2] / "stored/0.1.0/experiment.toml"
DIABETES = (EXAMPLES / "diabetes.csv", "--target", "progression", "--ignore", "sex")


@pytest.fixture
def run(tmp_path):
    def run(*arguments, status=0):
        result = CliRunner().invoke(
            main, [*map(str, arguments), "--out", str(tmp_path / "out")], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        if status != 2 and arguments[0] != "figures":
            result.summary = json.loads((tmp_path / "out/summary.json").read_text(encoding="utf-8"))
            result.curves, result.page = (
                pd.read_csv(tmp_path / "out/curves.csv"),
                (tmp_path / "out/report.html").read_text(encoding="utf-8"),
            )
        return result

    return run


@pytest.mark.slow
def test_demo(run):
    result = run("demo")
    assert (result.stderr, result.summary["sound"]) == ("", True)
    assert "standard deviations" in result.stdout
    assert result.summary["largest_gap"] < 0.02
    assert result.summary["largest_accuracy_gap"] < 0.04
    held_out = result.summary["final"]["forecast"]["validation_robust_accuracy"]
    assert re.search(rf"On the held-out rows, expect .* and {held_out:.1%} under attack", result.summary["verdict"])
    assert "The forecast is the mean of" in result.summary["verdict"]
    assert "Would more rows help?" in result.page
    assert set(re.findall(r'(?:src|href)="(\w*)', result.page)) == {"data"}


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_a_table_is_scaled_and_gets_a_safe_rate(run):
    result = run("forecast", *DIABETES, "--radius", 0.3, "--runs", 0, "--steps", 500, "--holdout", 0)
    rows = standardised(pd.read_csv(DIABETES[0]).drop(columns="sex").to_numpy())
    problem = sc.Problem(sc.Samples(rows[:, :-1], rows[:, -1]), radius=0.3, fit_intercept=True)
    expected = sc.forecast(problem, learning_rate=result.summary["settings"]["learning_rate"], steps=500)
    assert_allclose(result.curves["adversarial_risk"], expected.adversarial_risk, rtol=1e-5)
    assert result.summary["warnings"] == []


@pytest.mark.slow
def test_a_plan_is_compared_with_the_best_constant_rate_and_stored(run, tmp_path, request):
    result = run("forecast", *DIABETES, "--radius", 0.3, "--learning-rate", "planned")
    final = result.summary["final"]
    assert result.summary["optimum"]["objective"] < final["forecast"]["objective"] < final["constant"]["objective"]
    assert result.summary["warnings"] == []
    assert "best constant rate" in result.page
    request.getfixturevalue("_unrendered")
    again = run("forecast", *DIABETES, "--radius", 0.3, "--learning-rate", tmp_path / "out/schedule.json")
    assert again.summary["final"]["forecast"] == final["forecast"]


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_a_large_table_is_sampled_in_chunks(run, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(20_000, 20))).add_prefix("x")
    rows["<b>y"] = rows.sum(axis=1) + rng.normal(size=len(rows))
    rows.to_parquet(tmp_path / "large.parquet")
    monkeypatch.setattr(table_study, "_MOST_CELLS", 100_000)
    flags = "--target <b>y --radius 0.2 --epochs 0.05 --learning-rate 0.05 --runs 3"
    result = run("forecast", tmp_path / "large.parquet", *flags.split())
    assert "5,000 rows drawn at random from the 20,000" in result.stderr
    assert result.curves["step"].iloc[-1] == 800  # A fifth of the rows are held out.
    assert "<b>" not in result.page


@pytest.mark.usefixtures("_unrendered")
def test_an_experiment_file_of_version_1(run):
    result = run("forecast", VERSION_1)
    problem = power_law(100, loss=sc.losses.Huber(0.5), noise_std=0.1, ridge=0.01)
    expected = sc.forecast(problem, learning_rate=sc.schedules.Cosine(1, horizon=5), times=[0, 1, 5], batch_size=2)
    assert_allclose(result.curves["objective"], expected.objective)
    assert result.summary["settings"]["runs"] == 4


@pytest.mark.parametrize(
    "example", sorted({*EXAMPLES.glob("*.toml")} - {*EXAMPLES.glob("*-threat.toml")}), ids=lambda path: path.name
)
@pytest.mark.slow
def test_the_examples_run(run, example):
    assert run("forecast", example, "--horizon", 0.05).summary["sound"]


@pytest.mark.slow
def test_repeated_options_make_a_sweep(run):
    wine = EXAMPLES / "wine.csv", "--target", pd.read_csv(EXAMPLES / "wine.csv").columns[-1]
    assert "--positive" in run("forecast", *wine, "--radius", 0.1, "--loss", "hinge", status=2).stderr
    label = pd.read_csv(wine[0]).iloc[0, -1]
    result = run("forecast", *wine, "--positive", label, "--radius", 0.1, "--radius", 0.5, "--runs", 3)
    assert [best["radius"] for best in result.summary["best"]] == [0.1, 0.5]
    assert set(result.curves["source"]) == {"forecast", "simulation"}


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_the_verdict_sees_a_theory_whose_accuracy_alone_is_off(run, tmp_path):
    rng = np.random.default_rng(0)
    category = rng.integers(50, size=400)
    np.savez(tmp_path / "t.npz", x=np.eye(50)[category], y=category % 2)
    flags = "--target y --no-scale --no-intercept --radius 0.02 --learning-rate 1 --steps 30 --holdout 0"
    theory = run("forecast", tmp_path / "t.npz", *flags.split(), "--method", "ode").summary
    assert theory["largest_gap"] < 0.01 < 0.2 < theory["largest_accuracy_gap"]
    assert (theory["sound"], theory["method"]) == (False, "ode")
    default = run("forecast", tmp_path / "t.npz", *flags.split())
    assert (default.summary["sound"], default.summary["method"]) == (True, "runs")
    assert default.curves["standard_error_accuracy"].max() <= 0.01


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_a_rate_is_shown_in_both_units(run):
    flags = "--radius 0.3 --steps 20 --runs 0 --learning-rate 0.01"
    assert "γ = 0.01, which is lr = γ/d = 0.00111" in run("forecast", *DIABETES, *flags.split()).stdout
    with_momentum = run("forecast", *DIABETES, *flags.split(), "--momentum", 0.1)
    assert "lr = 0.01 a step, as in PyTorch, which is γ = d·lr = 0.09" in with_momentum.stdout


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_training_may_see_another_attack_than_the_measured_one(run):
    flags = "--radius 0.3 --steps 200 --runs 0 --learning-rate 0.2 --holdout 0"
    robust = run("forecast", *DIABETES, *flags.split()).summary["final"]["forecast"]
    for weaker in (("--training-radius", 0), ("--clean-share", 1)):
        final = run("forecast", *DIABETES, *flags.split(), *weaker).summary["final"]["forecast"]
        assert final["squared_norm"] > 1.3 * robust["squared_norm"]


def test_the_results_never_replace_the_table(run, tmp_path):
    table = tmp_path / "out/curves.csv"
    table.parent.mkdir()
    table.write_bytes(DIABETES[0].read_bytes())
    assert "is an input" in run("forecast", table, *DIABETES[1:], "--radius", 0.3, status=2).stderr
    assert table.read_bytes() == DIABETES[0].read_bytes()


@pytest.mark.parametrize("question", [sc.forecast, functools.partial(sc.simulate, runs=4, seed=0)])
@pytest.mark.slow
def test_curves_save_what_the_command_writes(question, tmp_path):
    curves = question(power_law(20), learning_rate=lambda t: 0.3, steps=[0, 10, 40])
    curves.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "curves.csv", "summary.json"}
    saved = pd.read_csv(tmp_path / "curves.csv")
    assert_allclose(saved["adversarial_risk"], np.atleast_2d(curves.adversarial_risk).mean(axis=0))
    assert "for 40 steps" in json.loads((tmp_path / "summary.json").read_text(encoding="utf-8"))["verdict"]


@pytest.mark.slow
def test_divergence_is_reported_with_status_1(run):
    result = run("forecast", *DIABETES, "--radius", 0.3, "--learning-rate", 30, status=1)
    assert (result.summary["status"], result.summary["sound"]) == ("diverged", False)
    assert "forecast to fail" in result.page


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("radius", "raduis", "Did you mean 'radius'"),
        ("beta", "bta", "Did you mean 'beta'"),
        ('"random"', '"randm"', "Did you mean 'random'"),
        ("version = 1", "version = 99", "Upgrade saddlecast"),
        ("dimension = 100", "", "needs the key 'dimension'"),
        ("[[classes]]", "[[classes]]\nruns = 3", "Move it above"),
        ("radius = 0.3", "radius = -1", "radius must be at least 0"),
        ("radius = 0.3", 'radius = "big"', "radius must be a number"),
        ("radius = 0.3", "radius 0.3", "not valid TOML"),
    ],
)
def test_a_bad_experiment_file(run, tmp_path, old, new, message):
    (tmp_path / "bad.toml").write_text(VERSION_1.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert message in run("forecast", tmp_path / "bad.toml", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*DIABETES,), "--radius"),
        ((*DIABETES, "--radius", "nan"), "not a finite number"),
        ((DIABETES[0], "--target", "progresion", "--radius", 1), "Did you mean 'progression'"),
        ((*DIABETES, "--radius", 1, "--loss", "hubr"), "Did you mean 'huber'"),
        ((*DIABETES, "--radius", 1, "--loss", "hinge"), "needs two classes"),
        ((*DIABETES, "--radius", 1, "--learning-rate", "planed"), "Did you mean 'planned'"),
        ((*DIABETES, "--radius", 1, "--batch-size", 10**13), "can be at most 1,000,000,000"),
        ((*DIABETES, "--radius", 1, "--horizon", 1e12, "--runs", 1000), "would take about"),
        ((VERSION_1, "--target", "y"), "--target is for tables"),
    ],
)
def test_bad_options(run, arguments, message):
    assert message in run("forecast", *arguments, status=2).stderr


@pytest.mark.slow
def test_figures_come_with_their_numbers(run, tmp_path):
    run("figures", "--only", 5, "--only", 6)
    ends = pd.read_csv(tmp_path / "out/figure6.csv").groupby(["panel", "setting", "kind"])["value"].last().unstack()
    assert len(ends) == 15
    assert_allclose(ends["forecast"], ends["fixed point"], rtol=1e-3)
    assert [title.split("“")[1] for title in pd.read_csv(tmp_path / "out/figure5.csv")["panel"].unique()] == [
        "teacher”",
        "ridge”",
        "zero”",
    ]
    assert (tmp_path / "out/figure5.png").read_bytes().startswith(b"\x89PNG")


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from saddlecast._cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "forecast" in loaded
    assert not {"numpy", "numba", "pandas", "matplotlib", "torch"} & set(loaded)


@pytest.mark.slow
@pytest.mark.usefixtures("_unrendered")
def test_separable_classes_are_forecast_without_an_optimum(tmp_path):
    wine = Path(__file__).parents[3] / "examples" / "wine.csv"
    arguments = ["forecast", str(wine), "--target", "cultivar", "--positive", "A", "--radius", "0.1"]
    result = CliRunner().invoke(main, [*arguments, "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert "The forecast holds" in result.output
    assert "At the optimum" not in result.output


def test_an_endlessly_nested_experiment_file_is_refused(run, tmp_path):
    (tmp_path / "deep.toml").write_text("radius = " + "[" * 5000, encoding="utf-8")
    assert "not valid TOML" in run("forecast", tmp_path / "deep.toml", status=2).stderr


def test_a_held_out_row_has_no_copy_among_the_training_rows():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "y"])
    table = open_table(pd.concat([frame] * 3), target="y")
    problem = table_study.study_of_table(table, grid={"radius": [0.1]}, when={}).problem
    assert len(problem.validation.targets) > 30
    assert not np.isin(problem.validation.targets, problem.data.targets).any()
