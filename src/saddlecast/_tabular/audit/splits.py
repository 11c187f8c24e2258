"""The raw values at which a model's trees split each column. A search that knows them does not miss a narrow leaf."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from saddlecast._core.checks import Array
from saddlecast._tabular.models.ensemble import TreeEnsemble
from saddlecast._tabular.threats.region import Region, Rows

from .foreign import Inputs, Model, library_of
from .readers import find_reader
from .subject import Subject

_GRID = 129  # Points at which the steps before the trees are sampled. Two would do for affine steps.


def knots(subject: Subject, region: Region) -> dict[int, Array]:
    """For each number that can move, the ends of its range over all rows, and the known splits between them."""
    found = {k: [np.array(region.span(k))] for k in region.numbers}
    inputs = subject.features(region.inputs(np.zeros(1, np.intp), region.start[:1]))
    ensembles = list(_ensembles(subject.structure.final, inputs))
    cell_of = {frozenset({region.columns[k]}): k for k in found}
    features = subject.structure.features
    traced = {f: cell_of[feature.columns] for f, feature in enumerate(features) if feature.columns in cell_of}

    def traced_features(rows: Rows) -> Array:
        seen = subject.features(rows)
        return pd.DataFrame(seen.toarray() if sparse.issparse(seen) else seen).iloc[:, list(traced)].to_numpy(float)

    if ensembles and traced:
        split_features = np.concatenate([trees.feature for trees in ensembles])
        thresholds = np.concatenate([trees.threshold for trees in ensembles])
        grid = np.tile(region.start[0], (_GRID, 1))
        for k in found:
            grid[:, k] = region.grids[k].floor(np.linspace(*region.span(k), _GRID))
        seen = region.evaluate(traced_features, np.zeros(_GRID, np.intp), grid)
        for values, (f, k) in zip(seen.T, traced.items(), strict=True):
            order = np.argsort(values, kind="stable")
            raw = np.interp(thresholds[split_features == f], values[order], grid[order, k])
            found[k].append(raw[np.isfinite(raw)])
    return {k: np.unique(np.concatenate(parts)) for k, parts in found.items()}


def _ensembles(model: Model, inputs: Inputs) -> Iterator[TreeEnsemble]:
    """The model's trees, or those of its members if they see all of its inputs."""
    if (reader := find_reader(model)) is not None:
        yield reader(model, inputs).ensemble
    elif library_of(model) == "sklearn" and not hasattr(model, "estimators_features_"):
        calibrated = [pair.estimator for pair in getattr(model, "calibrated_classifiers_", ())]
        for member in getattr(model, "estimators_", calibrated):
            yield from _ensembles(member, inputs)
