"""Writes a model as LightGBM's text format, version 4, without needing LightGBM.

Boosted trees are written as they are. A linear model becomes one tree for each column, with linear leaves for numbers.
"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from saddlecast._core.checks import Array
from saddlecast._io.tables.encoding import Categories, Numbers, class_values, feature_slices

from .boosting.estimators import BoostedModel
from .encoder import TableEncoder
from .linear.stored import LinearModel

# The bits of a split's `decision_type`.
_CATEGORICAL = 1
_MISSING_LEFT = 2
_NAN_IS_MISSING = 8

_WORD = 32


@dataclass(frozen=True, kw_only=True)
class _Line:
    column: int
    intercept: float
    slope: float


@dataclass(frozen=True)
class _Leaf:
    """A leaf with a `line` gives intercept + slope·column, and `value` only if that column is missing."""

    value: float
    line: _Line | None = None


@dataclass(frozen=True, kw_only=True)
class _Split:
    """A number goes left if it is at most `threshold`, and a label if it is in `codes`. A missing label goes right."""

    column: int
    left: "_Leaf | _Split"
    right: "_Leaf | _Split"
    threshold: float = 0.0
    missing_left: bool = False
    codes: Sequence[int] | None = None


@dataclass(frozen=True, kw_only=True)
class _Columns:
    names: list[str]
    spellings: Mapping[int, list[list[Hashable]]]
    """For each category, its labels in one spelling or more. LightGBM numbers them straight through."""


def to_lightgbm(model: Pipeline | BoostedModel) -> str:
    """A model as LightGBM's text, for `lightgbm.Booster(model_str=...)` or a file. `saddlecast export` writes it.

    LightGBM gives the same probabilities, or a regression's predictions. It takes the raw columns by position, in the
    order of `model.feature_names_in_`, with categories of pandas's type `"category"`.

    Args:
        model: What `load_model` or `train_table` gave, or a fitted boosting estimator.

    Examples:
        ```{.python .no-run}
        booster = lightgbm.Booster(model_str=saddlecast.to_lightgbm(saddlecast.load_model("out/train")))
        ```
    """
    is_table = isinstance(model, Pipeline) and len(model) == 2 and isinstance(model[0], TableEncoder)
    if not is_table and not isinstance(model, BoostedModel):
        raise TypeError(f"model must come from load_model or train_table, or be a boosting estimator, not {model!r}.")
    final = model[-1] if is_table else model
    check_is_fitted(final)
    columns = _table_columns(model[0]) if is_table else _own_columns(final)
    trees = _boosted_trees(final) if isinstance(final, BoostedModel) else _linear_trees(model[0], final)
    classes = len(getattr(final, "classes_", ()))
    scores = classes if classes > 2 else 1
    header = {
        "version": "v4",
        "num_class": scores,
        "num_tree_per_iteration": scores,
        "label_index": 0,
        "max_feature_idx": len(columns.names) - 1,
        "objective": {0: "regression", 2: "binary sigmoid:1"}.get(classes, f"multiclass num_class:{classes}"),
        "feature_names": _listed(_plain_names(columns.names)),
        "feature_infos": _listed(_feature_info(columns.spellings.get(j)) for j in range(len(columns.names))),
    }
    blocks = [_lines({"Tree": number} | _tree(root, columns)) for number, root in enumerate(trees)]
    labels = json.dumps([list(chain(*spellings)) for _, spellings in sorted(columns.spellings.items())], default=str)
    return "\n\n".join([f"tree\n{_lines(header)}", *blocks, "end of trees", f"pandas_categorical:{labels}\n"])


def _table_columns(encoder: TableEncoder) -> _Columns:
    """A model file holds labels as text. Where pandas may read them as numbers or booleans, those count as well."""
    spellings: dict[int, list[list[Hashable]]] = {}
    for position, column in enumerate(encoder.columns):
        if isinstance(column, Categories):
            values = class_values(column.levels).tolist()
            if isinstance(values[0], str) and np.isfinite(numbers := pd.to_numeric(values, errors="coerce")).all():
                values = numbers.tolist()
            spellings[position] = [list(column.levels), *([values] if values != list(column.levels) else [])]
    return _Columns(names=[column.name for column in encoder.columns], spellings=spellings)


def _own_columns(model: BoostedModel) -> _Columns:
    names = getattr(model, "feature_names_in_", [f"Column_{j}" for j in range(model.n_features_in_)])
    return _Columns(names=list(names), spellings={j: [list(labels)] for j, labels in model.labels_.items()})


def _boosted_trees(model: BoostedModel) -> Iterator[_Leaf | _Split]:
    trees = model.ensemble_

    def branch(node: int, offset: float) -> _Leaf | _Split:
        column = int(trees.feature[node])
        if column < 0:
            return _Leaf(trees.value[node, 0] + offset)
        left, right = branch(trees.left[node], offset), branch(trees.right[node], offset)
        if column not in model.labels_:
            missing_left = trees.missing_left[node]
            return _Split(
                column=column, left=left, right=right, threshold=trees.threshold[node], missing_left=missing_left
            )
        codes = trees.codes[trees.code_starts[node] : trees.code_starts[node + 1]].astype(int)
        if trees.missing_left[node]:
            others = np.setdiff1d(np.arange(len(model.labels_[column])), codes)
            return _Split(column=column, left=right, right=left, codes=others.tolist())
        return _Split(column=column, left=left, right=right, codes=codes.tolist())

    offsets = np.pad(trees.offset, (0, len(trees.roots) - len(trees.offset)))  # The first round carries them.
    return map(branch, trees.roots, offsets)


def _linear_trees(encoder: TableEncoder, model: LinearModel) -> Iterator[_Leaf | _Split]:
    coefficients = np.atleast_2d(model.coef_)
    if len(coefficients) > 1 and getattr(model, "multi_class_", None) == "ovr":
        raise ValueError("LightGBM would give other probabilities for a model of each class against the rest.")
    yield from map(_Leaf, np.atleast_1d(model.intercept_) + logit(getattr(model, "threshold", 0.5)))
    places = feature_slices(encoder.columns).values()
    for position, (column, place) in enumerate(zip(encoder.columns, places, strict=True)):
        for weights in coefficients:
            mark = weights[place.stop] if column.indicator else 0.0
            if isinstance(column, Numbers):
                slope = weights[place.start] / column.scale
                line = _Line(column=position, intercept=-slope * column.centre, slope=slope)
                yield _Leaf(slope * (column.mean - column.centre) + mark, line)
            else:
                effects = np.r_[0.0, weights[place]]
                yield _label_tree(position, np.arange(len(effects)), effects, effects @ column.shares + mark)


def _label_tree(column: int, codes: np.ndarray, effects: Array, missing: float | None) -> _Leaf | _Split:
    """A balanced tree with a leaf for each code, and one for a missing label unless that is None."""
    if missing is not None:
        return _Split(
            column=column, left=_label_tree(column, codes, effects, None), right=_Leaf(missing), codes=codes.tolist()
        )
    if len(codes) == 1:
        return _Leaf(effects[codes[0]])
    first, second = np.array_split(codes, 2)
    left, right = _label_tree(column, first, effects, None), _label_tree(column, second, effects, None)
    return _Split(column=column, left=left, right=right, codes=first.tolist())


def _tree(root: _Leaf | _Split, columns: _Columns) -> dict[str, object]:
    nodes = [root]
    for node in nodes:
        if isinstance(node, _Split):
            nodes += node.left, node.right
    splits = [node for node in nodes if isinstance(node, _Split)]
    leaves = [node for node in nodes if isinstance(node, _Leaf)]
    number = {id(node): k for k, node in enumerate(splits)} | {id(node): ~k for k, node in enumerate(leaves)}
    thresholds, kinds = [], []
    words: list[int] = []
    boundaries = [0]  # Of each set of labels, among the words.
    for split in splits:
        if split.codes is None:
            thresholds.append(split.threshold)
            kinds.append(_NAN_IS_MISSING | (_MISSING_LEFT if split.missing_left else 0))
        else:
            thresholds.append(len(boundaries) - 1)
            kinds.append(_NAN_IS_MISSING | _CATEGORICAL)
            words += _bitset(split.codes, columns.spellings[split.column])
            boundaries.append(len(words))
    entries: dict[str, object] = {
        "num_leaves": len(leaves),
        "num_cat": len(boundaries) - 1,
        "split_feature": _listed(split.column for split in splits),
        "threshold": _listed(thresholds),
        "decision_type": _listed(kinds),
        "left_child": _listed(number[id(split.left)] for split in splits),
        "right_child": _listed(number[id(split.right)] for split in splits),
        "leaf_value": _listed(leaf.value for leaf in leaves),
    }
    if words:
        entries |= {"cat_boundaries": _listed(boundaries), "cat_threshold": _listed(words)}
    if isinstance(root, _Leaf) and (line := root.line):
        terms = {
            "leaf_const": line.intercept,
            "num_features": 1,
            "leaf_features": line.column,
            "leaf_coeff": line.slope,
        }
        return entries | {"is_linear": 1, **terms, "shrinkage": 1}
    return entries | {"is_linear": 0, "shrinkage": 1}


def _bitset(codes: Sequence[int], spellings: list[list[Hashable]]) -> list[int]:
    """The codes in every spelling, as words of 32 bits."""
    left = np.tile(np.isin(np.arange(len(spellings[0])), codes), len(spellings))
    return np.packbits(np.pad(left, (0, -len(left) % _WORD)), bitorder="little").view("<u4").tolist()


def _feature_info(spellings: list[list[Hashable]] | None) -> str:
    """A category's codes, or a number's range. Prediction does not read them."""
    return "[-1e+300:1e+300]" if spellings is None else ":".join(map(str, range(-1, sum(map(len, spellings)))))


def _plain_names(columns: Iterable[str]) -> list[str]:
    """LightGBM's names hold no space and none of JSON's marks, and are all different."""
    names: dict[str, None] = {}
    for column in columns:
        name = re.sub(r'[\s\x00-\x1f",:=\[\]{}\\]', "_", column) or "_"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def _listed(values: Iterable[object]) -> str:
    return " ".join(map(str, values))


def _lines(entries: Mapping[str, object]) -> str:
    return "\n".join(f"{key}={value}" for key, value in entries.items())
