"""Boosted trees' section of the model file."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from saddlecast._core.checks import count, positive, real
from saddlecast._io.tables.encoding import Categories, Role, class_values
from saddlecast._tabular.models.entries import Document, Header, numbers

from .estimators import AdversarialBoostingClassifier, AdversarialBoostingRegressor, BoostedModel
from .inputs import BoxAttack

if TYPE_CHECKING:
    from saddlecast._tabular.models.ensemble import Tree, TreeEnsemble


def write(model: BoostedModel) -> dict[str, Any]:
    """The section, as JSON values."""
    trees = model.ensemble_
    return {
        "learning_rate": model.learning_rate,
        "depth": model.max_depth_,
        "importances": model.feature_importances_.tolist(),
        "offsets": trees.offset.tolist(),
        "trees": [_describe(trees, root) for root in trees.roots],
    }


def read(section: Document, header: Header) -> BoostedModel:
    """The fitted model."""
    from saddlecast._tabular.models.ensemble import join

    described, width = section["trees"], len(header.columns)
    if not isinstance(described, list) or not described or len(described) % header.scores:
        raise ValueError(f"trees should be a list of whole rounds, with {header.scores} in each.")
    if header.threat is None:
        raise KeyError("threat")
    trees = [_tree(root, header.columns, place % header.scores) for place, root in enumerate(described)]
    names: list[Hashable] = [column.name for column in header.columns]
    settings: dict[str, Any] = {
        "radius": header.radius,
        "threat": header.threat,
        "learning_rate": positive("learning_rate", section["learning_rate"]),
    }
    model: BoostedModel
    if header.classes:
        model = AdversarialBoostingClassifier(class_weight=header.class_weight, threshold=header.threshold, **settings)
        model.classes_ = class_values(header.classes)
    else:
        model = AdversarialBoostingRegressor(**settings)
    model.ensemble_ = join(trees, numbers("offsets", section["offsets"], (header.scores,)))
    model.labels_ = {j: column.levels for j, column in enumerate(header.columns) if isinstance(column, Categories)}
    model.radius_ = header.radius
    model.attack_ = BoxAttack.of(header.threat, names, model.labels_)
    model.attacked_ = model.attack_.columns(width)
    model.n_estimators_ = len(trees) // header.scores
    model.max_depth_ = count("depth", section["depth"])
    model.feature_importances_ = numbers("importances", section["importances"], (width,))
    model.feature_names_in_ = np.array(names, dtype=object)
    model.n_features_in_ = width
    return model


def _describe(trees: "TreeEnsemble", node: int) -> float | dict[str, Any]:
    """A leaf is its value, and a split holds its two branches."""
    if trees.feature[node] < 0:
        return float(trees.value[node, 0])
    test: dict[str, Any] = {"at_most": float(trees.threshold[node])}
    if np.isnan(trees.threshold[node]):
        test = {"levels": trees.codes[trees.code_starts[node] : trees.code_starts[node + 1]].astype(int).tolist()}
    return {
        "column": int(trees.feature[node]),
        **test,
        "missing": bool(trees.missing_left[node]),
        "yes": _describe(trees, trees.left[node]),
        "no": _describe(trees, trees.right[node]),
    }


def _tree(root: object, columns: Sequence[Role], output: int) -> "Tree":
    from saddlecast._tabular.models.ensemble import LEAF, Tree

    nodes = [root]
    for node in nodes:  # Breadth first, so that the branches of the k-th split stand at 2k + 1 and 2k + 2.
        if isinstance(node, dict):
            nodes += node["yes"], node["no"]
    feature = np.full(len(nodes), LEAF)
    threshold, value = np.zeros((2, len(nodes)))
    missing_left = np.zeros(len(nodes), bool)
    categories = {}
    for place, node in enumerate(nodes):
        if not isinstance(node, dict):
            value[place] = real("a leaf", node)
            continue
        feature[place] = _position("a split's column", node["column"], len(columns))
        if not isinstance(node["missing"], bool):
            raise TypeError(f"a split's missing should be true or false, not {node['missing']!r}.")
        missing_left[place] = node["missing"]
        if isinstance(column := columns[feature[place]], Categories):
            categories[place] = {_position("a split's level", code, len(column.levels)) for code in node["levels"]}
        else:
            threshold[place] = real("a split's at_most", node["at_most"])
    left = 2 * np.cumsum(feature != LEAF) - 1
    return Tree(
        feature=feature,
        threshold=threshold,
        left=left,
        right=left + 1,
        missing_left=missing_left,
        value=value,
        output=output,
        categories=categories,
    )


def _position(name: str, value: object, length: int) -> int:
    if (position := count(name, value, low=0)) >= length:
        raise ValueError(f"{name} should be below {length}, not {position}.")
    return position
