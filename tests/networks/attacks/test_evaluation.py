import importlib.util

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from saddlecast import SaddlecastWarning
from saddlecast.torch import evaluate

LINF = {"radius": 0.1, "norm": "linf"}


class Through(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def linear_case(classes, order, radius):
    """A linear model, points far from any bound, their labels, and which of them are truly robust."""
    model, points = nn.Linear(12, classes, bias=False), torch.randn(150, 12)
    labels = model(points).argmax(1)
    normals = (model.weight[labels, None] - model.weight).detach()
    margins = (normals * points[:, None]).sum(2) - radius * normals.norm(order, dim=2)
    return model, (points, labels), (margins >= 0).all(1).numpy()


@pytest.mark.parametrize(("norm", "order", "radius"), [("linf", 1, 0.1), ("l2", 2, 0.3)])
def test_robust_accuracy_is_exact_for_a_linear_model(norm, order, radius):
    model, data, truth = linear_case(6, order, radius)
    result = evaluate(model, data, radius=radius, norm=norm, bounds=None)
    np.testing.assert_array_equal(result.robust, truth)
    assert 0.2 < result.robust_accuracy == min(result.accuracies.values()) < result.clean_accuracy == 1
    assert result.confidence_interval == pytest.approx(binomtest(int(truth.sum()), 150).proportion_ci())
    assert result.success


def test_every_form_of_data_gives_the_same_figures(classifier, few):
    forms = [few, (few[0].numpy(), few[1].numpy()), TensorDataset(*few), DataLoader(TensorDataset(*few), 60)]
    with torch.inference_mode():
        results = [evaluate(classifier, data, steps=4, **LINF) for data in forms]
    assert all(result.accuracies == results[0].accuracies for result in results)
    assert results[0].clean_accuracy == pytest.approx((classifier(few[0]).argmax(1) == few[1]).float().mean().item())


def test_the_ends_of_the_range_of_radii(classifier, few):
    still, anything = (evaluate(classifier, few, radius=radius, norm="linf") for radius in (0, 1))
    assert still.robust_accuracy == still.clean_accuracy > 0.85
    assert anything.robust_accuracy == 0
    assert anything.confidence_interval == pytest.approx((0, 1 - 0.025 ** (1 / 60)))


@pytest.mark.parametrize(
    ("defence", "words"),
    [
        (lambda x: (16 * x).round() / 16, "zero or NaN"),
        (lambda x: x.detach(), "No gradient reaches"),
        (lambda x: x + 0.02 * torch.randn_like(x), "different answers"),
        (lambda x: 2 * x.detach() - x, "change them at will"),
        (lambda x: 2 * x.detach() - x, "random noise broke"),
    ],
)
def test_masked_and_random_gradients_get_a_warning(classifier, few, defence, words):
    with pytest.warns(SaddlecastWarning) as caught:
        result = evaluate(nn.Sequential(Through(defence), classifier), few, radius=0.3, norm="linf", steps=5)
    assert any(words in warning for warning in result.warnings)
    assert [str(warning.message) for warning in caught] == list(result.warnings)


def test_a_single_step_that_beats_many_gets_a_warning(classifier, few):
    def honest_on_the_grid(x):  # The clean pixels are sixteenths. Elsewhere the gradient points the wrong way.
        return x if (16 * x == (16 * x).round()).all() else 2 * x.detach() - x

    with pytest.warns(SaddlecastWarning) as caught:
        evaluate(nn.Sequential(Through(honest_on_the_grid), classifier), few, steps=5, **LINF)
    assert any("a single step broke" in str(warning.message) for warning in caught)


def test_a_model_that_expects_other_units_gets_a_warning(classifier, few):
    with pytest.warns(SaddlecastWarning, match="normalise them once"):
        evaluate(nn.Sequential(Through(lambda x: x + 100), classifier), few, radius=0, norm="linf")


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.slow
def test_apgd_works_with_few_classes_and_leaves_the_global_generator_alone(classes):
    pytest.importorskip("pyautoattack")
    model, data, truth = linear_case(classes, 1, 0.1)
    state = torch.get_rng_state()
    result = evaluate(model, data, bounds=(-9, 9), attacks=["apgd"], batch_size=150, **LINF)
    assert torch.equal(state, torch.get_rng_state())
    assert truth.mean() <= result.accuracies["apgd"] <= truth.mean() + 0.02


@pytest.mark.slow
def test_all_of_autoattack_breaks_a_model_with_no_gradient_and_leaves_its_weights_alone(classifier, few):
    pytest.importorskip("pyautoattack")
    model = nn.Sequential(Through(lambda x: (16 * x).round() / 16), classifier)
    data = few[0][:2], classifier(few[0][:2]).argmax(1)
    result = evaluate(model, data, radius=0.3, norm="linf", attacks=["fgsm", "autoattack"])
    assert result.accuracies == {"clean": 1, "fgsm": 1, "autoattack": 0}
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


def test_bad_input_is_named(classifier, few, monkeypatch):
    for data, attacks, words in [
        (few, ["pdg"], "'pgd'"),
        (few, [], "empty"),
        ([], "pgd", "no images"),
        (3, "pgd", "int"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            evaluate(classifier, data, attacks=attacks, **LINF)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install pyautoattack"):
        evaluate(classifier, few, attacks=["apgd"], **LINF)


def test_each_class_has_its_figures_under_its_name():
    model, (points, labels), truth = linear_case(4, 1, 0.1)
    labels[:10] = (labels[:10] + 1) % 4
    truth[:10], kept = False, labels != 2
    data = TensorDataset(points[kept], labels[kept])
    data.classes = ["ant", "bee", "cat", "ant"]
    result = evaluate(model, DataLoader(data, 40), bounds=None, steps=5, **LINF)
    assert list(result.by_class) == ["ant (0)", "bee", "ant (3)"]
    for label, figures in zip((0, 1, 3), result.by_class.values(), strict=True):
        rows = (labels == label).numpy()
        assert figures == pytest.approx((rows.sum(), rows[10:].sum() / rows.sum(), truth[rows].mean()))
    assert result.by_class[result.worst_class].robust_accuracy == min(row[2] for row in result.by_class.values())
    assert list(evaluate(model, (points, labels), radius=0, norm="l2", bounds=None).by_class) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="each of the model's 4 classes"):
        evaluate(model, data, bounds=None, class_names=["ant"], **LINF)


def test_the_examples_are_attacks_that_succeeded_across_classes(classifier, few):
    order = few[1].argsort()
    examples = evaluate(classifier, (few[0][order], few[1][order]), radius=0.3, norm="linf", batch_size=16).examples
    assert len({example.label for example in examples}) == len(examples) == 8
    for image, attacked, label, prediction in examples:
        assert classifier(torch.stack([image, attacked])).argmax(1).tolist() == [label, prediction] != [label, label]
        assert (attacked - image).abs().max() <= 0.3 + 1e-6
