"""No bound is above what a point of its region gives, or above the exact optimum."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from random_networks import ACTIVATIONS, BLOCKS, DenseResidual, Function, batch_norm, margins
from torch import nn

from saddlecast.torch import certify, pgd
from saddlecast.torch._attacks.ascent import attacking
from saddlecast.torch._threat import ThreatModel
from saddlecast.torch._verification.bounds.enclosure import by_crown
from saddlecast.torch._verification.bounds.query import BOUNDS, crown_bound
from saddlecast.torch._verification.graph.forms import Forms
from saddlecast.torch._verification.recording import Recording
from saddlecast.torch._verification.search.branching import branch
from saddlecast.torch._verification.search.inputs import InputSplitter
from saddlecast.torch._verification.search.units import UnitSplitter


def query_of(model, images, radius, norm="linf", bounds=(0, 1)):
    """The claim that the model's own answers are robust, and those answers."""
    threat = ThreatModel(radius, norm, bounds)
    with attacking(model, threat) as attacker:
        labels = attacker.classifier.logits(images).argmax(1)
        return Recording.of(attacker.classifier, images).query(threat, images, labels), labels


def check_sound(model, images, radius, norm="linf"):
    """No corner, random point or attack is outside any range, or below any bound. Returns CROWN's gap on the images."""
    query, labels = query_of(model.eval(), images, radius, norm)
    noise = torch.empty(20, *images.shape).uniform_(-1, 1)
    noise = torch.cat([noise, noise.sign()])
    if norm == "l2":
        noise = nn.functional.normalize(noise.flatten(2), dim=2).view_as(noise)
    attacked = pgd(model, images, labels, radius=radius, norm=norm, steps=5)
    points = torch.cat([images[None], attacked[None], images + radius * noise]).clamp(0, 1).flatten(0, 1)
    with torch.no_grad():
        logits = model(points.clone())
    found = margins(logits, labels.repeat(42)).view(42, -1)
    for bound in BOUNDS.values():
        assert (bound(query) <= found).all()

    enclosure = by_crown(query.graph, query.region, query.rounding)
    for values, bounds in zip(
        [*query.graph.values(points.double()), logits], [*enclosure.ranges, enclosure.ranges[-1]], strict=True
    ):
        values = values.reshape(42, *bounds.lower.shape)
        assert ((bounds.lower <= values) & (values <= bounds.upper)).all()
    return found[0] - crown_bound(query)


@pytest.mark.slow
@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(BLOCKS), max_size=4),
    st.sampled_from([0, 1e-3, 0.03, 0.3]),
    st.sampled_from(["linf", "l2"]),
    st.integers(0, 1000),
)
def test_no_point_of_the_ball_breaks_the_bound_of_a_random_network(blocks, radius, norm, seed):
    torch.manual_seed(seed)
    flatten = Function(lambda x: x.contiguous().view(x.size(0), -1))
    model = nn.Sequential(nn.Conv2d(2, 4, 3), *(block() for block in blocks), flatten, nn.Linear(64, 3))
    assert check_sound(model, torch.rand(3, 2, 6, 6), radius, norm).isfinite().all()


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.slow
def test_each_operation_is_sound_and_closes_on_the_logits_at_radius_zero(block):
    model, images = nn.Sequential(block(), nn.Flatten(), nn.Linear(64, 3)), torch.rand(3, 4, 4, 4)
    check_sound(model, 2 * images.sub(0.5).relu(), 0.05)
    query, labels = query_of(model, images, 0)
    gap = margins(model(images.clone()), labels) - crown_bound(query)
    jumps = isinstance(model[0], nn.Softplus) and model[0].threshold == 1
    assert 0 < gap.min() <= gap.max() < (5 if jumps else 1e-3)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, nn.Softsign, lambda: Function(torch.exp), lambda: nn.CELU(0.2)])
@pytest.mark.slow
def test_an_activation_lies_between_its_lines(activation):
    layer = activation().double()
    centres = torch.linspace(-5, 5, 201, dtype=torch.float64).repeat(4)[None]
    radii = torch.tensor([0.01, 0.3, 2, 20], dtype=torch.float64).repeat_interleave(201)
    query, _ = query_of(layer, centres, radii, bounds=None)
    signs = torch.cat([torch.eye(804), -torch.eye(804)]).double()
    bound = by_crown(query.graph, query.region, query.rounding).substitute(query.graph.output, Forms(signs[None]))
    points = centres + radii * torch.linspace(-1, 1, 101, dtype=torch.float64)[:, None]
    slopes = bound.forms.dense()[0].sum(1)
    values = layer(points.clone()).detach()
    assert (slopes * points.repeat(1, 2) + bound.offset <= torch.cat([values, -values], dim=1)).all()


def convolutional(seed):
    """Feature maps that are large enough for a unit to see only a window, through strides, pools and shortcuts."""
    torch.manual_seed(seed)
    branches = [nn.Conv2d(4, 4, 3, seed % 2 + 1, 1), nn.Conv2d(4, 4, 1, seed % 2 + 1)]
    middle = [
        Function(lambda x, long, short: long(x) + short(x), *branches),
        nn.Sequential(nn.Conv2d(4, 4, 2), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(4, 4, (2, 3), (2, 1), (0, 2), (1, 2), groups=2), batch_norm(), nn.MaxPool2d(3, 1, 1)),
    ][seed % 3]
    layers = [nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), middle, nn.SiLU(), nn.Conv2d(4, 2, 2, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(8, 3)).eval()


