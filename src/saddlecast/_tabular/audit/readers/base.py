"""What a reader of trees gives, and the arithmetic that the libraries' conventions share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit, softmax

from saddlecast._core.checks import Array
from saddlecast._tabular.audit.foreign import Inputs, Model
from saddlecast._tabular.models.ensemble import LEAF, TreeEnsemble


class Reader(ABC):
    """A fitted model of one library, given a few rows of the `inputs` that reach it.

    Attributes:
        labels: For each input that the model takes as a category, the labels that it knows; None if they are lost.
        forgets: Those of them for which it keeps only the labels that were common in training.
        gap_code: The number that the model takes for a missing value, if there is one.
        unread: A construct that `ensemble` does not capture, as a clause.
    """

    rounding: ClassVar[float] = 1e-9
    """How far the library's own sums may be from exact ones, as a share of their size."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        self.model = model
        self.labels: dict[int, list[Hashable] | None] = {}
        self.forgets: set[int] = set()
        self.gap_code: float | None = None
        self.unread: str | None = None

    @staticmethod
    @abstractmethod
    def reads(model: Model) -> bool:
        """Whether this is the reader for the model."""

    @staticmethod
    def stored_labels(model: Model, words: Mapping[int, list[str]]) -> dict[int, list[Hashable]]:
        """The labels of each input that a file must give the model as a category. `words` has its columns of text."""
        return {}

    @cached_property
    def ensemble(self) -> TreeEnsemble:
        """The trees, on the columns of `matrix`."""
        return self._read()

    @abstractmethod
    def _read(self) -> TreeEnsemble: ...

    @abstractmethod
    def link(self, scores: Array) -> Array:
        """From scores to each class's probability; for one score, to the second's or to the prediction."""

    def matrix(self, inputs: Inputs) -> Array:
        """The inputs as numbers, column for column, with a category's code and NaN for a missing value."""
        return as_numbers(inputs)


def as_numbers(inputs: Inputs, categories: Mapping[int, Sequence[Hashable]] | None = None) -> Array:
    """A new matrix. The columns in `categories` give each label's position there, or NaN."""
    if sparse.issparse(inputs):
        return inputs.toarray().astype(np.float64)
    if not isinstance(inputs, pd.DataFrame):
        return np.array(inputs, dtype=np.float64, order="C")
    frame = inputs.copy(deep=False)
    for j, labels in (categories or {}).items():
        codes = pd.Index(labels).get_indexer(frame.iloc[:, j].astype(object))
        frame.isetitem(j, np.where(codes < 0, np.nan, codes))
    return np.array(frame.to_numpy(np.float64, na_value=np.nan), order="C")


def category_columns(inputs: Inputs) -> list[int]:
    """The positions of a DataFrame's columns of the type `category`."""
    types = inputs.dtypes if isinstance(inputs, pd.DataFrame) else ()
    return [j for j, dtype in enumerate(types) if isinstance(dtype, pd.CategoricalDtype)]


def probabilities(scores: Array) -> Array:
    """The logistic function of one score, or the softmax of several."""
    return expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1)


def single_precision_limit(limits: ArrayLike, *, strict: bool) -> Array:
    """The greatest double that, once rounded to single precision, is at most each limit or, if `strict`, below it."""
    limits = np.asarray(limits, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = limits.astype(np.float32)
        too_high = nearest >= limits if strict else nearest > limits
        last = np.where(too_high, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        halfway = (last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) == last, halfway, np.nextafter(halfway, -np.inf))


def with_gap(trees: TreeEnsemble, above: float, up_to: float, nodes: ArrayLike = True) -> TreeEnsemble:
    """The ensemble in which some `nodes` send every number in (above, up_to] the way of a missing one.

    Such a node asks two more questions, on the side where the comparison alone would send those numbers. Both lead back
    to the node's own children, so no subtree is copied.
    """
    compares_left = up_to <= trees.threshold
    differs = (trees.feature != LEAF) & ~np.isnan(trees.threshold) & (compares_left != trees.missing_left)
    changed = np.flatnonzero(differs & np.asarray(nodes))
    is_left = compares_left[changed]
    usual = np.where(is_left, trees.left[changed], trees.right[changed])
    missing = np.where(is_left, trees.right[changed], trees.left[changed])
    lower_tests = len(trees.feature) + np.arange(len(changed))
    upper_tests = lower_tests + len(changed)

    left = np.concatenate([trees.left, usual, missing]).astype(np.int32)
    right = np.concatenate([trees.right, upper_tests, usual]).astype(np.int32)
    left[changed[is_left]] = lower_tests[is_left]
    right[changed[~is_left]] = lower_tests[~is_left]
    added = 2 * len(changed)
    return trees._replace(
        feature=np.concatenate([trees.feature, np.tile(trees.feature[changed], 2)]),
        threshold=np.concatenate([trees.threshold, np.repeat([above, up_to], len(changed))]),
        left=left,
        right=right,
        missing_left=np.pad(trees.missing_left, (0, added)),
        value=np.pad(trees.value, ((0, added), (0, 0))),
        code_starts=np.pad(trees.code_starts, (0, added), mode="edge"),
    )


def set_bits(words: ArrayLike) -> list[int]:
    """The positions of the ones in a set of 32-bit words."""
    return np.flatnonzero(np.unpackbits(np.array(words, dtype="<u4").view(np.uint8), bitorder="little")).tolist()
