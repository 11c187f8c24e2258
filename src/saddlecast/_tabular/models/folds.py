"""Held-out folds, on which a model's size or its kind is chosen. Copies of a row are held out together."""

import math

import numpy as np
from numpy.typing import NDArray

from saddlecast._core.checks import Indices

_ENOUGH_ROWS = 10_000  # Heuristic: so many held-out rows settle a choice, and more folds would only cost time.


def held_out_folds(
    strata: np.ndarray, originals: Indices, count: int, rng: np.random.Generator
) -> list[NDArray[np.bool_]]:
    """Masks of `count` folds, or of the first few if those hold enough rows.

    The `originals` are dealt out in the order of `strata`, so each fold has a like share of every class, or of every
    stretch of a regression's targets.
    """
    shuffled = rng.permutation(np.unique(originals))
    fold = np.empty(len(strata), dtype=np.intp)
    fold[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(shuffled)) % count
    needed = math.ceil(count * _ENOUGH_ROWS / len(shuffled))
    return [fold[originals] == one for one in range(min(count, needed, len(shuffled)))]
