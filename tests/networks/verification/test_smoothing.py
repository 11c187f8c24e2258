import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils.data import TensorDataset

from saddlecast.torch import Recipe, RobustLoss, certify_smoothed, train
from saddlecast.torch._verification.smoothing import certified_radii


def halfspace():
    """Class 1 where 3x + 4y > 0. Its vote is the model itself, whose true radius is the distance to that line."""
    model = nn.Linear(2, 1, bias=False)
    model.weight.data = torch.tensor([[3.0, 4.0]])
    return model


def test_the_radius_of_a_linear_model_is_just_under_the_distance_to_its_boundary():
    points = torch.tensor([[0.6, 0.8], [-0.3, -0.4], [0.8, -0.6], [30, 40]])
    result = certify_smoothed(
        halfspace(), TensorDataset(points, torch.tensor([1, 1, 1, 1])), noise_std=0.5, draws=20_000
    )
    assert result.predictions.tolist() == [1, 0, -1, 1]
    assert (result.radii[:2] < [1, 0.5]).all()
    assert result.radii == pytest.approx([1, 0.5, 0, 0.5 * stats.norm.ppf(0.001 ** (1 / 20_000))], abs=0.06)
    assert result.radii[3] == result.largest_radius
    assert [result.accuracy_at(radius) for radius in (0, 1.2, 5)] == [0.5, 0.25, 0]
    assert "not for the model itself" in result.message


@pytest.mark.parametrize("distance", [0, 0.4])
def test_a_certificate_is_wrong_about_as_often_as_its_confidence_allows(distance):
    points, labels = distance * torch.tensor([0.6, 0.8]).expand(300, 2), torch.ones(300)
    result = certify_smoothed(halfspace(), (points, labels), noise_std=0.5, draws=200, confidence=0.8)
    assert 0.1 < (result.radii > distance).mean() < 0.27


def test_the_lower_bound_is_clopper_and_pearsons():
    wins = np.array([0, 1, 50, 70, 99, 100])
    lower = [stats.binomtest(int(k), 100, alternative="greater").proportion_ci(0.99).low for k in wins]
    assert certified_radii(wins, 100, 2.0, 0.99) == pytest.approx(2 * stats.norm.ppf(lower).clip(0))


def test_a_random_model_is_certified_but_one_that_mixes_its_batch_is_refused():
    data = torch.tensor([[3.0, 0], [0, 3.0]]), torch.tensor([0, 1])
    noisy = nn.Identity()
    noisy.register_forward_hook(lambda _, __, output: output + 0.1 * torch.randn_like(output))
    assert certify_smoothed(noisy, data, noise_std=0.25).accuracy_at(0.5) == 1
    with pytest.raises(ValueError, match="rest of its batch"):
        certify_smoothed(nn.BatchNorm1d(2, track_running_stats=False), data, noise_std=0.25)


def test_a_model_that_gives_nan_gets_no_certificate():
    model = nn.Identity()
    model.register_forward_hook(lambda _, __, output: output * torch.nan)
    result = certify_smoothed(model, (torch.rand(2, 2), torch.zeros(2)), noise_std=0.25)
    assert (result.predictions.tolist(), result.accuracy_at(0)) == ([-1, -1], 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"noise_std": 0}, "above 0"), ({"confidence": 99.9}, "below 1"), ({"draws": 9}, "Take more")],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        certify_smoothed(halfspace(), (torch.rand(2, 2), torch.zeros(2)), **{"noise_std": 0.25} | options)


def test_training_noise_is_gaussian_and_not_clipped():
    model, seen = nn.Linear(1, 2), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    RobustLoss(model, radius=1, norm="l2", method="noise", noise_std=0.3)(torch.zeros(4000, 1), torch.zeros(4000))
    assert stats.kstest(seen[-1].flatten().numpy() / 0.3, "norm").pvalue > 0.01
    with pytest.raises(ValueError, match="norm='l2'"):
        Recipe(radius=0.5, method="noise")


@pytest.mark.slow
def test_training_under_noise_certifies_more(classifier, digits, few):
    before = certify_smoothed(classifier, few, noise_std=0.4, draws=300).accuracy_at(0.4)
    recipe = Recipe(radius=0.8, norm="l2", method="noise", epochs=20, precision="float32")
    run = train(classifier, (digits[0][:1000], digits[1][:1000]), recipe, validation=few, validate_every=400, seed=0)
    assert run.recipe.noise_std == 0.4
    assert "noisy accuracy in validation" in run.message
    assert certify_smoothed(classifier, few, noise_std=0.4, draws=300).accuracy_at(0.4) > before + 0.05
