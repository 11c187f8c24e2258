"""The eigenbasis of a table's second moments."""

import numpy as np
from scipy.linalg import lapack, qr

from saddlecast._core.checks import Array

_EPSILON = np.finfo(float).eps


def eigenbasis(features: Array, start: Array) -> tuple[Array, Array]:
    """The directions in which the rows vary, as columns, and the second moment along each.

    One more direction holds any part of the start outside them.
    """
    lengths = np.sqrt(np.einsum("kj,kj->j", features, features))
    used = lengths > 0
    found = _by_gram_matrix(features, used, lengths[used])
    directions, squares = found or _by_jacobi_rotations(features[:, used], lengths[used])
    basis = np.zeros((used.size, directions.shape[1]))
    basis[used] = directions
    outside = start - basis @ (start @ basis)
    if np.linalg.norm(outside) > 1e-12 * np.linalg.norm(start):
        basis, squares = np.column_stack([basis, outside / np.linalg.norm(outside)]), np.append(squares, 0.0)
    return basis, squares / len(features)


def _by_gram_matrix(features: Array, used: np.ndarray, lengths: Array) -> tuple[Array, Array] | None:
    """The fast way. None if squaring would lose a direction, as it does when the columns' units are far apart."""
    if len(features) < lengths.size or lengths.max() > 1e6 * lengths.min():
        return None
    columns = features if used.all() else features.compress(used, axis=1)
    values, vectors = np.linalg.eigh(columns.T @ columns)
    null = values < 50 * _EPSILON * values[-1]
    lost = np.sum((columns @ vectors[:, null]) ** 2) > 1e-20 * values[-1]
    return None if lost else (vectors[:, ~null], values[~null])


def _by_jacobi_rotations(columns: Array, lengths: Array) -> tuple[Array, Array]:
    """The right singular vectors and the squared singular values, each accurate whatever the columns' scales.

    A pivoted QR factorisation of the normalised columns finds the rank. A second one, of its transpose, leaves a square
    matrix with graded columns, on which LAPACK's Jacobi method (dgejsv) is accurate.
    """
    preference = (lengths / lengths.max()) ** 0.2  # Long columns pivot first, but not their rounding errors.
    _, triangle, order = qr(columns * (preference / lengths), mode="raw", pivoting=True)
    triangle, rounding = triangle / preference[order], 20 * _EPSILON * np.sqrt(max(columns.shape))
    kept = triangle[np.abs(triangle.diagonal()) > 10 * rounding]
    kept[np.abs(kept) < rounding] = 0.0  # Beside a long column's duplicate, rounding could outweigh a short column.
    scaled, longest_first = kept[:, np.argsort(order)] * lengths, np.argsort(-lengths)
    span, square, _ = qr(scaled.T[longest_first], mode="economic", pivoting=True)
    vectors = (span @ lapack.dgejsv(square.T, joba=0, jobu=3, jobv=0, jobr=0, jobp=0)[2])[np.argsort(longest_first)]
    return vectors, np.sum((scaled @ vectors) ** 2, axis=0)
