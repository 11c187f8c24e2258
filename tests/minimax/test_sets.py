"""Projections and tangent cones, against their defining inequalities and against a general solver."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from saddlecast.minimax.sets import Ball, Box, Custom, Product, Simplex

CENTER = np.arange(6.0)
# Each set, and its members as the points where every constraint is at least zero.
SETS = {
    "box": (Box([-1, 0, 0, -np.inf, 2, 0], 2), lambda x: np.r_[x[[0, 1, 2, 4, 5]] - [-1, 0, 0, 2, 0], 2 - x]),
    "ball": (Ball(2, center=CENTER), lambda x: [2 - np.linalg.norm(x - CENTER)]),
    "simplex": (Simplex(), lambda x: np.r_[x, x.sum() - 1, 1 - x.sum()]),
    "capped": (Simplex(cap=0.3), lambda x: np.r_[x, 0.3 - x, x.sum() - 1, 1 - x.sum()]),
    "two of three": (
        Simplex(size=3, cap=0.5),
        lambda x: np.r_[x, 0.5 - x, x.reshape(2, 3).sum(1) - 1, 1 - x.reshape(2, 3).sum(1)],
    ),
    "batch": (Simplex(size=3), lambda x: np.r_[x, x.reshape(2, 3).sum(1) - 1, 1 - x.reshape(2, 3).sum(1)]),
    "product": (
        Product((Simplex(), 4), (Ball(1), 2)),
        lambda x: np.r_[x[:4], x[:4].sum() - 1, 1 - x[:4].sum(), 1 - np.linalg.norm(x[4:])],
    ),
    "custom": (Custom(lambda x: x - max(x.mean(), 0)), lambda x: [-x.sum()]),
}
each_set = pytest.mark.parametrize(("region", "constraints"), SETS.values(), ids=SETS)


@each_set
@given(arrays(float, (2, 6), elements=st.floats(-50, 50), fill=st.nothing()))
def test_a_projection_is_a_member_at_an_obtuse_angle_to_every_other(region, constraints, points):
    nearest, other = map(region.project, points)
    assert min(constraints(nearest)) > -1e-12
    assert (points[0] - nearest) @ (other - nearest) < 1e-10


@each_set
def test_members_stay_where_they_are(region, constraints):
    inside = np.mean([region.project(point) for point in np.random.default_rng(0).normal(2, 4, (9, 6))], axis=0)
    assert_allclose(region.project(inside), inside, atol=1e-14)


@each_set
def test_the_tangent_is_the_limit_of_a_short_projected_step(region, constraints):
    for point, direction in np.random.default_rng(1).normal(0, 2, (20, 2, 6)):
        point = region.project(point)
        limit = (region.project(point + 1e-7 * direction) - point) / 1e-7
        assert_allclose(region.tangent(point, direction), limit, atol=1e-5)


def test_the_simplex_agrees_with_slsqp_row_by_row():
    points = np.random.default_rng(2).normal(size=(3, 7))
    for point, nearest in zip(points, Simplex().project(points), strict=True):
        total = {"type": "eq", "fun": lambda x: x.sum() - 1}
        found = minimize(lambda x, p: (x - p) @ (x - p), point, (point,), bounds=[(0, 1)] * 7, constraints=total)
        assert_allclose(nearest, found.x, atol=1e-5)


def test_huge_entries_still_sum_to_one():
    assert_allclose(Simplex().project([1e300, 1e300, -1e300]), [0.5, 0.5, 0])
    assert_allclose(Simplex(cap=0.4).project([1e300, 1e200, 3, -1e300]), [0.4, 0.4, 0.2, 0])


@pytest.mark.parametrize("k", [1, 7, 49])
def test_a_cap_of_one_over_k_gives_the_mean_of_the_k_worst(k):
    losses = np.random.default_rng(3).normal(size=49)
    assert Simplex(cap=1 / k).project(1e9 * losses) @ losses == pytest.approx(np.sort(losses)[-k:].mean())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Box([0, 2], [1, 1]), "empty: entry 1"),
        (lambda: Box(np.inf, np.inf), "empty"),
        (lambda: Box([0, None], 1), "NaN or None"),
        (lambda: Box([0, 0], [1, 1, 1]), "must match"),
        (lambda: Box([0, 0], 1).project([1, 2, 3]), "does not fit"),
        (lambda: Ball(-1), "radius must be at least 0"),
        (lambda: Simplex(size=2).project([1, 2, 3]), "simplices of size 2"),
        (lambda: Simplex(cap=0.3).project([1, 2, 3]), "raise cap to 1/3"),
        (lambda: Simplex(cap=5), "cap"),
        (lambda: Product(), "at least one"),
        (lambda: Product(Simplex()), "takes pairs"),
        (lambda: Product((Simplex(), 2)).project([1, 2, 3]), "2 entries"),
        (lambda: Custom(lambda x: x[:1]).project([1, 2]), "shape"),
    ],
)
def test_bad_sets_are_refused(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()
