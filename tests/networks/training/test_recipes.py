import dataclasses
import json
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from saddlecast.torch import IntervalNet, Recipe, RobustLoss, certify, train
from saddlecast.torch._training.recipes import adapted, as_settings, from_settings

MODEL = nn.Identity()


def test_the_defaults_are_the_fast_recipe_but_for_its_length():
    fast = Recipe.named("fast", dataset="mnist", epochs=10, validations=None)
    assert Recipe(radius=0.3) == fast


@pytest.mark.parametrize(
    ("given", "implied"),
    [
        ({"learning_rate": 1e-3}, {"scale_rates": False}),
        ({"learning_rate": 1e-3, "scale_rates": True}, {"scale_rates": True}),
        ({"scale_rates": False}, {"learning_rate": 2e-3}),
        ({"smoothing": 0.5}, {"method": "smoothed-gda", "overshoot": 1}),
        ({"smoothing": 0.5, "method": "pgd"}, {"method": "pgd"}),
        ({"step_size": 0.05}, {"overshoot": 1}),
    ],
)
def test_a_setting_that_is_given_is_not_undone_by_a_default(given, implied):
    recipe = Recipe(radius=0.1, **given)
    assert as_settings(recipe).items() >= (given | implied).items()
    assert pickle.loads(pickle.dumps(recipe)) == dataclasses.replace(recipe) == recipe


def test_the_quick_recipe_is_that_of_a_stored_command():
    path = Path(__file__).parents[2] / "stored/0.2.0/networks/command/training.json"
    stored = from_settings(json.loads(path.read_bytes())["recipe"])
    options = {name: getattr(stored, name) for name in ("radius", "epochs", "batch_size", "learning_rate", "precision")}
    assert Recipe.named("quick", dataset="mnist", **options) == stored


def test_a_resumed_run_takes_the_settings_that_the_call_leaves_out(few, tmp_path):
    def run(recipe, **options):
        torch.manual_seed(0)
        return train(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), few, recipe, seed=0, **options)

    recipe = Recipe(radius=0.1, method="smoothed-gda", epochs=2, batch_size=30, attack_steps=2)
    run(recipe, folder=tmp_path, callback=lambda *_: True)
    with pytest.raises(ValueError, match="method was 'smoothed-gda' and is now 'pgd'"):
        run(Recipe(radius=0.1, method="pgd"), folder=tmp_path, resume=True)
    assert run(Recipe(radius=0.1), folder=tmp_path, resume=True).losses.tolist() == run(recipe).losses.tolist()


def test_the_overshoot_stops_at_the_range_of_a_pixel(few):
    assert train(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), few, Recipe(radius=0.9, epochs=1)).success


def test_only_interval_training_of_an_ordinary_network_starts_gently():
    bounded = dataclasses.replace(Recipe(radius=0.1), method="ibp")
    certified = Recipe.named("certified", dataset="mnist")
    cases = [(bounded, MODEL), (certified, MODEL), (certified, IntervalNet((1, 8, 8))), (Recipe(radius=0.1), MODEL)]
    assert [adapted(*case).clean_share for case in cases] == [0.5, 0.5, 0, 0]


def test_the_clean_share_mixes_the_two_losses():
    model, points, labels = nn.Linear(5, 2), torch.randn(6, 5), torch.arange(6) % 2
    worst = points + 0.4 * (model.weight[1 - labels] - model.weight[labels]).sign()
    expected = 0.25 * cross_entropy(model(points), labels) + 0.75 * cross_entropy(model(worst), labels)
    for method in ("pgd", "ibp"):
        loss = RobustLoss(model, radius=0.4, norm="linf", bounds=None, method=method)
        torch.testing.assert_close(loss(points, labels, clean_share=0.25), expected)


@pytest.mark.slow
def test_interval_training_needs_no_special_initial_weights(digits):
    images, labels = digits
    hidden = [layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.ReLU())]
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10))
    train(model, (images[:1400], labels[:1400]), Recipe(radius=0.1, method="ibp", precision="float32"), seed=0)
    proof = certify(model, (images[1400:], labels[1400:]), radius=0.1)
    assert proof.clean_accuracy > 0.88
    assert proof.certified_accuracy > 0.6
