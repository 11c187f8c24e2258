"""Newton's equations, with the whole Hessian formed and factored."""

import numpy as np
from scipy.linalg import blas, lapack

from saddlecast._core.checks import Array
from saddlecast._solvers.design.matrix import dense

from .problem import StandardForm

_CHUNK_CELLS = 2**18  # Tuned.
_MOST_WORK = 5e11  # About ten seconds for each solve.
_MOST_VARIABLES = 6000  # About a gigabyte.


def work(rows: int, variables: int) -> float:
    """The floating-point operations of one solve."""
    return float(variables) ** 2 * (rows + variables / 3)


def affordable(rows: int, variables: int) -> bool:
    return variables <= _MOST_VARIABLES and work(rows, variables) <= _MOST_WORK


def newton_step(problem: StandardForm, probabilities: Array, attack: Array, stiffness: Array, gradient: Array) -> Array:
    """−H⁻¹g, where H is the Hessian with the attack held fixed, plus a quadratic form in each pair's v.

    `stiffness` holds those forms, as one matrix for each pair.
    """
    classes, width = problem.shape
    attacked = slice(problem.attacked)
    hessian = _fixed_attack_hessian(problem, probabilities, attack)
    forms = stiffness * np.outer(problem.radii, problem.radii)
    hessian[problem.first, attacked, problem.second, attacked] -= forms
    hessian[problem.second, attacked, problem.first, attacked] -= forms
    for c in range(classes):
        hessian[c, attacked, c, attacked] += forms[np.delete(problem.pair_of[c], c)].sum(axis=0)
    columns = np.arange(width)
    hessian[:, columns, :, columns] += problem.ridge[:, None, None] * (np.eye(classes) - 1 / classes)

    # Adding one vector to every class changes nothing, so the class with most curvature is held still.
    moving = np.repeat(np.arange(classes) != np.einsum("cfcf->c", hessian).argmax(), width)
    step = np.zeros(problem.shape)
    matrix = hessian.reshape(step.size, step.size)[np.ix_(moving, moving)]
    step.flat[moving] = -_solve_semidefinite(matrix, gradient.ravel()[moving])
    return step - step.mean(axis=0)


def _fixed_attack_hessian(problem: StandardForm, probabilities: Array, attack: Array) -> Array:
    """Σᵢ sᵢ Cov(gᵢⱼ) over j ~ pᵢ, where gᵢⱼ = (eⱼ − e_y) ⊗ (xᵢ ± hᵢ∘r∘ζ) is the gradient of zᵢⱼ.

    Its axes are class, column, class, column.
    """
    classes, width = problem.shape
    size = problem.shape[0] * problem.shape[1]
    outer = np.zeros((size, size), order="F")
    height = max(_CHUNK_CELLS // size, 128)
    hessian = np.zeros((classes, width, classes, width))
    every = np.arange(classes)
    for label, rows, table, widths in problem.blocks:
        moves = np.sign(every - label)[:, None] * attack[problem.pair_of[label]] * problem.radii
        wrong = np.sqrt(probabilities[:, rows] * (every != label)[:, None]).T[:, :, None]
        roots = np.sqrt(problem.shares[rows])[:, None, None]
        grams = np.zeros((classes, width, width))
        for start in range(0, len(roots), height):
            part = slice(start, start + height)
            moved = np.repeat(dense(table[part])[:, None], classes, axis=1)
            moved[:, :, : problem.attacked] += moves if widths is None else dense(widths[part])[:, None] * moves
            moved *= roots[part] * wrong[part]
            grams += moved.transpose(1, 2, 0) @ moved.transpose(1, 0, 2)
            moved *= wrong[part]
            moved[:, label] = -moved.sum(axis=1)
            outer = blas.dsyrk(1.0, moved.reshape(-1, size).T, beta=1.0, c=outer, overwrite_c=True)
        hessian[every, :, every] += grams
        hessian[label, :, label] += grams.sum(axis=0)
        hessian[:, :, label] -= grams
        hessian[label] -= grams.transpose(1, 0, 2)
    hessian -= (outer + np.triu(outer, 1).T).reshape(hessian.shape)
    return hessian


def _solve_semidefinite(matrix: Array, vector: Array) -> Array:
    """By Cholesky's method at a unit diagonal, with the least damping that lets it finish."""
    scales = 1 / np.sqrt(np.maximum(matrix.diagonal(), 1e-20))  # Less curvature than this is rounding error.
    matrix *= np.outer(scales, scales)
    for damping in np.logspace(-14, 0, 8):
        factor, failed = lapack.dpotrf(matrix + damping * np.eye(len(matrix)), overwrite_a=True)
        if not failed:
            return scales * lapack.dpotrs(factor, scales * vector)[0]
    return np.zeros_like(vector)
