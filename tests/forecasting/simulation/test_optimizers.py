"""Real runs under every norm, optimizer and sampling, against PyTorch."""

import numpy as np
import pytest
import torch_loop
from numpy.testing import assert_allclose, assert_array_equal

import saddlecast as sc
from saddlecast.optimizers import SGD, Adam, AdamW

OPTIMIZERS = [
    SGD(0.05),
    SGD(0.05, 0.9, weight_decay=0.02),
    SGD(lambda step: 0.05 * 0.5 ** (step // 4), 0.8, nesterov=True),
    Adam(0.03, weight_decay=0.05),
    AdamW(sc.schedules.Cosine(0.05, horizon=12), (0.8, 0.99), 1e-3, 0.3),
]


def table(loss, rows=48, d=8, **settings):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, d)) + 0.3
    scores = features[:, :3] + 0.5 * rng.normal(size=(rows, 3))
    targets = {"softmax": scores.argmax(axis=1), "squared": scores[:, 0]}.get(loss, scores[:, 0] > 0)
    return sc.Problem(sc.Samples(features, targets), radius=0.1, loss=loss, fit_intercept=True, **settings)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda one: type(one).__name__)
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("budgets", [None, [0, 0.5, 1, 1, 2, 3, 0, 1]], ids=["even", "budgets"])
@pytest.mark.slow
def test_full_batches_take_pytorchs_steps(optimizer, loss, norm, budgets):
    start = np.random.default_rng(1).normal(size=(8, 3) if loss == "softmax" else 8) / 10
    problem = table(loss, norm=norm, budgets=budgets, ridge=0.03, start=start)
    risks, norms = torch_loop.train(problem, optimizer, epochs=12, batch_size=48)
    run = sc.simulate(problem, optimizer=optimizer, epochs=range(1, 13), batch_size=48, shuffle=True)
    assert_allclose(run.squared_norm[0], norms, rtol=1e-10)
    assert_allclose(run.adversarial_risk[0], risks, rtol=1e-6 if loss == "softmax" else 1e-10)


