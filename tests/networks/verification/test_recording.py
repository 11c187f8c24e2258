"""What a recording cannot vouch for is refused, and the allowance follows the arithmetic in use."""

import json
import random

import numpy as np
import pytest
import torch
from random_networks import Function
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune

from saddlecast import SaddlecastWarning
from saddlecast.torch import RobustLoss, certify, report
from saddlecast.torch._verification import recording
from saddlecast.torch._verification.readers import arithmetic


class Rectify(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clamp(min=0)


class Unchanged(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x


def changed_through(alias):
    def function(x):
        hidden = x.relu()
        alias(hidden).mul_(0.5)
        return hidden

    return function


def with_a_fallback(x):
    try:
        return x.sin()
    except ValueError:
        return x


def changed_through_a_view(x):
    x = x + 0
    x[:, :1].mul_(-1)
    return x


def under_autocast(x):
    with torch.autocast("cpu"):
        return x @ torch.eye(3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (torch.sin, "`sin`"),
        (nn.LayerNorm(3), "`layer_norm`"),
        (lambda x: x * (x == 0), "`eq`"),
        (lambda x: x * x.isfinite().all(), "`isfinite`"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "`numpy`"),
        (lambda x: x.data, "`data`"),
        (lambda x: x / (1 + x), "`div` with a divisor"),
        (lambda x: torch.div(x, 0.1, rounding_mode="floor"), "`div` with these arguments"),
        (lambda x: x.half().float(), "`half`"),
        (lambda x: x.to(torch.bfloat16).float(), "`to` to a lower precision"),
        (lambda x: x.view(torch.int32).float(), "`view`"),
        (lambda x: F.dropout(x, 0.5), "`dropout` that stays on"),
        (nn.BatchNorm1d(3, track_running_stats=False), "`batch_norm` without running statistics"),
        (lambda x: torch.zeros(x.shape).add_(x), "`add` in place on a constant"),
        (lambda x: -x.softmax(1), "after a softmax"),
        (lambda x: x.softmax(0), "`softmax` except over the classes"),
        (lambda x: torch.ones(len(x), 3), "not computed from the input"),
        (changed_through_a_view, "changed in place through a view"),
        (under_autocast, "autocast"),
        (changed_through(torch.autograd.Variable), "changed in place through a view"),
        (changed_through(torch.Tensor), "`alias`"),
        (changed_through(lambda x: x.as_subclass(torch.Tensor)), "`alias`"),
        (Rectify.apply, "`Rectify`, a custom autograd Function"),
        (Unchanged.apply, "`Unchanged`, a custom autograd Function"),
        (with_a_fallback, "`sin`"),
        (lambda x: x + 1e-6 * torch.randn(3), "`randn`, which makes the model random"),
        (lambda x: x + (torch.rand(3, generator=torch.Generator()) > 2), "`rand`, which makes the model random"),
        (lambda x: -x if random.random() < 1e-9 else x, "a draw from `random`"),
        (lambda x, rng=np.random.default_rng(0): x + 1e-9 * rng.normal(), "changes between calls"),  # noqa: B008
        (lambda x: x / len(x), "changes between calls"),
        (lambda x: x if torch.is_grad_enabled() else -x, "changes between calls"),
        (lambda x: x if type(x) is torch.Tensor else 2 * x, "one thing for real inputs"),
        (lambda x: -x if len(x) == 1 else x, "depend on the batch's size"),
        (lambda x: x + x.max(1, keepdim=True).indices, "`add` of the indices from `max`"),
        (lambda x: x - 1e-6 * x.mean(), "`mean` where a row's answer depends on the rest of its batch"),
        (lambda x: x - x[0], "rest of its batch"),
        (lambda x: x.flip(0), "rest of its batch"),
        (lambda x: x.t().reshape(x.shape), "rest of its batch"),
        (lambda x: x + x.t().reshape(x.shape), "rest of its batch"),
        (lambda x: torch.eye(len(x)).flip(0) @ x, "rest of its batch"),
        (lambda x: x + torch.arange(len(x))[:, None], "a constant that differs between rows"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(function, words):
    model = function if isinstance(function, nn.Module) else Function(function)
    with pytest.raises(ValueError, match=f"bounds cannot follow .*{words}"):
        certify(model, (torch.rand(4, 3), torch.arange(4) % 3), radius=0.1)


def test_l2_interval_training_half_precision_and_torchscript_are_refused(classifier, few):
    with pytest.raises(ValueError, match="for norm='linf'"):
        RobustLoss(classifier, radius=0.1, norm="l2", method="ibp")
    with pytest.warns(DeprecationWarning, match="jit"), pytest.raises(ValueError, match="TorchScript"):
        certify(torch.jit.trace(classifier, few[0]), few, radius=0.1)
    with pytest.raises(ValueError, match=r"model\.float\(\)"):
        certify(classifier.bfloat16(), few, radius=0.1)


def test_autocast_about_the_call_is_refused(classifier, few):
    with torch.autocast("cpu"), pytest.raises(ValueError, match="autocast"):
        certify(classifier, few, radius=0.01)


@pytest.mark.skipif(not torch._nnpack_available(), reason="This build of PyTorch has no NNPACK.")
def test_winograd_convolutions_are_refused_with_the_setting_that_avoids_them(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    model, data = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten()), (torch.rand(2, 1, 4, 4), torch.tensor([0, 1]))
    with pytest.raises(ValueError, match=r"Winograd.*nnpack\.set_flags\(False\)"):
        certify(model, data, radius=0.01)
    with torch.backends.nnpack.flags(enabled=False):
        assert np.isfinite(certify(model, data, radius=0.01).margins).all()
    report(model, (data[0], model(data[0]).argmax(1)), tmp_path, radius=1e-4, norm="linf", radii=[], attacks=["fgsm"])
    assert json.loads((tmp_path / "evaluation.json").read_text(encoding="utf-8"))["certified_accuracy"] == 1


@pytest.mark.parametrize(("precision", "bits"), [("high", 10), ("medium", 7)])
def test_products_in_tf32_or_bfloat16_are_allowed_for(precision, bits):
    """The first input is the larger, but only in bits that such a product does not read."""
    model, point = nn.Linear(2, 1), torch.tensor([[1 + 2.0 ** -(bits + 2), 1.0]])
    model.load_state_dict({"weight": torch.tensor([[1.0, -1.0]]), "bias": torch.tensor([-(2.0 ** -(bits + 4))])})
    options = {"data": (point, torch.tensor([1])), "radius": 0, "bounds": None}
    assert certify(model, **options).certified.all()
    torch.set_float32_matmul_precision(precision)
    try:
        assert not certify(model, **options).certified.any()
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_constant_that_the_model_changes_later_is_recorded_as_it_was():
    def reuses_a_buffer(x):
        shift = torch.tensor([0.0, 0.5])
        x = x + shift
        shift.zero_()
        return x + shift

    proof = certify(Function(reuses_a_buffer), (torch.tensor([[0.9, 0.1]]), torch.tensor([0])), radius=0.1)
    assert proof.margins == pytest.approx([0.1], abs=1e-5)


class Remembers(nn.Module):
    """It adds a share of its last input, if that had the same shape, as a spiking layer does."""

    def __init__(self, share):
        super().__init__()
        self.share, self.last = share, torch.zeros(0)

    def forward(self, x):
        echo = self.share * self.last if self.last.shape == x.shape else 0
        self.last = x.detach()
        return x + echo


@pytest.mark.parametrize("rows", [1, 5])
def test_a_model_that_remembers_its_last_input_is_refused_and_keeps_no_stand_in(rows):
    data = torch.tensor([[0.9, 0.2]] * rows), torch.zeros(rows, dtype=torch.long)
    harmless, stateful = Remembers(0.0), Remembers(-2.0)
    assert certify(harmless, data, radius=0.1).certified.all()
    with pytest.raises(ValueError, match="bounds cannot follow"):
        certify(stateful, data, radius=0.1)
    assert type(harmless.last) is type(stateful.last) is torch.Tensor


def test_a_model_whose_gpu_kernels_are_not_covered_is_proved_for_the_cpu(monkeypatch, classifier, few):
    prune.l1_unstructured(classifier[1], "weight", 0.1)  # Such a model refuses a plain deep copy.
    expected = certify(classifier, few, radius=0.02)
    classifier(few[0])
    errors = [arithmetic.AcceleratorKernelError("Set torch.backends.cudnn.enabled = False.")]

    def refusing_once(*arguments):
        if errors:
            raise errors.pop()
        return arithmetic.arithmetic_of(*arguments)

    monkeypatch.setattr(recording, "arithmetic_of", refusing_once)
    stream = zip(*(column.split(25) for column in few), strict=True)
    with pytest.warns(SaddlecastWarning, match="copy of this model on the CPU.*cudnn.enabled"):
        proof = certify(classifier, stream, radius=0.02)
    np.testing.assert_allclose(proof.margins, expected.margins)
    assert proof.device == "cpu"
    assert "on a CPU" in proof.message


def test_rows_of_two_shapes_are_refused():
    batches = [(torch.rand(2, 2, side), torch.tensor([0, 1])) for side in (3, 4)]
    with pytest.raises(ValueError, match="one shape"):
        certify(Function(lambda x: x.sum(2)), batches, radius=0.1)
