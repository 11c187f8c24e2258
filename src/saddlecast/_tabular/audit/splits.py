"""The raw values at which a model's trees split each column. A search that knows them does not miss a narrow leaf."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._tabular.threats.region import Region

from .structure import HISTOGRAM_BOOSTING, Structure

_GRID = 129  # Points at which the steps before the trees are sampled. Two would do for affine steps.


def knots(structure: Structure, region: Region) -> dict[int, Array]:
    """For each numeric cell that can move, the ends of its range over all rows, and the known splits between them."""
    found = {
        k: [np.array([region.lower[live, k].min(), region.upper[live, k].max()])]
        for k in region.numeric
        if (live := region.movable[:, k]).any()
    }
    if found and (trees := list(_splits(structure.final))):
        features, thresholds = map(np.concatenate, zip(*trees, strict=True))
        rows, cell_of = np.zeros(_GRID, np.intp), {frozenset({region.columns[k]}): k for k in found}
        grid = region.start[rows]
        for k, [ends] in found.items():
            grid[:, k] = np.linspace(ends[0], ends[1], _GRID)
        seen = structure.transform(region.inputs(rows, grid))
        seen = pd.DataFrame(seen.toarray() if sparse.issparse(seen) else seen)
        for f, feature in enumerate(structure.features if len(structure.features) == seen.shape[1] else ()):
            if feature.columns in cell_of:
                k = cell_of[feature.columns]
                values, cuts = seen.iloc[:, f].to_numpy(np.float64), thresholds[features == f]
                order = np.argsort(values, kind="stable")
                found[k].append(np.interp(cuts, values[order], grid[order, k]))
    return {k: np.unique(np.concatenate(parts)) for k, parts in found.items()}


def _splits(model: Any) -> Iterator[tuple[np.ndarray, Array]]:
    """The features and thresholds of the trees of scikit-learn, LightGBM or XGBoost. A leaf's feature is negative."""
    library = type(model).__module__.partition(".")[0]
    if hasattr(model, "tree_"):
        yield model.tree_.feature, model.tree_.threshold
    elif type(model) in HISTOGRAM_BOOSTING:
        for trees in getattr(model, "_predictors", ()):
            for tree in trees:
                splits = tree.nodes[tree.nodes["is_leaf"] == 0]
                yield splits["feature_idx"], splits["num_threshold"]
    elif library == "lightgbm" and hasattr(model, "booster_"):
        yield _named(model.booster_.trees_to_dataframe(), "split_feature", "threshold", model.booster_.feature_name())
    elif library == "xgboost" and hasattr(model, "get_booster") and not hasattr(model, "coef_"):
        booster = model.get_booster()
        names = booster.feature_names or [f"f{j}" for j in range(booster.num_features())]
        yield _named(booster.trees_to_dataframe(), "Feature", "Split", names)
    elif library == "sklearn" and not hasattr(model, "estimators_features_"):
        for part in getattr(model, "estimators_", ()):
            for member in part if isinstance(part, np.ndarray) else [part]:
                yield from _splits(member)


def _named(nodes: pd.DataFrame, feature: str, threshold: str, names: list[str]) -> tuple[np.ndarray, Array]:
    """The numeric splits in a table of nodes that gives features by name."""
    thresholds = pd.to_numeric(nodes[threshold], errors="coerce").dropna()
    return pd.Index(names).get_indexer(nodes.loc[thresholds.index, feature]), thresholds.to_numpy(np.float64)