@pytest.mark.parametrize("optimizer", [OPTIMIZERS[0], OPTIMIZERS[3]], ids=["SGD", "Adam"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_ramp_and_a_clean_share_take_pytorchs_steps(optimizer, loss, norm):
    start = np.random.default_rng(1).normal(size=(8, 3) if loss == "softmax" else 8) / 10
    ramp = sc.schedules.PerStep(sc.schedules.Linear(0, horizon=9, final=0.3))
    problem = table(loss, norm=norm, start=start, training_radius=ramp, clean_share=0.3)
    risks, norms = torch_loop.train(problem, optimizer, epochs=12, batch_size=48)
    run = sc.simulate(problem, optimizer=optimizer, epochs=range(1, 13), batch_size=48, shuffle=True)
    assert_allclose(run.squared_norm[0], norms, rtol=1e-10)
    assert_allclose(run.adversarial_risk[0], risks, rtol=1e-6 if loss == "softmax" else 1e-10)


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_a_run_continues_from_its_weights(loss):
    problem, settings = table(loss), {"optimizer": SGD(0.1), "batch_size": 48, "shuffle": True}
    first, whole = (sc.simulate(problem, epochs=[epochs], runs=2, **settings) for epochs in (3, 7))
    assert first.weights.shape == ((2, 3, 8) if loss == "softmax" else (2, 8))
    assert first.intercept.shape == first.weights.shape[:-1]
    continued = problem.replace(start=first.weights[0], start_intercept=first.intercept[0])
    rest = sc.simulate(continued, epochs=[4], runs=2, **settings)
    assert_allclose(rest.weights, whole.weights, rtol=1e-10)
    assert_allclose(rest.intercept, whole.intercept, rtol=1e-10)


def test_square_weights_are_never_read_the_wrong_way_round():
    whole = table("softmax")
    problem = sc.Problem(sc.Samples(whole.data.features[:, :3], whole.data.targets), radius=0.1, loss="softmax")
    first = sc.simulate(problem, optimizer=SGD(0.1), batch_size=48, steps=[20], seed=0)
    with pytest.raises(ValueError, match="start is square"):
        problem.replace(start=first.weights[0])
    continued = problem.replace(start=first.weights[:1]).replace(norm="l2")
    assert_allclose(sc.simulate(continued, optimizer=SGD(0.1), steps=[0, 1]).risk[0, 0], first.risk[0, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "norm", "optimizer"),
    [("softmax", "linf", AdamW(0.1)), ("hinge", "l2", SGD(0.1, 0.9)), ("squared", "linf", SGD(0.15))],
)
@pytest.mark.slow
def test_the_mean_of_shuffled_runs_is_that_of_a_data_loader(loss, norm, optimizer):
    problem, settings = table(loss, rows=50, norm=norm), {"batch_size": 12}
    theirs = np.array([torch_loop.train(problem, optimizer, epochs=3, seed=seed, **settings)[0] for seed in range(60)])
    ours, independent = (
        sc.simulate(problem, optimizer=optimizer, steps=[4, 8, 12], shuffle=shuffle, runs=600, seed=0, **settings)
        for shuffle in (True, False)
    )
    errors = theirs.std(axis=0) * np.sqrt(1 / 60 + 1 / 600)
    assert np.all(np.abs(ours.adversarial_risk.mean(axis=0) - theirs.mean(axis=0)) < 3.5 * errors)
    assert np.any(np.abs(independent.adversarial_risk.mean(axis=0) - theirs.mean(axis=0)) > 3.5 * errors)


def test_a_large_table_in_single_precision_follows_pytorch():
    problem = table("softmax", rows=700, d=100, norm="linf")
    expected = torch_loop.train(problem, SGD(0.1, 0.9), epochs=5, batch_size=700)[0]
    run = sc.simulate(problem, optimizer=SGD(0.1, 0.9), epochs=range(1, 6), batch_size=700, shuffle=True)
    assert_allclose(run.adversarial_risk[0], expected, rtol=1e-5)


def test_a_seed_gives_the_same_shuffled_runs_on_any_number_of_threads():
    settings = {"optimizer": Adam(0.05), "epochs": 3, "batch_size": 5, "shuffle": True, "runs": 4, "seed": 3}
    one, two = (sc.simulate(table("softmax"), workers=workers, **settings) for workers in (1, 2))
    assert_array_equal(one.adversarial_risk, two.adversarial_risk)
    assert one.step[-1] == 3 * (48 // 5)
    assert one.accuracy[0, 0] == pytest.approx(1 / 3)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.slow
def test_gaussian_classes_train_like_a_large_sample_of_them(loss):
    rng, d, classes = np.random.default_rng(0), 6, 3 if loss == "softmax" else 2
    root, means, labels = rng.normal(size=(d, d)) / 2, rng.normal(size=(classes, d)) / 2, np.arange(60_000) % classes
    mixture = [
        sc.Gaussian(root.T @ root, mean=means[c], label=None if classes > 2 else 2 * c - 1) for c in range(classes)
    ]
    sample = sc.Samples(rng.normal(size=(60_000, d)) @ root + means[labels], labels)
    settings = {"optimizer": Adam(0.05), "steps": [5, 40], "batch_size": 16, "runs": 60, "seed": 0}
    exact, sampled = (
        sc.simulate(sc.Problem(data, radius=0.05, norm="linf", loss=loss), **settings) for data in (mixture, sample)
    )
    for name in ("adversarial_risk", "risk", "robust_accuracy"):
        assert_allclose(getattr(exact, name).mean(axis=0), getattr(sampled, name).mean(axis=0), rtol=0.03)


def test_softmax_runs_close_on_the_optimum():
    problem, settings = table("softmax", ridge=0.1), {"batch_size": 48, "shuffle": True, "runs": 2}
    runs, best = sc.simulate(problem, optimizer=SGD(0.3, 0.8), epochs=[0, 300], **settings), sc.optimum(problem)
    far = best.squared_norm + np.sum(best.intercept**2)
    assert_allclose(runs.squared_distance_to_optimum, [[far, 0]] * 2, atol=1e-4)
    assert_allclose(runs.excess[:, 1], 0, atol=1e-5)


def test_a_list_of_rates_is_asked_only_about_steps_that_are_taken():
    rates, problem = [0.1, 0.0, 0.05, 0.02], table("squared")
    run = sc.simulate(problem, optimizer=SGD(rates.__getitem__), steps=[0, 1, 2, 3, 4], seed=0)
    assert_allclose(run.learning_rate[0, :4], np.multiply(rates, 8))
    assert run.risk[0, 1] == run.risk[0, 2] != run.risk[0, 3]
