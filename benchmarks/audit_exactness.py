"""Is "exact" true? Seeded random models, pipelines and threats, against an enumeration that reads no model.

The training values lie on a lattice, so a split can fall only on a lattice point or halfway between two. The
enumeration tries all of those, their neighbours in single and double precision, the points between them, and the ends
of each range, and asks the model itself. The threat's amounts are on the same lattice, so ends often fall on splits.

Usage: python benchmarks/audit_exactness.py [TRIALS [FIRST_SEED]]
"""

import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import saddlecast as sc

LIBRARIES = ("lightgbm", "xgboost", "histogram", "forest", "extra trees", "tree", "boosting", "linear")
TASKS = (2, 3, 0)
"""Numbers of classes. 0 is a regression."""
HOMES = ["flat", "house", "lodger", "other", "parents"]
STEPS = {"ratio": 0.1, "debt": 1.0, "count": 1}
TRAINING_ROWS, ROWS = 150, 8


@dataclass
class Trial:
    library: str
    classes: int
    model: Any
    X: pd.DataFrame
    y: np.ndarray
    threat: sc.Threat
    gap_code: float | None


def make_trial(seed: int) -> Trial:
    rng = np.random.default_rng(seed)
    library, classes = LIBRARIES[seed % len(LIBRARIES)], TASKS[seed // len(LIBRARIES) % len(TASKS)]
    X, y = _table(rng, classes)
    final, gap_code = _final(rng, library, classes)
    has_categories = library in ("lightgbm", "xgboost", "histogram")
    is_bare = has_categories and (gap_code is not None or rng.random() < 0.4)
    if gap_code:
        X["debt"] = X["debt"].fillna(gap_code)
    if is_bare:
        X["home"] = X["home"].astype("category")
    model = final if is_bare else make_pipeline(_steps(rng, library), final)
    model.fit(X[ROWS:], y[ROWS:])
    if is_bare and library != "histogram" and not gap_code and rng.random() < 0.4:
        model = model.booster_ if library == "lightgbm" else model.get_booster()
    return Trial(library, classes, model, X[:ROWS], y[:ROWS], _threat(rng, classes), gap_code)


def _table(rng: np.random.Generator, classes: int) -> tuple[pd.DataFrame, np.ndarray]:
    size = TRAINING_ROWS + ROWS
    X = pd.DataFrame(
        {
            "age": rng.normal(size=size),
            "ratio": (rng.integers(-4, 5, size) * 0.1).astype(rng.choice(["float64", "float32"])),
            "home": rng.choice(HOMES, size),
            "debt": rng.integers(-2, 5, size).astype(float),
            "count": rng.integers(0, 6, size),
        },
        index=rng.permutation(size),
    )
    homes = X.home.map(dict(zip(HOMES, rng.normal(size=len(HOMES)), strict=True)))
    risk = np.sin(9 * X.ratio + X.debt) + homes * (X["count"] % 3 - 0.5) + 0.4 * X.age + rng.normal(0, 0.5, size)
    if rng.random() < 0.6:
        X.loc[rng.random(size) < 0.15, "debt"] = np.nan
        X.loc[rng.random(size) < 0.1, "home"] = np.nan
    return X, pd.qcut(risk, classes, labels=False).to_numpy() if classes else np.exp(risk.to_numpy(float) / 3)


def _final(rng: np.random.Generator, library: str, classes: int) -> tuple[Any, float | None]:
    """An estimator, and the number that it takes for missing."""

    def pick(*options: Any) -> Any:
        return options[rng.integers(len(options))]

    def make(module: Any, name: str, **settings: Any) -> Any:
        return getattr(module, name + ("Classifier" if classes else "Regressor"))(random_state=0, **settings)

    size, depth = pick(3, 8, 20), pick(1, 2, 3, 5)
    if library == "lightgbm":
        forest = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}
        extra = pick({}, {}, {"boosting_type": "dart"}, forest, {"zero_as_missing": True}, {"use_missing": False})
        extra |= {} if classes else pick({}, {"objective": "poisson"}, {"objective": "l1"}, {"reg_sqrt": True})
        small = {"min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1, "min_data_in_bin": 1}
        model = make(lightgbm, "LGBM", n_estimators=size, max_depth=depth, n_jobs=1, verbose=-1, **small, **extra)
        return model, 0.0 if "zero_as_missing" in extra else None
    if library == "xgboost":
        extra = pick({}, {}, {"booster": "dart", "rate_drop": 0.3}, {"num_parallel_tree": 2}, {"missing": -1.0})
        extra |= {} if classes else pick({}, {"objective": "reg:gamma"})
        model = make(xgboost, "XGB", n_estimators=size, max_depth=depth, enable_categorical=True, n_jobs=1, **extra)
        return model, extra.get("missing")
    if library == "histogram":
        return make(ensemble, "HistGradientBoosting", max_iter=size, max_depth=depth, min_samples_leaf=3), None
    if library == "tree":
        return make(tree, "DecisionTree"), None
    if library == "linear":
        return linear_model.LogisticRegression() if classes else linear_model.Ridge(), None
    name = {"forest": "RandomForest", "extra trees": "ExtraTrees", "boosting": "GradientBoosting"}[library]
    return make(ensemble, name, n_estimators=min(size, 8), max_depth=depth + 1), None


def _steps(rng: np.random.Generator, library: str) -> ColumnTransformer:
    scalers = ["passthrough", preprocessing.StandardScaler(), preprocessing.MaxAbsScaler()]
    if library != "linear":
        scalers += [preprocessing.MinMaxScaler(clip=True), preprocessing.RobustScaler()]
    numbers = scalers[0 if library == "extra trees" else rng.integers(len(scalers))]
    if library in ("boosting", "linear") or rng.random() < 0.3:
        numbers = make_pipeline(SimpleImputer(strategy="most_frequent", add_indicator=True), numbers)
    ordinal = preprocessing.OrdinalEncoder(encoded_missing_value=-1)
    labels = [preprocessing.OneHotEncoder(), preprocessing.OneHotEncoder(drop="first"), ordinal][rng.integers(3)]
    is_sparse = library in ("lightgbm", "xgboost", "linear") and rng.random() < 0.5
    blocks = [("numbers", numbers, ["ratio", "debt", "count"]), ("labels", labels, ["home"])]
    return ColumnTransformer(blocks, remainder="passthrough", sparse_threshold=float(is_sparse))


def _threat(rng: np.random.Generator, classes: int) -> sc.Threat:
    options = {
        "ratio": [0.05, 0.1, 0.15, {"up": 0.2}, {"down": "50%"}, {"down": 0.25, "min": 0}],
        "debt": [0.5, 1, {"down": 1.5}, {"up": 2, "max": 2.5}, "50%"],
        "count": [1, 1.5, "50%", {"down": 3, "min": 0}],
        "home": ["any", "any", ["house"], ["flat", "other"]],
    }
    names = rng.permutation(list(options))[: rng.integers(2, 5)].tolist()
    rules = {name: options[name][rng.integers(len(options[name]))] for name in names}
    attackers = [1] if classes and rng.random() < 0.3 else None
    return sc.Threat(rules, attackers, max_changes=[None, None, 1, 2][rng.integers(4)])


def reach(trial: Trial, name: str, value: float) -> tuple[float, float]:
    """The least and the greatest value that a cell may take."""
    rule = trial.threat.columns[name]
    down, up = (
        float(amount[:-1]) / 100 * abs(value) if isinstance(amount, str) else amount
        for amount in (rule.get("down", 0), rule.get("up", 0))
    )
    return min(value, max(value - down, rule.get("min", -np.inf))), max(value, min(value + up, rule.get("max", np.inf)))


def candidates(trial: Trial, row: int, name: str) -> np.ndarray:
    """The values to try in a cell, its own first."""
    column, rule = trial.X[name], trial.threat.columns.get(name)
    own = column.to_numpy()[row : row + 1]
    is_honest = trial.threat.attackers is not None and trial.y[row] not in trial.threat.attackers
    if rule is None or is_honest or pd.isna(own[0]) or own[0] == trial.gap_code:
        return own
    if name == "home":
        return pd.unique(np.array([*own, *(HOMES if rule == "any" else rule)], dtype=object))
    low, high = reach(trial, name, float(own[0]))
    if name == "count":
        return pd.unique(np.r_[own, np.arange(np.ceil(low), np.floor(high) + 1).astype(int)])
    points = np.r_[low, high, np.arange(-24, 25) * STEPS[name] / 4]
    if trial.library == "extra trees":  # Its splits are drawn at random, so they are the one thing that is read.
        splits = [(member.tree_.feature, member.tree_.threshold) for member in trial.model[-1].estimators_]
        edges = np.unique(np.concatenate([values[features == list(STEPS).index(name)] for features, values in splits]))
        points = np.r_[low, high, (edges[1:] + edges[:-1]) / 2]
    elif name == "ratio":
        halves = np.r_[low, high, np.arange(-12, 13) * 0.05]
        for near in (halves, halves.astype(np.float32)):
            points = np.r_[points, near, np.nextafter(near, near + 1), np.nextafter(near, near - 1)]
    points = points.astype(column.dtype)
    if column.dtype == np.float32:
        points = np.r_[points, np.nextafter(points[:2], points[1::-1])]
    return pd.unique(np.r_[own, points[(low <= points.astype(float)) & (points.astype(float) <= high)]])


def harms(trial: Trial, rows: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """From the model's own answers: the absolute error, the wrong class's probability, or the best rival's margin."""
    model = trial.model
    if hasattr(model, "inplace_predict"):
        answers = model.inplace_predict(rows)
    else:
        answers = model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)
    answers = answers.astype(float)
    if not trial.classes:
        return np.abs(answers - y)
    if trial.classes == 2:
        return np.abs(answers.reshape(len(y), -1)[:, -1] - y)
    scores = answers if trial.library in ("forest", "extra trees", "tree") else np.log(answers)
    is_own = np.arange(trial.classes) == y[:, None]
    return np.where(is_own, -np.inf, scores).max(axis=1) - scores[is_own]


def enumerated(trial: Trial) -> np.ndarray:
    """Each row's greatest harm."""
    owners, columns = [], {name: [] for name in trial.X}
    for row in range(ROWS):
        values = [candidates(trial, row, name) for name in trial.X]
        picks = np.indices(list(map(len, values))).reshape(len(values), -1)
        picks = picks[:, (picks > 0).sum(axis=0) <= (trial.threat.max_changes or len(values))]
        owners.append(np.full(picks.shape[1], row))
        for name, options, pick in zip(trial.X, values, picks, strict=True):
            columns[name].append(options[pick])
    points = pd.DataFrame({name: np.concatenate(parts) for name, parts in columns.items()}).astype(trial.X.dtypes)
    owner = np.concatenate(owners)
    return pd.Series(harms(trial, points, trial.y[owner])).groupby(owner).max().to_numpy()


def is_allowed(trial: Trial, attacked: pd.DataFrame) -> bool:
    changed = (attacked != trial.X) & ~(attacked.isna() & trial.X.isna())
    for row, column in np.argwhere(changed.to_numpy()):
        name, value = trial.X.columns[column], attacked.iat[row, column]
        options = candidates(trial, row, name)
        if name in ("home", "count") or len(options) == 1:
            if value not in options.tolist():
                return False
        else:
            low, high = reach(trial, name, float(options[0]))
            if not low <= float(value) <= high:
                return False
    within_budget = changed.sum(axis=1).max() <= (trial.threat.max_changes or len(STEPS) + 1)
    return within_budget and attacked.dtypes.equals(trial.X.dtypes) and attacked.index.equals(trial.X.index)


def reported_harms(trial: Trial, scores: np.ndarray) -> np.ndarray:
    """An audit's scores on the scale of `harms`."""
    return -scores if trial.classes > 2 else np.abs(scores - trial.y)


def judge(trial: Trial) -> str:
    """ "equal", unless something is amiss."""
    result = sc.audit(trial.model, trial.X, trial.y, threat=trial.threat)
    found, truth = harms(trial, result.attacked, trial.y), enumerated(trial)
    tolerance = 1e-5 if trial.library == "xgboost" else 1e-7
    if not is_allowed(trial, result.attacked):
        return "an attack breaks the threat"
    if not result.exact:
        return f"not exact: {result.message}"
    if np.any(truth > found + tolerance):
        return "FALSELY EXACT"
    if not np.allclose(reported_harms(trial, result.worst_scores), found, atol=tolerance):
        return "the scores are not those of the attacked rows"
    return "equal" if np.all(found <= truth + tolerance) else "a real attack that the enumeration missed"


def main(trials: int = 1000, first: int = 0) -> None:
    warnings.simplefilter("ignore")
    counts: Counter[tuple[str, str]] = Counter()
    for seed in range(first, first + trials):
        trial = make_trial(seed)
        verdict = judge(trial)
        counts[trial.library, verdict] += 1
        if verdict != "equal":
            print(f"Seed {seed}, {trial.library}: {verdict}", flush=True)
    print(pd.Series(counts).unstack(fill_value=0).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
