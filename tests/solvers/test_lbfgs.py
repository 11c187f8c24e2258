"""L-BFGS against the BFGS update written out with dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from saddlecast._solvers.lbfgs import LBFGS

SIZE = 7


def positive_definite(rng):
    factor = rng.normal(size=(SIZE, SIZE))
    return factor @ factor.T + np.eye(SIZE)


def dense_bfgs(matrix, pairs):
    for s, y in pairs:
        matrix = matrix - np.outer(matrix @ s, matrix @ s) / (s @ matrix @ s) + np.outer(y, y) / (s @ y)
    return matrix


@pytest.mark.parametrize("memory", [0, 1, 3, 10])
def test_it_matches_the_dense_update_over_the_latest_pairs(memory):
    rng = np.random.default_rng(memory)
    hessian, initial, gradient = positive_definite(rng), positive_definite(rng), rng.normal(size=SIZE)
    pairs, model = [(s, hessian @ s) for s in rng.normal(size=(5, SIZE))], LBFGS(SIZE, memory)
    for s, y in pairs:
        model.update(s, y)
        model.update(s, -y)  # Negative curvature is skipped.
    latest, diagonal = pairs[max(5 - memory, 0) :], initial.diagonal()

    found = model.solve(gradient, lambda v: np.linalg.solve(initial, v))
    assert_allclose(dense_bfgs(initial, latest) @ found, gradient, atol=1e-10)
    assert_allclose(model.matrix(diagonal), dense_bfgs(np.diag(diagonal), latest), atol=1e-10)
    model.clear()
    assert_allclose(model.matrix(diagonal), np.diag(diagonal))


def test_a_restricted_solve_is_the_solve_in_the_free_variables():
    rng = np.random.default_rng(0)
    curvatures, gradient, free = rng.uniform(1, 9, SIZE), rng.normal(size=SIZE), np.arange(SIZE) % 3 > 0
    steps, model = rng.normal(size=(3, SIZE)), LBFGS(SIZE, 3)
    for s in steps:
        model.update(s, curvatures * s)
    found = model.solve(gradient, lambda v: v * free, free)
    reduced = dense_bfgs(np.eye(free.sum()), [(s[free], (curvatures * s)[free]) for s in steps])
    assert_allclose(reduced @ found[free], gradient[free], atol=1e-10)
    assert not found[~free].any()