@pytest.mark.parametrize("seed", range(4))
def test_windows_give_the_ranges_that_dense_coefficients_give(seed, monkeypatch):
    query, _ = query_of(convolutional(seed), torch.rand(1, 1, 13, 11), 0.1, "l2" if seed == 3 else "linf")
    windowed = by_crown(query.graph, query.region, query.rounding).ranges
    of_units = Forms.of_units
    monkeypatch.setattr(Forms, "of_units", lambda *arguments: Forms(of_units(*arguments).dense()))
    for one, other in zip(windowed, by_crown(query.graph, query.region, query.rounding).ranges, strict=True):
        torch.testing.assert_close((one.lower, one.upper), (other.lower, other.upper), rtol=0, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_convolutional_network_is_bounded_soundly(seed):
    assert check_sound(convolutional(seed), torch.rand(2, 1, 13, 11), 0.02).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_bound_is_above_the_mixed_integer_optimum_and_branching_reaches_it(seed):
    """The claim is shifted to just either side of the optimum. Both ways of branching must prove only the true one."""
    torch.manual_seed(seed)
    model, point = DenseResidual(3, [5, 4, 3][: 2 + seed % 2], 3), torch.rand(1, 3)
    query, labels = query_of(model, point, 0.4)
    hull = query.region.hull
    exact = model.least_margin(hull.lower[0].numpy(), hull.upper[0].numpy(), int(labels))
    assert all(bound(query) <= exact for bound in BOUNDS.values())
    both = query[torch.tensor([0, 0])]
    both.offsets.sub_(torch.tensor([exact - 0.05, exact + 1e-6])[:, None, None])
    for splitter in (InputSplitter, UnitSplitter):
        outcome = branch(splitter(both, np.inf), lambda *_: torch.tensor(False), budget=300, deadline=np.inf)
        assert 0 < outcome.margins[0] <= 0.05
        assert outcome.margins[1] == -np.inf


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "radius"), [(3, 0.3), (12, 0.1)])
def test_with_time_every_verdict_is_the_mixed_integer_programs(inputs, radius):
    model, points = DenseResidual(inputs, [6, 6], 2), torch.rand(12, inputs)
    labels = model(points).argmax(1)
    boxes = zip((points - radius).clamp(min=0).numpy(), (points + radius).clamp(max=1).numpy(), labels, strict=True)
    exact = np.array([model.least_margin(lower, upper, int(label)) for lower, upper, label in boxes])
    proof = certify(model, (points, labels), radius=radius, time_limit=600)
    assert (proof.margins <= exact).all()
    assert proof.certified.tolist() == (exact > 0).tolist()
    assert proof.broken.tolist() == (exact < 0).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "radius"), [("linf", 0.08), ("l2", 0.35)])
def test_a_time_limit_proves_more_and_its_counterexamples_are_real(classifier, few, norm, radius):
    images, labels = few
    quick = certify(classifier, few, radius=radius, norm=norm)
    proof = certify(classifier, (images[:30], labels[:30]), radius=radius, norm=norm, time_limit=600)
    assert proof.certified[quick.certified[:30]].all()
    assert proof.certified.sum() > quick.certified[:30].sum()
    assert proof.broken.sum() > quick.broken[:30].sum()
    assert not (proof.certified & proof.broken).any()
    found, broken = torch.tensor(proof.counterexamples[proof.broken]), np.flatnonzero(proof.broken)
    assert (classifier(found).argmax(1) != labels[broken]).all()
    offsets = (found.double() - images[broken].double()).flatten(1)
    assert (offsets.norm(2 if norm == "l2" else torch.inf, dim=1) <= radius).all()
    assert 0 <= found.min() <= found.max() <= 1
    attacked = pgd(classifier, images[:30], labels[:30], radius=radius, norm=norm, steps=50)
    assert (proof.margins <= margins(classifier(attacked), labels[:30]).detach().numpy()).all()


def test_branching_finds_a_counterexample_that_attacks_miss():
    def spiked(x):
        return torch.cat([1 + 1e-3 * x, 2 * (1 - 1e4 * (x - 0.53125).abs()).relu()], dim=1)

    proof = certify(Function(spiked), (torch.tensor([[0.5]]), torch.tensor([0])), radius=0.1, time_limit=600)
    assert proof.counterexamples[0] == pytest.approx([0.53125], abs=1e-4)


def test_time_that_runs_out_leaves_rows_unknown(classifier, few):
    quick, rushed = (certify(classifier, few, radius=0.06, time_limit=limit) for limit in (None, 1e-9))
    assert quick.unknown.any()
    assert rushed.unknown.tolist() == quick.unknown.tolist()


@pytest.mark.parametrize("order", ["forwards", "backwards"])
def test_the_allowance_covers_the_worst_order_of_a_sum(order):
    """Each small term is just under half a unit in the last place of 1, so added after the 1 it is lost."""
    terms = torch.tensor([1.0] + [2.0**-24 * 0.99] * 500)
    terms = terms if order == "forwards" else terms.flip(0)
    model = nn.Linear(501, 1, bias=False)
    nn.init.ones_(model.weight)
    query, _ = query_of(model, terms[None], 0, bounds=None)
    worst = np.cumsum(np.sort(terms.numpy())[::-1], dtype=np.float32)[-1]
    assert worst == 1
    assert worst - 1e-5 < crown_bound(query) <= worst
